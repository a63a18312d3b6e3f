package storechaos

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

const verb = "!turn"

func answerTo(prompt string) string { return "answer to " + prompt }

// A turn is one prompt, as its caller and the model saw it.
type turn struct {
	Request
	Reply
	began, ended time.Time
	calls        int      // of the model
	saw          []string // the texts of the conversation in that call
	during       func()   // if set, it is called before the model answers
}

func (t *turn) answered() bool { return t.Kind == "ok" }

// A record has every turn. Its checks are for when they have all ended.
type record struct {
	mu       sync.Mutex
	turns    map[string]*turn // by prompt
	kinds    map[string]int
	progress sync.Cond // signals each turn's end
}

func newRecord() *record {
	r := &record{turns: map[string]*turn{}, kinds: map[string]int{}}
	r.progress.L = &r.mu
	return r
}

// take has h take a turn, with a prompt that is used only once.
func (r *record) take(h *host, session string, during func()) turn {
	r.mu.Lock()
	t := &turn{Request: Request{session, fmt.Sprint(verb, " ", len(r.turns))}, began: time.Now(), during: during}
	r.turns[t.Prompt] = t
	r.mu.Unlock()

	reply := h.turn(t.Request)

	r.mu.Lock()
	defer r.mu.Unlock()
	t.Reply, t.ended = reply, time.Now()
	r.kinds[t.Kind]++
	r.progress.Broadcast()
	return *t
}

// await waits until n turns have been answered. It returns false as soon as one has ended as none may.
func (r *record) await(n int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; ; r.progress.Wait() {
		for kind := range r.kinds {
			if !expected(kind) {
				return false
			}
		}
		if r.kinds["ok"] >= n {
			return true
		}
	}
}

// expected reports whether a fault explains that a turn ended in this way.
func expected(kind string) bool {
	return slices.Contains([]string{"ok", "try_again", "transport_closed", "timeout", hostKilled}, kind)
}

// serveModel is the model's script.
func (r *record) serveModel(call *harnesstest.ModelCall) {
	var saw []string
	var prompt string
	for _, m := range call.Messages {
		if m.Role == "user" && strings.HasPrefix(m.Text, verb) {
			prompt, saw = m.Text, append(saw, m.Text)
		} else if m.Role == "assistant" {
			saw = append(saw, m.Text)
		}
	}
	r.mu.Lock()
	t := r.turns[prompt]
	t.calls, t.saw = t.calls+1, saw
	r.mu.Unlock()
	if t.during != nil {
		t.during()
	}
	call.Say(answerTo(prompt))
}

// check compares a conversation's turns with its stored history.
func (r *record) check(t *testing.T, session string, history []harness.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var texts []string
	var latest *turn // of those so far, the one that began last
	for _, m := range history {
		if slices.Contains(texts, m.Text) {
			t.Errorf("%s has %q twice", session, m.Text)
		}
		texts = append(texts, m.Text)
		switch turn := r.turns[m.Text]; {
		case m.Role != "user":
		case turn == nil || turn.Session != session:
			t.Errorf("%s has %q, which it was never sent", session, m.Text)
		case latest == nil || turn.began.After(latest.began):
			latest = turn
		case turn.answered() && turn.ended.Before(latest.began):
			t.Errorf("%s has %q after %q, which began after its answer", session, turn.Prompt, latest.Prompt)
		}
	}
	for _, turn := range r.turns {
		if turn.Session != session {
			continue
		}
		if problem := turn.problem(texts); problem != "" {
			t.Errorf("%q of %s %s (%s: %s)", turn.Prompt, session, problem, turn.Kind, turn.Error)
		}
	}
}

// problem says what is wrong with the turn, given the texts of its conversation's history.
func (t *turn) problem(history []string) string {
	at := slices.Index(history, t.Prompt)
	switch {
	case !expected(t.Kind):
		return "failed in a way that no fault explains"
	case t.calls > 1:
		return "reached the model twice"
	case t.NotSent && (t.calls > 0 || at >= 0):
		return "ran, but was reported as not sent"
	case !t.answered():
		return ""
	case t.Answer != answerTo(t.Prompt):
		return fmt.Sprintf("got the answer %q", t.Answer)
	case at < 0 || at+1 == len(history) || history[at+1] != t.Answer:
		return "was answered, but is not in the history with its answer"
	case !slices.Equal(t.saw, history[:at+1]):
		return fmt.Sprintf("showed the model %q, but the history has %q", t.saw, history[:at+1])
	}
	return ""
}

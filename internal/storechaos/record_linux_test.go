package storechaos

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

// cancelled is the Kind of a turn that reached the short deadline of its plan.
const cancelled = "cancelled"

// A turn is one prompt, as its caller and the model saw it.
type turn struct {
	Request
	Reply
	began, ended time.Time
	plan
	steps []int    // for each model call, how many messages followed the prompt
	saw   []string // the texts of the conversation in the last one
}

func (t *turn) answered() bool { return t.Kind == "ok" }

// A record has every turn. Its checks are for when they have all ended.
type record struct {
	mu       sync.Mutex
	turns    map[string]*turn // by prompt
	kinds    map[string]int
	ledger   map[string]int // how often each payment was made
	progress sync.Cond      // signals each turn's end
}

func newRecord() *record {
	r := &record{turns: map[string]*turn{}, kinds: map[string]int{}, ledger: map[string]int{}}
	r.progress.L = &r.mu
	return r
}

// take has h take a turn, with a prompt that is used only once.
func (r *record) take(h *host, session string, planFor func(n int) plan) turn {
	r.mu.Lock()
	t := &turn{plan: planFor(len(r.turns)), began: time.Now()}
	t.Request = Request{session, fmt.Sprint(verb, " ", len(r.turns)), t.limit}
	r.turns[t.Prompt] = t
	r.mu.Unlock()

	reply := h.turn(t.Request)

	r.mu.Lock()
	defer r.mu.Unlock()
	t.Reply, t.ended = reply, time.Now()
	if t.Kind == "deadline" && t.limit > 0 {
		t.Kind = cancelled
	}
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
	return slices.Contains([]string{"ok", "try_again", cancelled, hostKilled}, kind)
}

// check compares a conversation's turns with its stored history.
func (r *record) check(t *testing.T, session string, history []harness.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var texts []string
	var latest *turn // of those so far, the one that began last
	for _, m := range history {
		if m.Role != "tool" && m.Text != "" && slices.Contains(texts, m.Text) {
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
		if problem := cmp.Or(turn.problem(texts), r.problemOfPayments(turn, history)); problem != "" {
			t.Errorf("%q of %s %s (%s: %s)", turn.Prompt, session, problem, turn.Kind, turn.Error)
		}
	}
}

// problem says what is wrong with the turn, given the texts of its conversation's history.
func (t *turn) problem(history []string) string {
	at, answerAt := slices.Index(history, t.Prompt), slices.Index(history, t.Answer)
	switch {
	case !expected(t.Kind):
		return "failed in a way that no fault explains"
	case len(slices.Compact(slices.Sorted(slices.Values(t.steps)))) < len(t.steps):
		return "made a model call twice"
	case t.NotSent && (len(t.steps) > 0 || at >= 0):
		return "ran, but was reported as not sent"
	case !t.answered():
		return ""
	case t.Answer != answerTo(t.Prompt):
		return fmt.Sprintf("got the answer %q", t.Answer)
	case at < 0 || answerAt < at:
		return "was answered, but is not in the history with its answer"
	case !slices.Equal(t.saw, history[:answerAt]):
		return fmt.Sprintf("showed the model %q, but the history has %q", t.saw, history[:answerAt])
	}
	return ""
}

// problemOfPayments compares the turn's part of the ledger with what the history says of it.
func (r *record) problemOfPayments(t *turn, history []harness.Message) string {
	for _, key := range t.payments() {
		isCalled := slices.ContainsFunc(history, func(m harness.Message) bool {
			return slices.ContainsFunc(m.ToolCalls, func(call wire.ToolCall) bool { return call.ID == key })
		})
		var result string
		if i := slices.IndexFunc(history, func(m harness.Message) bool { return m.CallID == key }); i >= 0 {
			result = history[i].Text
		}
		admits := result == paid || strings.Contains(result, "outcome unknown") || strings.HasPrefix(result, "started subagent")
		switch made := r.ledger[key]; {
		case made > 1:
			return fmt.Sprintf("made the payment %q %d times", key, made)
		case made == 0 && (t.answered() || result == paid):
			return fmt.Sprintf("never made the payment %q, whose result is %q", key, result)
		case made == 1 && (!isCalled || !admits):
			return fmt.Sprintf("made the payment %q, but its result is %q", key, result)
		}
	}
	return ""
}

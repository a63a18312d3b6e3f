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
	began, ended time.Time // a submitted run's are those of its Submit, which fixes its place
	plan
	steps    []int    // for each model call, how many messages followed the prompt
	saw      []string // the texts of the conversation in the last one
	progress          // of a submitted run
}

func (t *turn) answered() bool { return t.Kind == "ok" }

// A record has every turn. Its checks are for when they have all ended.
type record struct {
	mu        sync.Mutex
	turns     map[string]*turn // by prompt
	bySession map[string][]*turn
	kinds     map[string]int
	ledger    map[string][]string // for each payment, its call's key each time that it was made
}

func newRecord() *record {
	return &record{turns: map[string]*turn{}, bySession: map[string][]*turn{}, kinds: map[string]int{}, ledger: map[string][]string{}}
}

// take has h take a turn.
func (r *record) take(h *host, session string, planFor func(n int) plan) turn {
	t := r.begin(session, planFor)
	reply := h.call("Turn", t.Request)
	return r.end(t, reply, time.Now())
}

// begin adds a turn, with a prompt that is used only once.
func (r *record) begin(session string, planFor func(n int) plan) *turn {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := &turn{plan: planFor(len(r.turns)), began: time.Now()}
	t.Request = Request{Session: session, Prompt: fmt.Sprint(verb, " ", len(r.turns)), Limit: t.limit, Terms: t.terms}
	r.turns[t.Prompt], r.bySession[session] = t, append(r.bySession[session], t)
	return t
}

func (r *record) end(t *turn, reply Reply, at time.Time) turn {
	r.mu.Lock()
	defer r.mu.Unlock()
	t.Reply, t.ended = reply, at
	if t.Kind == "deadline" && t.limit > 0 {
		t.Kind = cancelled
	}
	r.kinds[t.Kind]++
	return *t
}

// tally returns how many turns have been answered, and false if one has ended as none may.
func (r *record) tally() (answered int, allExpected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for kind := range r.kinds {
		if !expected(kind) {
			return 0, false
		}
	}
	return r.kinds["ok"], true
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
	for _, turn := range r.bySession[session] {
		var problem string
		if turn.submitted {
			problem = r.problemOfRun(turn, texts)
		} else {
			problem = cmp.Or(turn.problem(texts), r.problemOfPayments(turn, history))
		}
		if problem != "" {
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
		admits := result == paid || strings.Contains(result, unknown) || strings.HasPrefix(result, "started subagent")
		switch made := len(r.ledger[key]); {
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

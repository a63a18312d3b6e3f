package storechaos

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

const (
	// separator comes before each result in a submitted run's answer, which lists all that the model heard.
	separator = " | "
	refusal   = "not today"
)

// terms say what a submitted run's payments are like.
type terms struct{ Idempotent, NeedsApproval, Refused bool }

// progress is what the model, the bank and the caller see of a submitted run. It belongs to the record's mu.
type progress struct {
	hosts     []string  // that have called the model for its root
	lastCall  time.Time // of the model
	takeovers []time.Duration
	decided   []string // payments
	paidEarly bool     // before the decision
}

// noteHost counts a takeover from the last model call of one host to the first of the next.
func (t *turn) noteHost(name string) {
	if !slices.Contains(t.hosts, name) {
		if len(t.hosts) > 0 && !t.terms.NeedsApproval {
			t.takeovers = append(t.takeovers, time.Since(t.lastCall))
		}
		t.hosts = append(t.hosts, name)
	}
	t.lastCall = time.Now()
}

func (t *turn) notePayment(key string) {
	if t.terms.NeedsApproval && !slices.Contains(t.decided, key) {
		t.paidEarly = true
	}
}

// noteDecision reports whether the run may ask for the approval: it is about a payment that has no decision yet.
func (r *record) noteDecision(t *turn, approval harness.Approval) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var p payment
	if json.Unmarshal([]byte(approval.Arguments), &p) != nil || !slices.Contains(t.payments(), p.Key) || slices.Contains(t.decided, p.Key) {
		return false
	}
	t.decided = append(t.decided, p.Key)
	return true
}

// wasCut reports whether a run's host died in a payment's call.
func (r *record) wasCut(t *turn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Contains(t.Answer, unknown) || slices.ContainsFunc(t.payments(), func(key string) bool { return len(r.ledger[key]) > 1 })
}

// problemOfRun says what is wrong with a submitted run, given the texts of its conversation's history.
func (r *record) problemOfRun(t *turn, history []string) string {
	isAnswer := func(text string) bool { return strings.HasPrefix(text, answerTo(t.Prompt)+" ") }
	at, answerAt := slices.Index(history, t.Prompt), slices.Index(history, t.Answer)
	results := strings.Split(t.Answer, separator)[1:]
	if t.work == paysInBackground && len(results) > 0 {
		results = results[1:] // the first says that the subagent has started
	}
	switch {
	case !t.answered():
		return "did not finish"
	case !isAnswer(t.Answer) || len(results) != len(t.payments()):
		return fmt.Sprintf("got the answer %q", t.Answer)
	case at < 0 || answerAt < at:
		return "is not in the history with its answer"
	case slices.IndexFunc(history, isAnswer) != answerAt || slices.ContainsFunc(history[answerAt+1:], isAnswer):
		return fmt.Sprintf("has two answers in %q", history)
	case slices.ContainsFunc(history[at+1:answerAt], func(text string) bool { return strings.HasPrefix(text, verb) }):
		return fmt.Sprintf("overlaps another run in %q", history)
	case t.paidEarly:
		return "paid before the decision"
	}
	for i, key := range t.payments() {
		if calls := r.ledger[key]; !t.terms.allow(calls, results[i]) {
			return fmt.Sprintf("with %+v made the payment %q in the calls %q, and its result is %q", t.terms, key, calls, results[i])
		}
	}
	return ""
}

// allow reports whether a payment may have been made by calls with these keys, if the model was told result.
func (t terms) allow(calls []string, result string) bool {
	switch isPaid := strings.HasSuffix(result, paid); {
	case t.Refused:
		return len(calls) == 0 && strings.HasSuffix(result, refusal)
	case t.Idempotent:
		return isPaid && len(slices.Compact(slices.Clone(calls))) == 1
	case isPaid:
		return len(calls) == 1
	default:
		return len(calls) <= 1 && strings.Contains(result, unknown)
	}
}

// summarize checks that no two payments share a key, and logs what the submitted runs went through.
func (r *record) summarize(t *testing.T, faults []fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts, keys := map[string]int{}, map[string]bool{}
	for _, f := range faults {
		counts[f.name]++
	}
	for _, calls := range r.ledger {
		keys[calls[0]] = true
		counts["repeated idempotent calls"] += len(calls) - 1
	}
	var takeovers []time.Duration
	for _, run := range r.turns {
		takeovers = append(takeovers, run.takeovers...)
		counts["decisions"] += len(run.decided)
		counts["unknown outcomes"] += strings.Count(run.Answer, unknown)
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		t.Log(name+":", counts[name])
	}
	must.Equal(t, len(keys), len(r.ledger))
	must.True(t, len(takeovers) > 0, "some runs were taken over")
	slices.Sort(takeovers)
	at := func(percent int) time.Duration {
		return takeovers[(len(takeovers)-1)*percent/100].Round(time.Millisecond)
	}
	t.Logf("%d takeovers: median %v, 99th percentile %v, longest %v", len(takeovers), at(50), at(99), at(100))
}

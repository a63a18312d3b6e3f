package host

import (
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// The codes of a turn that ended at one of its run's limits.
const (
	CodeBudget = "TOKEN_BUDGET"
	CodeSteps  = "MAX_STEPS"
)

// A Meter counts the tokens of one run and of the runs that its tools start. It holds them against
// its budget, and against those of the outer runs. It is safe for concurrent use.
type Meter struct {
	budget *int   // nil for none
	outer  *Meter // nil unless another run's tool has started this one

	mu    sync.Mutex
	spent wire.Usage
	// inFlight holds estimates for the attempts that have not ended. A run that is
	// cancelled is answered at once, and its Result still has to count those.
	inFlight []*wire.Usage
	inner    []*Meter   // of the inner runs that are under way; their locks are taken after this one
	nested   wire.Usage // of those that have ended
}

func (m *Meter) adopt(inner *Meter) {
	m.mu.Lock()
	defer m.mu.Unlock()
	inner.outer, m.inner = m, append(m.inner, inner)
}

// End returns all that a run has used, given its own usage, and leaves that with the outer run.
func (m *Meter) End(own wire.Usage) wire.Usage {
	total := own.Plus(m.Nested())
	if outer := m.outer; outer != nil {
		outer.mu.Lock()
		defer outer.mu.Unlock()
		outer.inner = slices.DeleteFunc(outer.inner, func(other *Meter) bool { return other == m })
		outer.nested = outer.nested.Plus(total)
	}
	return total
}

// Report takes the totals that another machine has counted. It ignores one that a later report has overtaken.
func (m *Meter) Report(own, nested wire.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if own.Total() > m.spent.Total() {
		m.spent = own
	}
	if nested.Total() > m.nested.Total() {
		m.nested = nested
	}
}

// Add counts a model call that the host did not make.
func (m *Meter) Add(usage wire.Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.spent = m.spent.Plus(usage)
}

// Hooks returns the hooks that count one model call, and stop it once the budget is used up.
func (m *Meter) Hooks() model.Hooks {
	var estimate *wire.Usage // of the attempt that is under way
	return model.Hooks{Allow: m.NoneLeft, Usage: func(usage wire.Usage, final bool) {
		m.mu.Lock()
		defer m.mu.Unlock()
		switch {
		case final:
			m.inFlight = slices.DeleteFunc(m.inFlight, func(other *wire.Usage) bool { return other == estimate })
			m.spent, estimate = m.spent.Plus(usage), nil
		case estimate == nil:
			estimate = new(usage)
			m.inFlight = append(m.inFlight, estimate)
		default:
			*estimate = usage
		}
	}}
}

// Total returns what the run itself has used, with the estimates.
func (m *Meter) Total() wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.spent
	for _, usage := range m.inFlight {
		total = total.Plus(*usage)
	}
	return total
}

// Spent returns the usage of the run's own attempts that have ended.
func (m *Meter) Spent() wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spent
}

// Nested returns the same for its inner runs.
func (m *Meter) Nested() wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.nested
	for _, inner := range m.inner {
		total = total.Plus(inner.Spent()).Plus(inner.Nested())
	}
	return total
}

// Left returns the tokens that the run may still use, or nil if no budget binds it.
func (m *Meter) Left() *int {
	left, budget := m.tightest()
	if budget == nil {
		return nil
	}
	return new(max(0, left))
}

// tightest returns the budget that has the least left, of the run's and the outer runs'.
func (m *Meter) tightest() (least int, budget *int) {
	for run := m; run != nil; run = run.outer {
		if run.budget == nil {
			continue
		}
		if left := *run.budget - run.Spent().Total() - run.Nested().Total(); budget == nil || left < least {
			least, budget = left, run.budget
		}
	}
	return least, budget
}

// OverBudget returns an error if the run has used more than its budget.
func (m *Meter) OverBudget() error { return m.check(0) }

// NoneLeft returns an error if the budget has no token left for another attempt.
func (m *Meter) NoneLeft() error { return m.check(1) }

func (m *Meter) check(needed int) error {
	if left, budget := m.tightest(); budget != nil && left < needed {
		return &messages.LimitError{Limit: "TokenBudget", Max: *budget}
	}
	return nil
}

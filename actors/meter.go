package actors

import (
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A meter counts the tokens and the steps of one run, and holds them against its limits. It is safe for concurrent use.
type meter struct {
	budget   *int // nil for none
	maxSteps int
	steps    atomic.Int64

	mu    sync.Mutex
	spent wire.Usage
	// inFlight holds estimates for the attempts that have not ended. A run that is
	// cancelled is answered at once, and its Result still has to count those.
	inFlight map[*incoming]wire.Usage
}

func (m *meter) add(usage wire.Usage) { m.update(nil, usage, true) }

// update records the usage of a model call's current attempt.
func (m *meter) update(call *incoming, usage wire.Usage, final bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if final {
		delete(m.inFlight, call)
		m.spent = m.spent.Plus(usage)
		return
	}
	if m.inFlight == nil {
		m.inFlight = map[*incoming]wire.Usage{}
	}
	m.inFlight[call] = usage
}

func (m *meter) total() wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.spent
	for _, usage := range m.inFlight {
		total = total.Plus(usage)
	}
	return total
}

func (m *meter) spentTokens() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spent.Total()
}

// overBudget returns an error if the run has used more than its budget.
func (m *meter) overBudget() error { return m.check(0) }

// noneLeft returns an error if the budget has no token left for another attempt.
func (m *meter) noneLeft() error { return m.check(1) }

func (m *meter) check(needed int) error {
	if m.budget != nil && m.spentTokens()+needed > *m.budget {
		return &messages.LimitError{Limit: "TokenBudget", Max: *m.budget}
	}
	return nil
}

// step counts a model call, and reports whether it is allowed.
func (m *meter) step() bool { return m.steps.Add(1) <= int64(m.maxSteps) }

func (m *meter) tooManySteps() error {
	return &messages.LimitError{Limit: "Agent.MaxSteps", Max: m.maxSteps}
}

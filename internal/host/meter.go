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

// A Meter counts the tokens of one run, and holds them against its budget. It is safe for concurrent use.
type Meter struct {
	Budget *int // nil for none

	mu    sync.Mutex
	spent wire.Usage
	// inFlight holds estimates for the attempts that have not ended. A run that is
	// cancelled is answered at once, and its Result still has to count those.
	inFlight []*wire.Usage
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

// Total returns what has been used, with the estimates.
func (m *Meter) Total() wire.Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	total := m.spent
	for _, usage := range m.inFlight {
		total = total.Plus(*usage)
	}
	return total
}

// Spent returns the tokens of the attempts that have ended.
func (m *Meter) Spent() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.spent.Total()
}

// OverBudget returns an error if the run has used more than its budget.
func (m *Meter) OverBudget() error { return m.check(0) }

// NoneLeft returns an error if the budget has no token left for another attempt.
func (m *Meter) NoneLeft() error { return m.check(1) }

func (m *Meter) check(needed int) error {
	if m.Budget != nil && m.Spent()+needed > *m.Budget {
		return &messages.LimitError{Limit: "TokenBudget", Max: *m.Budget}
	}
	return nil
}

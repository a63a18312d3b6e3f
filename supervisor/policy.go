package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A Policy says how a failed runtime is restarted. Zero means the default.
type Policy struct {
	// MinBackoff (100 ms) is the pause after one failure. It doubles with each
	// further one, up to MaxBackoff (10 s). Jitter adds up to a quarter, within that cap.
	MinBackoff, MaxBackoff time.Duration
	// HealthyAfter (30 s) is how long a runtime must stay ready for its earlier
	// failures to be forgotten.
	HealthyAfter time.Duration
	// Attempts (3) is how many starts in a row may fail before waiting callers get the error.
	// It is also how many runtimes may end before a run was sent to them, until that run fails.
	Attempts int
	// Budget is how often one runtime may be restarted without becoming healthy in
	// between. Each failure spends one restart. At the next failure the Pool closes,
	// and escalates the cause to its own supervisor. By default there is no limit.
	Budget int
}

// Resolve checks p and fills in its defaults.
func (p Policy) Resolve() (Policy, error) {
	if p.MinBackoff < 0 || p.MaxBackoff < 0 || p.HealthyAfter < 0 || p.Attempts < 0 || p.Budget < 0 {
		return p, fmt.Errorf("a field is negative in %+v", p)
	}
	p.MaxBackoff = cmp.Or(p.MaxBackoff, max(10*time.Second, p.MinBackoff))
	p.MinBackoff = cmp.Or(p.MinBackoff, min(100*time.Millisecond, p.MaxBackoff))
	p.HealthyAfter = cmp.Or(p.HealthyAfter, 30*time.Second)
	p.Attempts = cmp.Or(p.Attempts, 3)
	if p.MinBackoff > p.MaxBackoff {
		return p, errors.New("MinBackoff is over MaxBackoff")
	}
	return p, nil
}

// Backoff returns the pause after the given number of failures in a row.
func (p Policy) Backoff(failures int) time.Duration {
	pause := p.MinBackoff
	for range failures - 1 {
		if pause >= p.MaxBackoff/2 {
			// At the cap, jitter subtracts. Without it all runtimes would restart at the same moment.
			return p.MaxBackoff - rand.N(min(p.MaxBackoff/4, p.MaxBackoff-pause)+1)
		}
		pause *= 2
	}
	return pause + rand.N(min(pause/4, p.MaxBackoff-pause)+1)
}

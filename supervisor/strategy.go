package supervisor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os/exec"
	"syscall"
	"time"

	"github.com/troupe/troupe/messages"
)

// An Action is what a Pool does about a Runtime that has failed.
type Action int

// The actions.
const (
	// Restart starts a new process after the Delay. Callers go on waiting.
	Restart Action = iota
	// GiveUp fails the waiting callers with the Cause. After the Delay, a new
	// process is started only for a new caller.
	GiveUp
	// Stop stops the Runtime, which was retired and is not replaced.
	Stop
	// Escalate stops the Runtime, and fails the Pool with the Cause.
	Escalate
)

// A Decision is a Strategy's response to one failure.
type Decision struct {
	Action Action
	Cause  error
	Delay  time.Duration // for Restart and GiveUp
}

// RestartsActor reports whether the Runtime actor is to be restarted, rather than stopped.
func (d Decision) RestartsActor() bool { return d.Action == Restart || d.Action == GiveUp }

// A Strategy decides what follows each failure of one Runtime. It is not safe for concurrent use.
type Strategy struct {
	policy       Policy
	readyAt      time.Time // zero unless the current process passed its handshake
	failures     int       // since the runtime was last healthy
	failedStarts int       // since it was last ready
	retired      bool
}

// NewStrategy returns a Strategy for a resolved policy.
func NewStrategy(policy Policy) *Strategy { return &Strategy{policy: policy} }

// Ready records that the runtime passed its handshake.
func (s *Strategy) Ready() { s.readyAt, s.failedStarts = time.Now(), 0 }

// Retire records that the runtime is no longer needed, so that no failure restarts it.
func (s *Strategy) Retire() { s.retired = true }

// Decide counts a failure, and returns what to do about it.
func (s *Strategy) Decide(cause error) Decision {
	switch {
	case s.readyAt.IsZero():
		s.failedStarts++
	case time.Since(s.readyAt) >= s.policy.HealthyAfter:
		s.failures = 0
	}
	s.readyAt = time.Time{}
	s.failures++

	switch {
	case s.retired:
		return Decision{Action: Stop, Cause: cause}
	case s.policy.Budget > 0 && s.failures > s.policy.Budget:
		return Decision{Action: Escalate, Cause: cause}
	case needsRepair(cause):
		// The delay stays short, so that the next caller also gets the error at once.
		return Decision{Action: GiveUp, Cause: cause, Delay: s.policy.MinBackoff}
	case s.failedStarts >= s.policy.Attempts:
		return Decision{Action: GiveUp, Cause: cause, Delay: s.policy.Backoff(s.failures)}
	}
	return Decision{Action: Restart, Cause: cause, Delay: s.policy.Backoff(s.failures)}
}

// needsRepair reports whether cause will recur until somebody changes the set-up.
func needsRepair(cause error) bool {
	if errors.Is(cause, errors.ErrUnsupported) {
		return true
	}
	if _, ok := errors.AsType[*messages.LaunchError](cause); !ok {
		return false
	}
	for _, target := range []error{exec.ErrNotFound, exec.ErrDot, fs.ErrNotExist, fs.ErrPermission, syscall.ENOEXEC, syscall.ENOTDIR} {
		if errors.Is(cause, target) {
			return true
		}
	}
	return false // a lack of memory, descriptors or pids may pass by itself
}

// Cause returns the reason of an actor's failure as an error.
func Cause(reason any) error {
	if err, ok := reason.(error); ok {
		return err
	}
	return fmt.Errorf("actor failed: %v", reason)
}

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

package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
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

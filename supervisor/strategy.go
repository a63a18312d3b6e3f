package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
)

// A Strategy supervises one Runtime actor. It restarts the actor at once, and
// leaves the pause before the next process to the parent, whose timer can be
// cancelled: proto.actor's own backoff would revive an actor that was stopped.
// Only the parent's Receive and HandleFailure may use it.
type Strategy struct {
	policy       Policy
	readyAt      time.Time // zero unless the current process passed its handshake
	failures     int       // since the runtime was last healthy
	failedStarts int       // since it was last ready
	dismissed    bool
	verdict      Verdict
}

// A Verdict is what a Strategy made of a failure.
type Verdict struct {
	Cause error
	// Delay is the pause before the next process may start.
	Delay time.Duration
	// GiveUp means that waiting callers should get Cause now.
	GiveUp bool
	// Spent means that the restart budget is used up, and the actor was stopped.
	Spent bool
}

var _ actor.SupervisorStrategy = (*Strategy)(nil)

// NewStrategy returns a Strategy for a resolved policy.
func NewStrategy(policy Policy) *Strategy { return &Strategy{policy: policy} }

// Ready records that the runtime passed its handshake.
func (s *Strategy) Ready() {
	s.readyAt, s.failedStarts, s.verdict = time.Now(), 0, Verdict{}
}

// Dismiss makes any later failure stop the actor, which a restart would revive.
func (s *Strategy) Dismiss() { s.dismissed = true }

// Verdict returns the decision on the last failure, or zero if the runtime has been ready since.
func (s *Strategy) Verdict() Verdict { return s.verdict }

// HandleFailure implements actor.SupervisorStrategy.
func (s *Strategy) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	s.verdict = s.judge(Cause(reason))
	if s.dismissed || s.verdict.Spent {
		parent.StopChildren(child)
		return
	}
	parent.RestartChildren(child)
}

func (s *Strategy) judge(cause error) Verdict {
	switch {
	case s.readyAt.IsZero():
		s.failedStarts++
	case time.Since(s.readyAt) >= s.policy.HealthyAfter:
		s.failures = 0
	}
	s.readyAt = time.Time{}
	s.failures++

	verdict := Verdict{
		Cause:  cause,
		Delay:  s.policy.Backoff(s.failures),
		GiveUp: s.failedStarts >= s.policy.Attempts,
		Spent:  !s.dismissed && s.policy.Budget > 0 && s.failures > s.policy.Budget,
	}
	if permanent(cause) {
		// Waiting cannot mend it, so the next caller should hear as promptly.
		verdict.Delay, verdict.GiveUp = s.policy.MinBackoff, true
	}
	return verdict
}

func permanent(cause error) bool {
	if _, ok := errors.AsType[*messages.LaunchError](cause); !ok {
		return errors.Is(cause, errors.ErrUnsupported)
	}
	for _, target := range []error{exec.ErrNotFound, exec.ErrDot, fs.ErrNotExist, fs.ErrPermission, syscall.ENOEXEC, syscall.ENOTDIR} {
		if errors.Is(cause, target) {
			return true
		}
	}
	return false // out of memory, descriptors or pids, which may pass
}

// Cause returns the reason of an actor's failure as an error.
func Cause(reason any) error {
	if err, ok := reason.(error); ok {
		return err
	}
	return fmt.Errorf("actor failed: %v", reason)
}

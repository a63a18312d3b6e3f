package supervisor_test

import (
	"errors"
	"flag"
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func strategy(p supervisor.Policy) *supervisor.Strategy {
	return supervisor.NewStrategy(must.Get(p.Resolve()))
}

var errCrash = errors.New("crash")

func TestBackoffDoublesWithinItsBounds(t *testing.T) {
	must.OK(t, flag.Set("rapid.seed", "1"))
	policy := must.Get(supervisor.Policy{}.Resolve())
	rapid.Check(t, func(t *rapid.T) {
		failures := rapid.IntRange(1, 200).Draw(t, "failures")
		low, high := 7500*time.Millisecond, 10*time.Second
		if failures <= 7 {
			low = 100 * time.Millisecond << (failures - 1)
			high = low * 5 / 4
		}
		a, b, c := policy.Backoff(failures), policy.Backoff(failures), policy.Backoff(failures)
		if a < low || a > high || a == b && b == c {
			t.Fatalf("got %v, %v and %v, want jitter from %v to %v", a, b, c, low, high)
		}
	})
}

func TestGivesUpAfterThreeFailedStarts(t *testing.T) {
	s := strategy(supervisor.Policy{})
	for _, want := range []supervisor.Action{supervisor.Restart, supervisor.Restart, supervisor.GiveUp, supervisor.GiveUp} {
		must.Equal(t, s.Decide(errCrash).Action, want)
	}
	s.Ready()
	must.Equal(t, s.Decide(errCrash).Action, supervisor.Restart)
}

func TestOnlyHealthyTimeResetsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := strategy(supervisor.Policy{})
		failAfter := func(d time.Duration) time.Duration {
			s.Ready()
			time.Sleep(d)
			return s.Decide(errCrash).Delay
		}
		var last time.Duration
		for range 7 {
			delay := failAfter(100 * time.Millisecond)
			must.True(t, delay > last, "the delay grows: %v after %v", delay, last)
			last = delay
		}
		delay := failAfter(30 * time.Second)
		must.True(t, delay <= 125*time.Millisecond, "30 s of health resets the delay: it is %v", delay)
	})
}

func TestGivesUpAtOnceOnWhatNeedsRepair(t *testing.T) {
	for cause, want := range map[error]supervisor.Action{
		&messages.LaunchError{Err: fs.ErrNotExist}: supervisor.GiveUp,
		&messages.LaunchError{Err: syscall.EACCES}: supervisor.GiveUp,
		errors.ErrUnsupported:                      supervisor.GiveUp,
		&messages.LaunchError{Err: syscall.EMFILE}: supervisor.Restart,
	} {
		must.Equal(t, strategy(supervisor.Policy{}).Decide(cause).Action, want)
	}
}

func TestEachFailureSpendsOneRestart(t *testing.T) {
	missing := &messages.LaunchError{Err: fs.ErrNotExist}
	for cause, restart := range map[error]supervisor.Action{errCrash: supervisor.Restart, missing: supervisor.GiveUp} {
		s := strategy(supervisor.Policy{Budget: 2})
		for _, want := range []supervisor.Action{restart, restart, supervisor.Escalate} {
			decision := s.Decide(cause)
			must.Equal(t, decision.Action, want)
			must.Is(t, decision.Cause, cause)
		}
	}
}

func TestRetiredRuntimeIsStopped(t *testing.T) {
	s := strategy(supervisor.Policy{Budget: 1})
	s.Decide(errCrash)
	s.Retire()
	must.Equal(t, s.Decide(errCrash).Action, supervisor.Stop)
}

package supervisor_test

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// parent records the last directive.
type parent struct {
	actor.Supervisor
	directive string
}

func (p *parent) RestartChildren(...*actor.PID) { p.directive = "restart" }
func (p *parent) StopChildren(...*actor.PID)    { p.directive = "stop" }

func fail(s *supervisor.Strategy, cause error) (string, supervisor.Verdict) {
	var p parent
	s.HandleFailure(nil, &p, nil, nil, cause, nil)
	return p.directive, s.Verdict()
}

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
	for _, want := range []bool{false, false, true, true} {
		directive, verdict := fail(s, errCrash)
		must.Equal(t, directive, "restart")
		must.Equal(t, verdict.GiveUp, want)
	}
	s.Ready()
	_, verdict := fail(s, errCrash)
	must.Equal(t, verdict.GiveUp, false)
}

func TestOnlyHealthyTimeResetsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := strategy(supervisor.Policy{})
		live := func(d time.Duration) time.Duration {
			s.Ready()
			time.Sleep(d)
			_, verdict := fail(s, errCrash)
			return verdict.Delay
		}
		var last time.Duration
		for range 7 {
			delay := live(100 * time.Millisecond)
			must.Equal(t, delay > last, true)
			last = delay
		}
		must.Equal(t, live(30*time.Second) <= 125*time.Millisecond, true)
	})
}

func TestPermanentFailures(t *testing.T) {
	for cause, want := range map[error]bool{
		&messages.LaunchError{Err: fs.ErrNotExist}: true, &messages.LaunchError{Err: syscall.EACCES}: true,
		errors.ErrUnsupported: true, &messages.LaunchError{Err: syscall.EMFILE}: false,
	} {
		_, verdict := fail(strategy(supervisor.Policy{}), cause)
		must.Equal(t, verdict.GiveUp, want)
	}
}

func TestBudgetAndDismissalStop(t *testing.T) {
	s := strategy(supervisor.Policy{Budget: 2})
	for _, want := range []string{"restart", "restart", "stop"} {
		directive, verdict := fail(s, errCrash)
		must.Equal(t, directive, want)
		must.Is(t, verdict.Cause, errCrash)
	}
	s = strategy(supervisor.Policy{})
	s.Dismiss()
	directive, _ := fail(s, errCrash)
	must.Equal(t, directive, "stop")
}

func TestLadder(t *testing.T) {
	must.Equal(t, fmt.Sprint(supervisor.Ladder("linux", 1, 2, 3)), "[{shutdown 1ns} {eof 2ns} {sigterm 3ns} {sigkill 10s}]")
	must.Equal(t, fmt.Sprint(supervisor.Ladder("windows", 1, 2, 3)), "[{shutdown 1ns} {eof 2ns} {sigkill 10s}]")
}

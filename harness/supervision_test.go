package harness_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// launchNumber returns 1 in the first process that uses the folder $BOOTS, 2 in the second, and so on.
func launchNumber() int {
	for n := 1; ; n++ {
		if os.Mkdir(filepath.Join(os.Getenv("BOOTS"), strconv.Itoa(n)), 0o700) == nil {
			return n
		}
	}
}

var (
	// flaky fails its first $FAILURES handshakes, in the way that $HOW names.
	flaky = harnesstest.Register("flaky", harnesstest.Runtime{Turn: obey, Intercept: func(method string, _ json.RawMessage) (any, error) {
		if method != wire.MethodInitialize {
			return nil, harnesstest.ErrServe
		}
		n := launchNumber()
		switch how := os.Getenv("HOW"); {
		case n > must.Get(strconv.Atoi(os.Getenv("FAILURES"))):
			return nil, harnesstest.ErrServe
		case how == "exit":
			os.Exit(n)
		case how == "malformed":
			return []int{}, nil
		case how == "silence":
			select {}
		}
		return nil, fmt.Errorf("attempt %d", n)
	}})

	_ = verb("crash-once", func(t *harnesstest.Turn, dir string) {
		if os.Mkdir(filepath.Join(dir, "crashed"), 0o700) == nil {
			os.Exit(1)
		}
		t.Say("second try")
	})
)

func flakyLaunch(t *testing.T, how string, failures int) harness.Launch {
	return flaky.Launch("BOOTS="+t.TempDir(), "HOW="+how, fmt.Sprint("FAILURES=", failures))
}

func TestFailedHandshakesAreRestarted(t *testing.T) {
	for _, how := range []string{"exit", "refuse", "malformed"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t, harness.Config{Launch: flakyLaunch(t, how, 2)})
			runtest.Expect(t, r, "hi", "hi")
			must.Equal(t, r.Stats().Restarts, 2)
			must.Equal(t, len(r.seen(messages.LifecycleExit)), 2)
		})
	}
}

func TestCallersGetTheLastCause(t *testing.T) {
	r := newRig(t, harness.Config{Launch: flakyLaunch(t, "exit", 4)})
	for _, attempt := range []int{3, 4} { // the first caller waits through three failed starts, and the next through one more
		err := runtest.Failure(t, r.Session("s"), "hi")
		must.Is(t, err, harness.ErrNotSent)
		must.Equal(t, must.As[*harness.TransportClosedError](t, err).ExitCode, attempt)
	}
	runtest.Expect(t, r.Session("s"), "hi", "hi")

	must.As[*harness.ProtocolError](t, newRig(t, harness.Config{Launch: flakyLaunch(t, "malformed", 9)}).Start(must.Context(t)))
	silent := newRig(t, harness.Config{Launch: flakyLaunch(t, "silence", 9), InitializeTimeout: time.Millisecond})
	must.Equal(t, must.As[*harness.RequestTimeoutError](t, silent.Start(must.Context(t))).Method, "initialize")
	must.Equal(t, len(silent.seen(messages.LifecycleExit)), 3)
}

func TestUnexecutableCommandFailsAtOnce(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "plain")
	must.OK(t, os.WriteFile(plain, nil, 0o600))
	for command, cause := range map[string]error{"no-such-dsh": exec.ErrNotFound, plain + "-missing": os.ErrNotExist, plain: os.ErrPermission} {
		r := newRig(t, harness.Config{Launch: harness.Launch{Command: command}})
		err := runtest.Failure(t, r, "hi")
		must.Is(t, err, cause, harness.ErrNotSent)
		must.Contain(t, must.As[*harness.LaunchError](t, err).Error(), command)
		must.Equal(t, len(r.seen(messages.LifecycleFailure)), 1)
	}
}

func TestCrashIsContained(t *testing.T) {
	r := newRig(t, harness.Config{MaxRunsPerRuntime: 2})
	runtest.Expect(t, r.Session("idle"), "one", "one")
	inFlight := r.hold(must.Context(t), r.Session("busy"), "never")
	behind := r.enqueue(must.Context(t), r.Session("busy"), "behind")
	trigger := r.hold(must.Context(t), r, "trigger")
	crashing := r.enqueue(must.Context(t), r, "crash")
	waiting := r.enqueue(must.Context(t), r, "waited")
	r.open("trigger")
	runtest.ExpectOutcome(t, trigger, "trigger")

	crashed := must.Receive(t, crashing)
	must.Equal(t, crashed.Result.FinalResponse, "so far")
	for _, err := range []error{crashed.Err, must.Receive(t, inFlight).Err} {
		exit := must.As[*harness.TransportClosedError](t, err)
		must.Equal(t, fmt.Sprint(exit.ExitCode, exit.Stderr), "3first line\nlast words")
		runtest.MayHaveRun(t, err)
	}
	runtest.ExpectOutcome(t, waiting, "waited")
	must.Is(t, must.Receive(t, behind).Err, harness.ErrSessionLost, harness.ErrNotSent)
	for range 2 {
		must.Is(t, runtest.Failure(t, r.Session("idle"), "recall"), harness.ErrSessionLost, harness.ErrNotSent)
	}
}

func TestRetryIsExplicit(t *testing.T) {
	r := newRig(t, harness.Config{})
	must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "crash-once "+t.TempDir()))
	runtest.Expect(t, r, "crash-once "+t.TempDir(), "second try", harness.WithRetry(1))
	runtest.MayHaveRun(t, runtest.Failure(t, r, "crash", harness.WithRetry(2)))
	r.until(func(s harness.Stats) bool { return s.Restarts == 5 })
}

func TestCancelledStartAndWaiters(t *testing.T) {
	r := newRig(t, harness.Config{Launch: flakyLaunch(t, "refuse", 1), Restart: harness.RestartPolicy{MinBackoff: 200 * time.Millisecond}, MaxRunsPerRuntime: 1})
	ctx, cancel := context.WithCancel(t.Context())
	started := make(chan error)
	go func() { started <- r.Start(ctx) }()
	r.next(messages.LifecycleStart)
	cancel()
	if err := must.Receive(t, started); err != nil {
		must.Is(t, err, context.Canceled)
	}
	r.next(messages.LifecycleReady)

	held := r.hold(must.Context(t), r, "g")
	ctx, cancel = context.WithCancel(t.Context())
	waiting := r.enqueue(ctx, r.Session("s"), "never sent")
	cancel()
	must.Is(t, must.Receive(t, waiting).Err, context.Canceled, harness.ErrNotSent)
	must.Equal(t, r.Stats().Queued, 0)
	r.open("g")
	runtest.ExpectOutcome(t, held, "g")
	runtest.Expect(t, r.Session("s"), "recall", "")
}

func TestAbandonedRunKeepsItsSessionBusy(t *testing.T) {
	r := newRig(t, harness.Config{AbandonGrace: time.Millisecond})
	chat := r.Session("s")
	ctx, cancel := context.WithCancel(t.Context())
	a := runtest.Begin(ctx, chat, "background g", atRootIdle(cancel))
	abandoned := must.Receive(t, a)
	must.Is(t, abandoned.Err, context.Canceled)
	runtest.MayHaveRun(t, abandoned.Err)
	must.Equal(t, abandoned.Result.FinalResponse, "started")

	b := r.enqueue(must.Context(t), chat, "B")
	r.open("g")
	runtest.ExpectOutcome(t, b, "B")
	must.Equal(t, len(r.seen(messages.LifecycleRecycle)), 0) // a runtime that holds an open session is not recycled
}

func TestRuntimeWithAbandonedWorkIsRecycled(t *testing.T) {
	r := newRig(t, harness.Config{AbandonGrace: time.Millisecond})
	ctx, cancel := context.WithCancel(t.Context())
	r.hold(ctx, r, "never")
	wanted := r.hold(must.Context(t), r, "g")
	cancel()
	r.until(func(s harness.Stats) bool { return s.Unanswered == 1 })
	r.open("g")
	runtest.ExpectOutcome(t, wanted, "g")

	must.Equal(t, r.next(messages.LifecycleRecycle).Reason, "abandoned")
	r.next(messages.LifecycleExit)
	runtest.Expect(t, r, "hi", "hi")
	must.Equal(t, r.Stats().Restarts, 0)
}

func TestClose(t *testing.T) {
	r := newRig(t, harness.Config{MaxRunsPerRuntime: 1})
	subscription := r.Subscribe(func(harness.Notification) bool { return false })
	inFlight, waiting := r.hold(must.Context(t), r, "never"), r.enqueue(must.Context(t), r, "hi")
	must.OK(t, r.Close())

	interrupted := must.Receive(t, inFlight)
	must.Is(t, interrupted.Err, harness.ErrClosed)
	runtest.MayHaveRun(t, interrupted.Err)
	must.True(t, len(interrupted.Result.Events) > 0, "the interrupted run's result has the events so far")
	must.Is(t, must.Receive(t, waiting).Err, harness.ErrClosed, harness.ErrNotSent)
	must.Is(t, runtest.Failure(t, r, "hi"), harness.ErrClosed, harness.ErrNotSent)
	must.Is(t, runtest.Failure(t, r, "hi", harness.WithObserver(func(harness.Update) {})), harness.ErrClosed, harness.ErrNotSent)
	must.Is(t, r.Start(must.Context(t)), harness.ErrClosed)
	for _, s := range []*harness.Subscription[harness.Notification]{subscription, r.Subscribe(nil)} {
		_, _, err := s.TryNext()
		must.Is(t, err, harness.ErrClosed)
	}
}

func TestShutdown(t *testing.T) {
	r := newRig(t, harness.Config{MaxRunsPerRuntime: 1})
	inFlight, waiting := r.hold(must.Context(t), r, "g"), r.enqueue(must.Context(t), r, "queued")
	done := make(chan error)
	go func() { done <- r.Shutdown(must.Context(t)) }()
	must.Eventually(t, func() bool { return errors.Is(runtest.Failure(t, r, ""), harness.ErrClosed) })
	r.open("g")
	runtest.ExpectOutcome(t, inFlight, "g")
	runtest.ExpectOutcome(t, waiting, "queued")
	must.OK(t, must.Receive(t, done))

	r = newRig(t, harness.Config{})
	inFlight = r.hold(must.Context(t), r, "never")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must.Is(t, r.Shutdown(ctx), context.Canceled)
	must.Is(t, must.Receive(t, inFlight).Err, harness.ErrClosed)
}

func TestMissingWorkspaceSpendsOneRestart(t *testing.T) {
	workspace := t.TempDir()
	r := newRig(t, harness.Config{Workspace: workspace, Restart: harness.RestartPolicy{Budget: 100, MinBackoff: time.Millisecond}})
	must.OK(t, os.Remove(workspace))
	must.Is(t, runtest.Failure(t, r, "hi"), os.ErrNotExist, harness.ErrNotSent)
	must.OK(t, os.Mkdir(workspace, 0o700))
	runtest.Expect(t, r, "hi", "hi")
	must.Equal(t, r.Stats().Restarts, 1)
}

var crashesOnResume = harnesstest.Register("crashes-on-resume", harnesstest.Runtime{Turn: obey, Intercept: func(method string, _ json.RawMessage) (any, error) {
	if method == wire.MethodResume {
		os.Exit(7)
	}
	return nil, harnesstest.ErrServe
}})

func TestResumeThatCrashesTakesDownOneRuntime(t *testing.T) {
	r := newRig(t, harness.Config{Launch: crashesOnResume.Launch(), Runtimes: 2})
	must.OK(t, r.Start(must.Context(t)))
	err := runtest.Failure(t, r.Session("bad"), "hi")
	must.Is(t, err, harness.ErrNotSent)
	must.Equal(t, must.As[*harness.TransportClosedError](t, err).ExitCode, 7)
	runtest.Expect(t, r, "hi", "hi")
	must.OK(t, r.Close())
	must.Equal(t, len(r.seen(messages.LifecycleFailure)), 1)
}

package harness_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

var (
	// daemons starts three processes that hold stdout open: one in the runtime's process group,
	// one in a new Unix session, and one in a new Unix session with an empty environment.
	_ = verb("daemons", func(t *harnesstest.Turn, _ string) {
		for i := range 3 {
			cmd := exec.Command("sleep", "600")
			cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: i > 0}
			if i == 2 {
				cmd.Env = []string{}
			}
			must.Get(0, cmd.Start())
			t.Say(fmt.Sprint(cmd.Process.Pid, " "))
		}
	})

	// ignoresShutdown[n] ignores the first n steps of the shutdown ladder.
	ignoresShutdown = func() (fakes []harnesstest.Fake) {
		for ignores := range 4 {
			fakes = append(fakes, harnesstest.Register(fmt.Sprint("ignoresShutdown-", ignores), harnesstest.Runtime{
				IgnoreEOF: ignores > 1,
				Boot: func() {
					if ignores > 2 {
						signal.Ignore(syscall.SIGTERM)
					}
				},
				Intercept: func(method string, _ json.RawMessage) (any, error) {
					if ignores > 0 && method == wire.MethodShutdown {
						return struct{}{}, nil
					}
					return nil, harnesstest.ErrServe
				},
			}))
		}
		return fakes
	}()

	shortLived = harnesstest.Register("short-lived", harnesstest.Runtime{Boot: func() {
		must.Get(os.Stdin.Read(make([]byte, 4096)))
		must.Get(0, os.Stdin.Close())
		writeStdout(`{"id":1,"result":{"serverInfo":{"name":"short-lived","version":"1"}}}` + "\n")
		os.Exit(1)
	}})
)

func startDaemons(t *testing.T, r *testHarness) (pids []int) {
	t.Helper()
	runtest.Answer(t, r, "daemons", harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			pids = append(pids, must.Get(strconv.Atoi(strings.TrimSpace(u.Text))))
		}
	}))
	must.Equal(t, len(pids), 3)
	return pids
}

func TestDescendantsEndWithTheirRuntime(t *testing.T) {
	neighbour := newRig(t, harness.Config{})
	otherDaemons := startDaemons(t, neighbour)
	for name, end := range map[string]func(*testHarness){
		"exit": func(r *testHarness) {
			must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "crash"))
		},
		"close": func(r *testHarness) { must.OK(t, r.Close()) },
		"SIGKILL": func(r *testHarness) {
			inFlight := r.hold(must.Context(t), r, "never")
			must.OK(t, syscall.Kill(r.Stats().Runtimes[0].PID, syscall.SIGKILL))
			exit := must.As[*harness.TransportClosedError](t, must.Receive(t, inFlight).Err)
			must.Equal(t, fmt.Sprint(exit.ExitCode, exit.Signal), "-1killed")
		},
	} {
		r := newRig(t, harness.Config{})
		pids := startDaemons(t, r)
		if end(r); slices.ContainsFunc(pids, must.Alive) {
			t.Errorf("a descendant is still running after the runtime ended by %s", name)
		}
	}
	for _, pid := range otherDaemons {
		must.True(t, must.Alive(pid), "process %d, started by another harness's runtime, is still running", pid)
	}
}

func TestKeepDaemons(t *testing.T) {
	r := newRig(t, harness.Config{KeepDaemons: true})
	pids := startDaemons(t, r)
	must.Contain(t, must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "crash")).Stderr, "last words") // although the daemons hold its pipes open
	must.OK(t, r.Close())
	for _, pid := range pids {
		must.True(t, must.Alive(pid), "daemon %d is still running, because KeepDaemons is set", pid)
		must.OK(t, syscall.Kill(pid, syscall.SIGKILL))
	}
}

func TestRealToolEndsWithItsRuntime(t *testing.T) {
	r, _ := realRig(t, harness.Config{})
	name := t.TempDir()
	tool := func() bool { return must.Running(name) }
	inFlight := runtest.Begin(must.Context(t), r, "!bash exec -a "+name+" sleep 600")
	must.Eventually(t, tool)
	must.OK(t, syscall.Kill(r.Stats().Runtimes[0].PID, syscall.SIGKILL))
	must.As[*harness.TransportClosedError](t, must.Receive(t, inFlight).Err)
	must.True(t, !tool(), "the tool ended with its runtime")
}

func TestLadder(t *testing.T) {
	rungs := []string{"shutdown", "eof", "sigterm", "sigkill"}
	for ignores, fake := range ignoresShutdown {
		t.Run(rungs[ignores], func(t *testing.T) {
			graces := []time.Duration{time.Millisecond, time.Millisecond, time.Millisecond, 0}
			graces[ignores] = time.Hour
			core, logs := observer.New(zap.InfoLevel)
			r := newRig(t, harness.Config{
				Launch: fake.Launch(), Logger: zap.New(core), ShutdownTimeout: graces[0], EOFGrace: graces[1], TermGrace: graces[2],
			})
			must.OK(t, r.Start(must.Context(t)))
			pid := r.Stats().Runtimes[0].PID

			var closers sync.WaitGroup
			for range 3 {
				closers.Go(func() {
					if r.Close() != nil || must.Alive(pid) {
						t.Error("Close failed, or returned before the process had exited")
					}
				})
			}
			closers.Wait()
			must.BeReaped(t, pid)
			var taken []string
			for _, event := range r.seen(messages.LifecycleRung) {
				taken = append(taken, event.Rung)
			}
			must.Equal(t, fmt.Sprint(taken), fmt.Sprint(rungs[:ignores+1]))
			must.Equal(t, logs.FilterMessage("runtime exit").FilterField(zap.String("rung", rungs[ignores])).Len(), 1)
		})
	}
}

func TestFrozenRuntimeIsReplaced(t *testing.T) {
	r := newRig(t, withShortGraces(harness.Config{ProbeAfter: 50 * time.Millisecond, ProbeTimeout: time.Second}))
	inFlight := r.hold(must.Context(t), r, "never")
	pid := r.Stats().Runtimes[0].PID
	must.OK(t, syscall.Kill(pid, syscall.SIGSTOP))

	err := must.Receive(t, inFlight).Err
	must.Is(t, err, harness.ErrUnresponsive)
	must.As[*harness.TransportClosedError](t, err)
	must.BeReaped(t, pid)
	runtest.Expect(t, r, "hi", "hi")
}

func TestCrashLoopBacksOff(t *testing.T) {
	r := newRig(t, harness.Config{Launch: shortLived.Launch()})
	// Its stdin is closed, so the prompt is never written. The run waits through a few restarts, and then fails.
	must.Is(t, runtest.Failure(t, r, "hi"), harness.ErrNotSent)
	var last time.Duration
	for range 7 {
		delay := r.next(messages.LifecycleBackoff).Delay
		must.True(t, delay > last, "each backoff is longer than the last (got %v after %v)", delay, last)
		last = delay
	}
}

func openFiles() int { return len(must.Get(os.ReadDir("/proc/self/fd"))) }

func TestCloseAtAnyMoment(t *testing.T) {
	runtest.Expect(t, newRig(t, harness.Config{}), "opens the poller", "opens the poller")
	before := openFiles()
	for name, moment := range map[string]struct {
		launch harness.Launch
		after  messages.LifecycleKind
	}{
		"spawn":     {stock.Launch(), ""},
		"handshake": {flakyLaunch(t, "silence", 9), messages.LifecycleStart},
		"backoff":   {flakyLaunch(t, "exit", 9), messages.LifecycleBackoff},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, harness.Config{Launch: moment.launch, Restart: harness.RestartPolicy{MinBackoff: time.Hour}})
			all := r.Lifecycle()
			waiting := runtest.Begin(must.Context(t), r, "gate never")
			if moment.after == "" {
				r.until(func(s harness.Stats) bool { return s.Unanswered == 1 })
			} else {
				r.next(moment.after)
			}
			must.OK(t, r.Close())
			must.Is(t, must.Receive(t, waiting).Err, harness.ErrClosed)

			starts := 0
			for event, err := range all.All(must.Context(t)) {
				if err == nil && event.Kind == messages.LifecycleStart {
					starts++
					must.BeReaped(t, event.PID)
				}
			}
			must.Equal(t, starts, 1)
		})
	}
	after := openFiles()
	must.True(t, after <= before, "no file is left open (%d before, %d after)", before, after)
}

// The "host" program prints its runtime's pid and, after Ctrl-C, the shutdown step that ended the runtime.
var _ = func() bool {
	roles["host"] = func() {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		h := must.Get(harness.New(harness.Config{Launch: stock.Launch(), ShutdownTimeout: time.Hour}))
		events := h.Lifecycle()
		fmt.Println(must.Get(h.Run(ctx, "pid")).FinalResponse)
		<-ctx.Done()
		must.Get(h.Run(context.Background(), "still there"))
		must.Get(0, h.Close())
		for event := range events.All(context.Background()) {
			if event.Kind == messages.LifecycleExit {
				fmt.Println(event.Rung)
			}
		}
	}
	return true
}()

func TestHostIsSignalled(t *testing.T) {
	for sig, want := range map[syscall.Signal]string{syscall.SIGINT: "shutdown\n", syscall.SIGKILL: ""} {
		host := exec.CommandContext(t.Context(), os.Args[0])
		host.Env, host.SysProcAttr = append(os.Environ(), "TEST_ROLE=host", "GORACE=atexit_sleep_ms=0"), &syscall.SysProcAttr{Setpgid: true}
		out := bufio.NewReader(must.Get(host.StdoutPipe()))
		must.OK(t, host.Start())
		var runtime int
		must.Get(fmt.Fscanln(out, &runtime))

		must.OK(t, syscall.Kill(-host.Process.Pid, sig)) // the whole group, as a terminal does
		must.Equal(t, string(must.Get(io.ReadAll(out))), want)
		err := host.Wait()
		must.True(t, (err == nil) == (sig == syscall.SIGINT), "the host exits cleanly after SIGINT only (signal %q gave %v)", sig, err)
		must.Eventually(t, func() bool { return !must.Alive(runtime) })
	}
}

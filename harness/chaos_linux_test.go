package harness_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

var (
	chaosRuns     = flag.Int("chaos.runs", 1500, "runs of the chaos test on the fake")
	chaosRealRuns = flag.Int("chaos.real-runs", 150, "runs of the chaos tests on the real runtime")
	chaosSeed     = flag.Uint64("chaos.seed", 1, "seed of the chaos tests")
)

// journaled records each prompt in $JOURNAL as it arrives, and answers as the scripted model would.
var journaled = func() harnesstest.Fake {
	var journal *os.File
	return harnesstest.Register("journaled", harnesstest.Runtime{
		Boot: func() {
			journal = must.Get(os.OpenFile(os.Getenv("JOURNAL"), os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600))
		},
		Turn: func(t *harnesstest.Turn) {
			// SIGKILL can cut a write short. The quotes show that, and the newline keeps the next record whole.
			must.Get(fmt.Fprintf(journal, "\n%q", t.Prompt))
			if rand.N(200) == 0 {
				verbs["daemons"](t, "")
			}
			time.Sleep(rand.N(2 * time.Millisecond))
			t.Say(strings.TrimPrefix(t.Prompt, "!say "))
		},
	})
}()

func TestChaos(t *testing.T) {
	journal := filepath.Join(t.TempDir(), "journal")
	times := sync.OnceValue(func() map[string]int {
		counts := map[string]int{}
		for line := range strings.Lines(string(must.Get(os.ReadFile(journal)))) {
			counts[strings.TrimSpace(line)]++
		}
		return counts
	})
	cfg := harness.Config{Launch: journaled.Launch("JOURNAL=" + journal), ProbeAfter: 100 * time.Millisecond, ProbeTimeout: 300 * time.Millisecond}
	chaos(t, cfg, *chaosRuns, 60, func(prompt string) int { return times()[strconv.Quote(prompt)] })
}

func TestRealChaos(t *testing.T) {
	t.Run("stock", func(t *testing.T) {
		model := dshtest.Start(t)
		cfg := harness.Config{Launch: model.Stock(t.TempDir()), ProbeAfter: time.Second, ProbeTimeout: 2 * time.Second}
		chaos(t, cfg, *chaosRealRuns, 50, model.Calls)
	})
	t.Run("bundled", func(t *testing.T) {
		model := dshtest.Start(t)
		launch := must.Get(bundled.Launch(must.Context(t), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL}))
		chaos(t, harness.Config{Launch: launch, ProbeAfter: time.Second, ProbeTimeout: 2 * time.Second}, *chaosRealRuns, 50, model.Calls)
	})
}

// chaos cancels one run in ten, and signals a runtime once in every killEvery.
// times returns how often a runtime started a prompt.
func chaos(t *testing.T, cfg harness.Config, runs, killEvery int, times func(prompt string) int) {
	t.Helper()
	mark := "CHAOS=" + t.TempDir()
	cfg.Launch.AddEnv = append(cfg.Launch.AddEnv, mark)
	cfg.Workspace, cfg.Runtimes, cfg.MaxRunsPerRuntime, cfg.RecycleAfter = t.TempDir(), 2, 6, 100
	cfg.Restart = harness.RestartPolicy{MinBackoff: time.Millisecond, MaxBackoff: 20 * time.Millisecond}
	cfg.ShutdownTimeout, cfg.EOFGrace, cfg.TermGrace = 100*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	files := openFiles()
	h := must.Get(harness.New(cfg))

	errs := make([]error, runs)
	var next, signals atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for i := int(next.Add(1) - 1); i < runs; i = int(next.Add(1) - 1) {
				random := rand.New(rand.NewPCG(*chaosSeed, uint64(i)))
				if i%killEvery == killEvery-1 && signalBusyRuntime(h, random) {
					signals.Add(1)
				}
				errs[i] = chaosRun(h, i, random)
			}
		})
	}
	callers.Wait()
	restarts := h.Stats().Restarts
	must.OK(t, h.Close())

	outcomes := map[string]int{}
	for i, err := range errs {
		kind, starts := harness.ErrorKind(err), times(fmt.Sprint("!say ", i))
		outcomes[kind]++
		if !slices.Contains([]string{"ok", "deadline", "transport_closed", "session_lost", "rpc", "turn"}, kind) ||
			starts > 1 || err == nil && starts == 0 || errors.Is(err, harness.ErrNotSent) && starts > 0 {
			t.Errorf("run %d was started %d times, and ended with: %v", i, starts, err)
		}
	}
	t.Logf("%d runs, %d signals, %d restarts: %v", runs, signals.Load(), restarts, outcomes)
	must.True(t, outcomes["ok"] > 0, "some runs succeeded (outcomes: %v)", outcomes)
	must.True(t, signals.Load() > 0, "some runtimes were sent a signal")
	for _, path := range must.Get(filepath.Glob("/proc/[0-9]*/environ")) {
		if environ, _ := os.ReadFile(path); strings.Contains(string(environ), mark) {
			t.Errorf("a process is still running after Close: %s", path)
		}
	}
	must.Eventually(t, func() bool { return openFiles() <= files+2 }) // Go's network poller may have opened two
}

func chaosRun(h *harness.Harness, i int, random *rand.Rand) error {
	limit := 2 * time.Minute
	shortDeadline := random.IntN(10) == 0
	if shortDeadline {
		limit = time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(9)))
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	on := runtest.Runner(h)
	if random.IntN(4) == 0 {
		chat := h.Session(fmt.Sprint("chat-", i/20))
		if on = chat; i%20 > 16 {
			defer func() { _ = chat.Close(ctx) }()
		}
	}
	result, err := on.Run(ctx, fmt.Sprint("!say ", i))
	switch {
	case err == nil && result.FinalResponse != fmt.Sprint(i):
		return fmt.Errorf("wrong answer %q", result.FinalResponse)
	case errors.Is(err, context.DeadlineExceeded) && !shortDeadline:
		return errors.New("the run hung")
	}
	return err
}

// signalBusyRuntime signals one of the runtimes that have runs in flight, and reports whether it did.
func signalBusyRuntime(h *harness.Harness, random *rand.Rand) bool {
	busy := slices.DeleteFunc(h.Stats().Runtimes, func(r harness.RuntimeStats) bool { return r.Runs == 0 || r.PID == 0 })
	if len(busy) == 0 {
		return false
	}
	sig := syscall.SIGKILL
	switch random.IntN(20) {
	case 0:
		sig = syscall.SIGSTOP
	case 1, 2, 3:
		sig = syscall.SIGTERM
	}
	return syscall.Kill(busy[random.IntN(len(busy))].PID, sig) == nil
}

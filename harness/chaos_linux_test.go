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
	"github.com/troupe/troupe/harness/dsh"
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
	chaos{cfg: cfg, runs: *chaosRuns, killEvery: 60, times: func(prompt string) int { return times()[strconv.Quote(prompt)] }}.test(t)
}

func TestBundledChaos(t *testing.T) {
	model := dshtest.Start(t)
	chaos{cfg: harness.Config{Launch: model.Launch(t.TempDir())}, runs: *chaosRealRuns, killEvery: 50, times: model.Calls, commands: true}.test(t)
}

func TestRealChaos(t *testing.T) {
	for name, configure := range map[string]func(*testing.T, *dshtest.Model) harness.Config{
		"stock": func(t *testing.T, model *dshtest.Model) harness.Config {
			return harness.Config{Launch: dshtest.Plain(t, model.URL, dsh.Options{})}
		},
		"dsh": func(t *testing.T, model *dshtest.Model) harness.Config {
			return harness.Config{Launch: dshtest.Launch(t, dsh.Options{}), Endpoint: harness.Endpoint{BaseURL: model.URL, APIKey: "test"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			model := dshtest.Start(t)
			cfg := configure(t, model)
			cfg.ProbeAfter, cfg.ProbeTimeout = time.Second, 2*time.Second
			chaos{cfg: cfg, runs: *chaosRealRuns, killEvery: 50, times: model.Calls, commands: true}.test(t)
		})
	}
}

// A chaos cancels one run in ten, and signals a runtime once in every killEvery.
// The bundled runtime has no process, so there the Harness is closed under its runs, and another takes over.
type chaos struct {
	cfg             harness.Config
	runs, killEvery int
	times           func(prompt string) int // how often a runtime started a prompt
	commands        bool                    // one run in three runs a command
}

// A chaosRun is one run of a chaos. Its answer should be its number.
type chaosRun struct {
	prompt, session string
	err             error
}

// stores reports whether the runtime promises that an answer is stored.
func (c chaos) stores() bool { return c.cfg.Launch.Hosted || c.cfg.Launch.Plugin }

func (c chaos) test(t *testing.T) {
	cfg := &c.cfg
	cfg.Workspace, cfg.Runtimes, cfg.MaxRunsPerRuntime = t.TempDir(), 2, 6
	if !cfg.Launch.Hosted {
		cfg.RecycleAfter, cfg.Launch.AddEnv = 100, append(cfg.Launch.AddEnv, "CHAOS="+cfg.Workspace)
	}
	cfg.Restart = harness.RestartPolicy{MinBackoff: time.Millisecond, MaxBackoff: 20 * time.Millisecond}
	cfg.ShutdownTimeout, cfg.EOFGrace, cfg.TermGrace = 100*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
	files := openFiles()
	var current atomic.Pointer[harness.Harness]
	current.Store(must.Get(harness.New(*cfg)))
	kill := func(random *rand.Rand) bool {
		if !cfg.Launch.Hosted {
			return signalBusyRuntime(current.Load(), random)
		}
		if err := current.Swap(must.Get(harness.New(*cfg))).Close(); err != nil {
			t.Errorf("closing a Harness under its runs: %v", err)
		}
		return true
	}

	runs := make([]chaosRun, c.runs)
	var next, signals atomic.Int64
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for i := int(next.Add(1) - 1); i < c.runs; i = int(next.Add(1) - 1) {
				random := rand.New(rand.NewPCG(*chaosSeed, uint64(i)))
				if i%c.killEvery == c.killEvery-1 && kill(random) {
					signals.Add(1)
				}
				runs[i] = c.run(current.Load(), i, random)
			}
		})
	}
	callers.Wait()
	restarts := current.Load().Stats().Restarts
	must.OK(t, current.Load().Close())

	// A sandbox hides the variable from a command, so the command has the folder in its arguments.
	for _, path := range slices.Concat(must.Get(filepath.Glob("/proc/[0-9]*/environ")), must.Get(filepath.Glob("/proc/[0-9]*/cmdline"))) {
		if content, _ := os.ReadFile(path); strings.Contains(string(content), cfg.Workspace) {
			t.Errorf("a process is still running after Close: %s", path)
		}
	}
	if c.stores() {
		c.checkHistories(t, runs) // first, since its turns must not make an earlier prompt run
	}
	outcomes := c.checkOutcomes(t, runs)
	t.Logf("%d runs, %d signals, %d restarts: %v", c.runs, signals.Load(), restarts, outcomes)
	must.True(t, outcomes["ok"] > 0, "some runs succeeded (outcomes: %v)", outcomes)
	must.True(t, signals.Load() > 0, "some runtimes were sent a signal")
	must.Eventually(t, func() bool { return openFiles() <= files+2 }) // Go's network poller may have opened two
}

func (c chaos) run(h *harness.Harness, i int, random *rand.Rand) (run chaosRun) {
	limit := 2 * time.Minute
	shortDeadline := random.IntN(10) == 0
	if shortDeadline {
		limit = time.Duration(random.Int64N(int64(time.Millisecond) << random.IntN(c.deadlineBits())))
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	on := runtest.Runner(h)
	if random.IntN(4) == 0 {
		run.session = fmt.Sprint("chat-", i/20)
		chat := h.Session(run.session)
		if on = chat; i%20 > 16 {
			defer func() { _ = chat.Close(ctx) }()
		}
	}
	run.prompt = fmt.Sprint("!say ", i)
	if c.commands && i%3 == 0 { // it records that it ran, and leaves a process behind
		run.prompt = fmt.Sprintf("!bash echo >> ran-%d; (exec -a %s sleep 600 >/dev/null 2>&1 &); printf %[1]d", i, c.cfg.Workspace)
	}

	result, err := on.Run(ctx, run.prompt)
	switch {
	case err == nil && result.FinalResponse != fmt.Sprint(i):
		err = fmt.Errorf("wrong answer %q", result.FinalResponse)
	case errors.Is(err, context.DeadlineExceeded) && !shortDeadline:
		err = errors.New("the run hung")
	}
	run.err = err
	return run
}

// deadlineBits spreads the short deadlines over the length of a run: up to 256 ms, or 2 s with commands.
func (c chaos) deadlineBits() int {
	if c.commands {
		return 12
	}
	return 9
}

// checkOutcomes checks each run's error against how often it ran, and counts the kinds.
func (c chaos) checkOutcomes(t *testing.T, runs []chaosRun) map[string]int {
	allowed := []string{"ok", "deadline", "transport_closed", "rpc", "turn"}
	if c.cfg.Launch.Hosted {
		allowed = []string{"ok", "deadline", "closed"}
	}
	if !c.stores() {
		allowed = append(allowed, "session_lost")
	}
	if c.cfg.Launch.Plugin { // after SIGTERM, dsh answers for a moment but opens no session
		allowed = append(allowed, "try_again")
	}
	outcomes := map[string]int{}
	for i, run := range runs {
		kind := harness.ErrorKind(run.err)
		outcomes[kind]++
		counts := []int{c.times(run.prompt)}
		if strings.HasPrefix(run.prompt, "!bash") {
			lines, _ := os.ReadFile(filepath.Join(c.cfg.Workspace, fmt.Sprint("ran-", i)))
			counts = append(counts, len(lines))
		}
		least, most := slices.Min(counts), slices.Max(counts)
		if !slices.Contains(allowed, kind) || most > 1 || run.err == nil && least == 0 || errors.Is(run.err, harness.ErrNotSent) && most > 0 {
			t.Errorf("run %d, and any command of it, started %v times, and it ended with: %v", i, counts, run.err)
		}
	}
	return outcomes
}

// checkHistories has a new Harness read each conversation, and take one more turn of it.
func (c chaos) checkHistories(t *testing.T, runs []chaosRun) {
	c.cfg.ProbeAfter = time.Hour
	h := must.Get(harness.New(c.cfg))
	defer func() { must.OK(t, h.Close()) }()
	stored := map[string]int{}
	for i := 0; i < len(runs); i += 20 {
		chat := h.Session(fmt.Sprint("chat-", i/20))
		runtest.Expect(t, chat, "!say still here", "still here")
		history, err := chat.History(must.Context(t))
		must.OK(t, err)
		for _, message := range history {
			stored[message.Role+" "+message.Text]++
		}
	}
	for i, run := range runs {
		prompts, answers := stored["user "+run.prompt], stored[fmt.Sprint("assistant ", i)]
		lost := run.session != "" && run.err == nil && (prompts == 0 || answers == 0)
		if lost || prompts > 1 || answers > 1 || errors.Is(run.err, harness.ErrNotSent) && prompts > 0 {
			t.Errorf("run %d has %d prompts and %d answers stored, and ended with: %v", i, prompts, answers, run.err)
		}
	}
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

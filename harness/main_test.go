package harness_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
)

// roles are the programs that this test binary can run as, in place of the tests. $TEST_ROLE chooses one.
var roles = map[string]func(){}

func TestMain(m *testing.M) {
	harnesstest.Main()
	if role := roles[os.Getenv("TEST_ROLE")]; role != nil {
		role()
		return
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

// verbs are the commands that the fakes understand, in prompts of the form "VERB ARGUMENT". Any other prompt is echoed.
var verbs = map[string]func(t *harnesstest.Turn, argument string){
	"gate":   func(t *harnesstest.Turn, name string) { wait(t, name); t.Say(name) },
	"recall": func(t *harnesstest.Turn, _ string) { t.Say(strings.Join(t.History, "|")) },
	"pid":    func(t *harnesstest.Turn, _ string) { t.Say(fmt.Sprint(os.Getpid())) },
	"words":  func(t *harnesstest.Turn, text string) { t.Say(strings.SplitAfter(text, " ")...) },
	"crash": func(t *harnesstest.Turn, _ string) {
		t.Say("so far")
		fmt.Fprint(os.Stderr, "first line\nlast words")
		os.Exit(3)
	},
}

func obey(t *harnesstest.Turn) {
	verb, argument, _ := strings.Cut(t.Prompt, " ")
	if act := verbs[verb]; act != nil {
		act(t, argument)
	} else {
		t.Say(t.Prompt)
	}
}

// verb adds to verbs. It returns a value so that it can be called in a package-level declaration.
//
//nolint:unparam // see above
func verb(name string, act func(*harnesstest.Turn, string)) string {
	verbs[name] = act
	return name
}

func wait(t *harnesstest.Turn, gate string) { _, _ = t.Ask("gate", gate) }

var stock = harnesstest.Register("stock", harnesstest.Runtime{Turn: obey})

// A testHarness is a Harness with gates. The prompt "gate NAME" blocks in the fake until the test opens that gate.
type testHarness struct {
	*harness.Harness
	t      *testing.T
	events *harness.Subscription[harness.LifecycleEvent]

	mu    sync.Mutex
	gates map[string]*gate
}

type gate struct {
	reached chan struct{} // gets one value for each run that arrives
	opened  chan struct{}
}

func newRig(t *testing.T, cfg harness.Config) *testHarness {
	t.Helper()
	r := &testHarness{t: t, gates: map[string]*gate{}}
	if cfg.Launch.Command == "" {
		cfg.Launch = stock.Launch()
	}
	if cfg.Restart == (harness.RestartPolicy{}) {
		cfg.Restart.MinBackoff = time.Millisecond
	}
	if cfg.OnRequest == nil {
		cfg.OnRequest = r.serveGate
	}
	r.Harness = must.Get(harness.New(cfg))
	r.events = r.Lifecycle()
	t.Cleanup(func() { must.OK(t, r.Close()) })
	return r
}

func (r *testHarness) serveGate(ctx context.Context, _ string, params json.RawMessage) (any, error) {
	var name string
	if err := json.Unmarshal(params, &name); err != nil {
		return nil, err
	}
	g := r.gate(name)
	g.reached <- struct{}{}
	select {
	case <-g.opened:
	case <-r.t.Context().Done(): // not ctx, because a real model call continues after its run is cancelled
	}
	return nil, ctx.Err()
}

func (r *testHarness) gate(name string) *gate {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gates[name] == nil {
		r.gates[name] = &gate{make(chan struct{}, 1000), make(chan struct{})}
	}
	return r.gates[name]
}

func (r *testHarness) open(name string) { close(r.gate(name).opened) }

// hold starts a run and returns once it waits at the gate.
func (r *testHarness) hold(ctx context.Context, on runtest.Runner, name string) <-chan harness.Outcome {
	r.t.Helper()
	outcome := runtest.Begin(ctx, on, "gate "+name)
	must.Receive(r.t, r.gate(name).reached)
	return outcome
}

// enqueue starts a run and returns once it waits in the queue.
func (r *testHarness) enqueue(ctx context.Context, on runtest.Runner, prompt string) <-chan harness.Outcome {
	r.t.Helper()
	before := r.Stats().Queued
	outcome := runtest.Begin(ctx, on, prompt)
	r.until(func(s harness.Stats) bool { return s.Queued > before })
	return outcome
}

// until polls Stats until holds returns true. Use it only for states that no event announces.
func (r *testHarness) until(holds func(harness.Stats) bool) {
	r.t.Helper()
	must.Eventually(r.t, func() bool { return holds(r.Stats()) })
}

// next skips to the next lifecycle event of that kind.
func (r *testHarness) next(kind messages.LifecycleKind) harness.LifecycleEvent {
	r.t.Helper()
	for {
		event, err := r.events.Next(must.Context(r.t))
		must.OK(r.t, err)
		if event.Kind == kind {
			return event
		}
	}
}

// seen returns the lifecycle events of that kind that are queued now, and drops the others.
func (r *testHarness) seen(kind messages.LifecycleKind) (events []harness.LifecycleEvent) {
	for {
		event, ok, _ := r.events.TryNext()
		if !ok {
			return events
		}
		if event.Kind == kind {
			events = append(events, event)
		}
	}
}

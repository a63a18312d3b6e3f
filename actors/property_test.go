package actors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A trial is a Pool on fake processes, and the runs that it has been sent.
type trial struct {
	*rapid.T
	*simulation
	system   *actor.ActorSystem
	cfg      *settings
	pool     *actor.PID
	closed   bool
	errorLog *observer.ObservedLogs
	poisoned int // how many panics the test has caused
	runs     []*trialRun

	mu     sync.Mutex
	actors []actor.Context // all that were spawned
}

type trialRun struct {
	text, session string
	cancel        context.CancelFunc
	reply         chan *messages.RunDone
	late          bool // sent after Close, so perhaps never read
}

var dispatchers = map[string]actor.Dispatcher{
	"synchronized": actor.NewSynchronizedDispatcher(300),
	"goroutines":   actor.NewDefaultDispatcher(300),
}

// Whatever the interleaving: each run gets one answer, its own or a typed
// error; no prompt is sent twice; no history is lost unnoticed; nothing leaks.
func TestAnyInterleaving(t *testing.T) {
	for name, dispatcher := range dispatchers {
		t.Run(name, func(t *testing.T) {
			system := silentSystem()
			rapid.Check(t, func(t *rapid.T) {
				rapid.SyncTest(t, func(t *rapid.T) { checkInterleaving(t, system, dispatcher) }) // it fails if a goroutine remains
			})
		})
	}
}

func checkInterleaving(t *rapid.T, system *actor.ActorSystem, dispatcher actor.Dispatcher) {
	tr := newTrial(system, dispatcher, rapid.Bool().Draw(t, "durable"), Config{
		SessionIdle:       20 * time.Second,
		Runtimes:          rapid.IntRange(1, 3).Draw(t, "runtimes"),
		MaxRunsPerRuntime: rapid.IntRange(1, 4).Draw(t, "runs"),
		RecycleAfter:      rapid.IntRange(1, 8).Draw(t, "recycle"),
		Limits:            Limits{QueuedRuns: 12, ReadAheadBytes: 100},
	})
	tr.T = t
	defer tr.close()
	for range rapid.IntRange(1, 120).Draw(t, "steps") {
		tr.act()
		if rapid.IntRange(0, 2).Draw(t, "settle") > 0 {
			synctest.Wait()
			tr.checkProcesses()
		}
	}
	tr.finish()
	tr.checkNothingPending()
	tr.close()
	tr.checkAnswers()
}

func silentSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
}

func newTrial(system *actor.ActorSystem, dispatcher actor.Dispatcher, durable bool, cfg Config) *trial {
	cfg.Launch = Launch{Command: "fake"}
	core, errorLog := observer.New(zap.ErrorLevel)
	tr := &trial{simulation: newSimulation(durable), errorLog: errorLog, system: system, cfg: must.Get(newSettings(cfg))}
	tr.cfg.start, tr.cfg.dispatcher, tr.cfg.Logger = tr.start, dispatcher, zap.New(core)
	tr.pool = system.Root.Spawn(tr.watched(poolProps(tr.cfg)))
	return tr
}

// watched has the trial learn of the actor and all its descendants.
func (tr *trial) watched(props *actor.Props) *actor.Props {
	return props.Configure(
		actor.WithOnInit(func(ctx actor.Context) {
			tr.mu.Lock()
			defer tr.mu.Unlock()
			tr.actors = append(tr.actors, ctx)
		}),
		actor.WithSpawnMiddleware(func(next actor.SpawnFunc) actor.SpawnFunc {
			return func(system *actor.ActorSystem, id string, child *actor.Props, parent actor.SpawnerContext) (*actor.PID, error) {
				return next(system, id, tr.watched(child), parent)
			}
		}))
}

// living returns the actors that have not stopped, once all are at rest.
func (tr *trial) living() (alive []actor.Context) {
	synctest.Wait()
	for _, ctx := range tr.actors {
		if _, ok := tr.system.ProcessRegistry.Get(ctx.Self()); ok {
			alive = append(alive, ctx)
		}
	}
	return alive
}

func (tr *trial) act() {
	pick := rapid.IntRange(0, 11).Draw(tr.T, "pick")
	onProcess := func(act func(*fakeProcess)) {
		alive := tr.each(func(int, *fakeProcess) {})
		tr.each(func(i int, p *fakeProcess) {
			if i == pick%max(1, alive) {
				act(p)
			}
		})
	}
	session := []string{"", "", "a", "b", "c", ""}[pick%6]
	actions := []string{"prompt", "frames", "prompt", "frames", "frames", "prompt", "frames", "cancel", "time", "crash", "close session", "refuse", "freeze", "panic", "close"}
	switch rapid.SampledFrom(actions).Draw(tr.T, "action") {
	case "prompt":
		tr.prompt(session)
	case "frames":
		n := rapid.IntRange(1, 6).Draw(tr.T, "frames")
		onProcess(func(p *fakeProcess) { p.step(pick/2, n) })
	case "cancel":
		if len(tr.runs) > 0 {
			tr.runs[max(0, len(tr.runs)-1-pick/2)].cancel()
		}
	case "time":
		time.Sleep(30 * time.Millisecond << pick)
	case "crash":
		onProcess(func(p *fakeProcess) { p.exit() })
	case "close session":
		tr.system.Root.Send(tr.pool, &messages.CloseSession{SessionID: session})
	case "refuse":
		onProcess(func(p *fakeProcess) { p.refuse = pick / 3 })
	case "freeze":
		onProcess(func(p *fakeProcess) { p.frozen = true })
	case "panic":
		if alive := tr.living(); len(alive) > 1 {
			target := alive[1+(len(alive)-2)*pick/11] // any but the Pool
			tr.system.Root.Send(target.Self(), poison)
			tr.poisoned++
		}
	case "close":
		if tr.closed = tr.closed || pick > 8; pick > 8 {
			tr.system.Root.Send(tr.pool, &messages.Close{})
		}
	}
}

func (tr *trial) prompt(session string) {
	ctx, cancel := context.WithCancel(context.Background())
	run := &trialRun{fmt.Sprint("p", len(tr.runs)), session, cancel, make(chan *messages.RunDone, 2), tr.closed}
	tr.runs = append(tr.runs, run)
	tr.system.Root.Send(tr.pool, &messages.Run{
		Prompt: messages.Prompt{SessionID: session, Content: []wire.Block{wire.Text(run.text)}}, Context: ctx, Reply: run.reply,
	})
}

// poison makes any of the actors panic.
var poison *envelope

// finish lets every process send its remaining frames, for longer than any timeout.
func (tr *trial) finish() {
	for range 3*len(tr.runs) + 10 {
		synctest.Wait()
		tr.each(func(_ int, p *fakeProcess) { p.step(0, 100) })
		time.Sleep(20 * time.Second)
	}
	for _, run := range tr.runs {
		if len(run.reply) == 0 && !run.late {
			tr.Fatalf("%s hangs", run.text)
		}
	}
}

func (tr *trial) close() {
	tr.system.Root.Send(tr.pool, &messages.Close{})
	time.Sleep(time.Minute)
	if actors, processes := len(tr.living()), tr.each(func(_ int, p *fakeProcess) { p.exit() }); actors+processes > 0 {
		tr.Fatalf("%d actors and %d processes outlived Close", actors, processes)
	}
}

func (tr *trial) checkProcesses() {
	if alive := tr.each(func(int, *fakeProcess) {}); alive > 3*tr.cfg.Runtimes+1 {
		tr.Fatalf("%d processes", alive)
	}
}

func (tr *trial) checkNothingPending() {
	for _, ctx := range tr.living() {
		switch a := ctx.Actor().(type) {
		case *runActor:
			tr.Fatalf("a Run remains")
		case *sessionActor:
			if a.run != nil || messages.IsOneShot(a.id) {
				tr.Fatalf("the Session of %s remains, in state %d", a.id, a.state)
			}
		case *runtimeActor:
			if a.link != nil && len(a.link.rpc.pending) > 0 || len(a.router.runs) != 0 || len(a.router.routes) > 3 {
				tr.Fatalf("a Runtime has %d requests, %d runs and %d sessions", len(a.link.rpc.pending), len(a.router.runs), len(a.router.routes))
			}
		case *poolActor:
			if len(a.runs) != 0 || a.scheduler.total() != 0 || a.unanswered != 0 {
				tr.Fatalf("the Pool has %d runs, %d queued and %d unanswered", len(a.runs), a.scheduler.total(), a.unanswered)
			}
			for _, m := range a.fleet.members {
				if held := len(a.directory.heldBy(m.id)); m.runs != 0 || m.unanswered != 0 || m.conversations != held {
					tr.Fatalf("the Pool counts %+v for a runtime that holds %d conversations", m.processInfo, held)
				}
			}
		}
	}
}

func (tr *trial) checkAnswers() {
	for _, violation := range tr.violations {
		tr.Fatal(violation)
	}
	if tr.errorLog.Len() > tr.poisoned {
		tr.Fatalf("the test caused %d panics, but these were logged: %v", tr.poisoned, tr.errorLog.All())
	}
	lastTurn := map[string]int{}
	for _, run := range tr.runs {
		run.cancel()
		sent := tr.prompts[run.text]
		if sent > 1 || len(run.reply) > 1 || run.late && sent > 0 {
			tr.Fatalf("%s was sent %d times and answered %d times", run.text, sent, len(run.reply))
		}
		if len(run.reply) == 0 {
			continue
		}
		switch done := <-run.reply; {
		case done.Err == nil:
			var text string
			var turn int
			must.Get(fmt.Sscan(done.Result.FinalResponse, &text, &turn))
			if text != run.text || run.session != "" && turn <= lastTurn[run.session] {
				tr.Fatalf("%s got %q, after turn %d", run.text, done.Result.FinalResponse, lastTurn[run.session])
			}
			lastTurn[run.session] = turn
		case errors.Is(done.Err, messages.ErrNotSent) && sent > 0:
			tr.Fatalf("%s was sent, but got %v", run.text, done.Err)
		case !typed(done.Err):
			tr.Fatalf("%s got %T %v", run.text, done.Err, done.Err)
		}
	}
}

func typed(err error) bool {
	for _, target := range []error{context.Canceled, messages.ErrClosed, messages.ErrOverloaded, messages.ErrSessionLost, messages.ErrUnresponsive} {
		if errors.Is(err, target) {
			return true
		}
	}
	return errors.As(err, new(*messages.TransportClosedError)) || errors.As(err, new(*messages.RequestTimeoutError)) ||
		errors.As(err, new(*messages.RPCError)) || errors.As(err, new(*messages.PanicError))
}

func TestPanicFailsOneRunAlone(t *testing.T) {
	// The last two actors to be spawned are the second run's Session and Run.
	for i := range 4 {
		fromLast, durable := i%2, i < 2
		name := []string{"runActor", "sessionActor"}[fromLast]
		t.Run(fmt.Sprint(name, " durable=", durable), func(t *testing.T) {
			system := silentSystem()
			synctest.Test(t, func(t *testing.T) {
				tr := newTrial(system, dispatchers["synchronized"], durable, Config{})
				tr.prompt("")
				synctest.Wait()
				tr.prompt("chat")
				alive := tr.living()
				system.Root.Send(alive[len(alive)-1-fromLast].Self(), poison)
				must.Contain(t, must.As[*messages.PanicError](t, (<-tr.runs[1].reply).Err).Stack, name)

				tr.prompt("chat")
				synctest.Wait()
				tr.each(func(_ int, p *fakeProcess) { p.step(0, 100); p.step(0, 100) })
				must.Equal(t, (<-tr.runs[0].reply).Result.FinalResponse, "p0 1")
				must.Equal(t, (<-tr.runs[2].reply).Result.FinalResponse, "p2 2")
				must.Equal(t, len(tr.processes), 1)
				system.Root.Send(tr.pool, &messages.Close{})
				time.Sleep(time.Minute)
			})
		})
	}
}

package actors

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A trial is a Pool on peers, and the runs that it has been sent.
type trial struct {
	*rapid.T
	*world
	system *actor.ActorSystem
	cfg    Config
	pool   *actor.PID
	closed bool
	runs   []*trialRun

	mu     sync.Mutex
	actors []actor.Context // all that were spawned
}

type trialRun struct {
	text, session string
	cancel        context.CancelFunc
	reply         chan *messages.RunDone
	late          bool // sent after Close, so perhaps never read
}

// Whatever the interleaving: each run gets one answer, its own or a typed
// error; no prompt is sent twice; no history is lost unnoticed; nothing leaks.
func TestAnyInterleaving(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			must.OK(t, f.Value.Set(value))
		}
	}
	system := silentSystem()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { // which fails if a goroutine remains
			tr := newTrial(t, system)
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
		})
	})
}

func silentSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
}

func newTrial(t *rapid.T, system *actor.ActorSystem) *trial {
	w := newWorld(rapid.Bool().Draw(t, "durable"))
	tr := &trial{T: t, world: w, system: system, cfg: Config{
		Launch: Launch{Command: "peer"}, start: w.start, SessionIdle: 20 * time.Second,
		Runtimes:          rapid.IntRange(1, 3).Draw(t, "runtimes"),
		MaxRunsPerRuntime: rapid.IntRange(1, 4).Draw(t, "runs"),
		RecycleAfter:      rapid.IntRange(1, 8).Draw(t, "recycle"),
		Limits:            Limits{QueuedRuns: 12, ReadAheadBytes: 100},
	}}
	tr.pool = system.Root.Spawn(tr.watched(must.Get(PoolProps(tr.cfg))))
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
	onPeer := func(act func(*peer)) {
		alive := tr.each(func(int, *peer) {})
		tr.each(func(i int, p *peer) {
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
		onPeer(func(p *peer) { p.step(pick/2, n) })
	case "cancel":
		if len(tr.runs) > 0 {
			tr.runs[max(0, len(tr.runs)-1-pick/2)].cancel()
		}
	case "time":
		time.Sleep(30 * time.Millisecond << pick)
	case "crash":
		onPeer(func(p *peer) { p.Die() })
	case "close session":
		tr.system.Root.Send(tr.pool, &messages.CloseSession{SessionID: session})
	case "refuse":
		onPeer(func(p *peer) { p.refuse = pick / 3 })
	case "freeze":
		onPeer(func(p *peer) { p.frozen = true })
	case "panic":
		if alive := tr.living(); len(alive) > 1 {
			target := alive[1+(len(alive)-2)*pick/11] // any but the Pool
			tr.system.Root.Send(target.Self(), poison)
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

// finish lets every peer say the rest, for longer than any timeout.
func (tr *trial) finish() {
	for range 3*len(tr.runs) + 10 {
		synctest.Wait()
		tr.each(func(_ int, p *peer) { p.step(0, 100) })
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
	if actors, peers := len(tr.living()), tr.each(func(_ int, p *peer) { p.Die() }); actors+peers > 0 {
		tr.Fatalf("%d actors and %d processes outlived Close", actors, peers)
	}
}

func (tr *trial) checkProcesses() {
	if alive := tr.each(func(int, *peer) {}); alive > 3*tr.cfg.Runtimes+1 {
		tr.Fatalf("%d processes", alive)
	}
}

func (tr *trial) checkNothingPending() {
	for _, ctx := range tr.living() {
		switch a := ctx.Actor().(type) {
		case *runActor:
			tr.Fatalf("a Run remains")
		case *runtimeActor:
			if len(a.calls)+len(a.tasks)+a.errands > 0 || len(a.sessions) > 3 {
				tr.Fatalf("a Runtime has %d calls, %d tasks and %d sessions", len(a.calls), len(a.tasks), len(a.sessions))
			}
		case *poolActor:
			if a.queued != 0 || a.unanswered != 0 {
				tr.Fatalf("the Pool counts %d queued and %d unanswered", a.queued, a.unanswered)
			}
			for _, s := range a.slots {
				if len(s.jobs) > 0 || s.wanted != 0 {
					tr.Fatalf("a slot has %d jobs and counts %d", len(s.jobs), s.wanted)
				}
			}
		}
	}
}

func (tr *trial) checkAnswers() {
	for _, fault := range tr.faults {
		tr.Fatal(fault)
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

func TestPanicInARunFailsThatRunAlone(t *testing.T) {
	system := silentSystem()
	synctest.Test(t, func(t *testing.T) {
		tr := &trial{world: newWorld(false), system: system}
		tr.pool = system.Root.Spawn(tr.watched(must.Get(PoolProps(Config{Launch: Launch{Command: "peer"}, start: tr.start}))))
		tr.prompt("")
		tr.prompt("")
		alive := tr.living()
		system.Root.Send(alive[len(alive)-1].Self(), poison)
		must.Contain(t, must.As[*messages.PanicError](t, (<-tr.runs[1].reply).Err).Stack, "runActor")

		tr.each(func(_ int, p *peer) { p.step(0, 100); p.step(0, 100) })
		must.Equal(t, (<-tr.runs[0].reply).Result.FinalResponse, "p0 1")
		must.Equal(t, len(tr.peers), 1)
		system.Root.Send(tr.pool, &messages.Close{})
		time.Sleep(time.Minute)
	})
}

package actors_test

import (
	"errors"
	"flag"
	"log/slog"
	"os"
	"syscall"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

func TestMain(m *testing.M) {
	harnesstest.Main()
	// These are only defaults, since the command line is parsed later.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "200")); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// A hostedActor is a Pool or a Runtime under proto.actor's stock strategy, which restarts it.
type hostedActor struct {
	t        *testing.T
	root     *actor.RootContext
	pid      *actor.PID
	failures chan error
	started  chan struct{}
}

func hostUnder(t *testing.T, props *actor.Props, logs slog.Handler) *hostedActor {
	h := &hostedActor{t: t, root: newSystem(logs).Root, failures: make(chan error, 9), started: make(chan struct{}, 9)}
	props.Configure(actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc {
		return func(ctx actor.ReceiverContext, e *actor.MessageEnvelope) {
			next(ctx, e)
			if _, ok := e.Message.(*actor.Started); ok {
				h.started <- struct{}{}
			}
		}
	}))
	child := make(chan *actor.PID)
	h.root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if _, ok := ctx.Message().(*actor.Started); ok {
			child <- ctx.Spawn(props)
		}
	}, actor.WithSupervisor(actor.NewOneForOneStrategy(9, 0, func(reason any) actor.Directive {
		h.failures <- reason.(error)
		return actor.RestartDirective
	}))))
	h.pid = <-child
	<-h.started
	t.Cleanup(h.stop)
	return h
}

func (h *hostedActor) stop() { must.OK(h.t, h.root.StopFuture(h.pid).Wait()) }

func (h *hostedActor) send(session, text string) <-chan *messages.RunDone {
	reply := make(chan *messages.RunDone, 1)
	h.root.Send(h.pid, &messages.Run{Prompt: messages.Prompt{SessionID: session, Content: []wire.Block{wire.Text(text)}}, Reply: reply})
	return reply
}

func (h *hostedActor) run(session, text string) *messages.RunDone {
	return must.Receive(h.t, h.send(session, text))
}

func TestRuntimeOnItsOwn(t *testing.T) {
	h := hostUnder(t, must.Get(actors.RuntimeProps(actors.Config{Launch: flaky.Launch()})), slog.DiscardHandler)
	must.Equal(t, h.run("", "hi").Result.FinalResponse, "you said hi")
	must.Is(t, h.run("chat", "hi").Err, messages.ErrInvalid)
	must.As[*messages.TransportClosedError](t, h.run("", "crash").Err)
	must.Equal(t, must.As[*messages.TransportClosedError](t, must.Receive(t, h.failures)).ExitCode, 3)
	must.Receive(t, h.started)
	must.Equal(t, h.run("", "again").Result.FinalResponse, "you said again")
	must.Equal(t, len(h.failures), 0)
}

func TestRestartedPoolRemembersLostSessions(t *testing.T) {
	cfg := actors.Config{Launch: flaky.Launch(), Restart: supervisor.Policy{Budget: 1, MinBackoff: 1}}
	h := hostUnder(t, must.Get(actors.PoolProps(cfg)), slog.DiscardHandler)
	h.run("", "crash")
	must.OK(t, h.run("chat", "hi").Err)
	h.run("", "crash")
	must.As[*messages.TransportClosedError](t, must.Receive(t, h.failures))
	must.Receive(t, h.started)
	must.Is(t, h.run("chat", "hi").Err, messages.ErrSessionLost)
	must.OK(t, h.run("", "hi").Err)
}

var stuck = harnesstest.Register("stuck", harnesstest.Runtime{IgnoreEOF: true, Turn: func(*harnesstest.Turn) { select {} }})

func TestBareStopLeavesNothing(t *testing.T) {
	logs := must.Get(os.Create(t.TempDir() + "/log"))
	defer func() { must.OK(t, logs.Close()) }()
	h := hostUnder(t, must.Get(actors.PoolProps(actors.Config{Launch: stuck.Launch()})), slog.NewTextHandler(logs, nil))
	inFlight, stats := h.send("", "secret"), make(chan *messages.Stats, 1)
	var runtime messages.RuntimeStats
	must.Eventually(t, func() bool {
		h.root.Send(h.pid, &messages.GetStats{Reply: stats})
		runtime = must.Receive(t, stats).Runtimes[0]
		return runtime.Runs == 1
	})

	h.stop()
	must.Is(t, must.Receive(t, inFlight).Err, messages.ErrClosed)
	must.Is(t, must.Get(os.FindProcess(runtime.PID)).Signal(syscall.Signal(0)), os.ErrProcessDone)
	h.send("secret", "secret")
	must.NotContain(t, string(must.Get(os.ReadFile(logs.Name()))), "secret")
}

func TestRuntimeOnItsOwnServesARetryWithANewProcess(t *testing.T) {
	h := hostUnder(t, must.Get(actors.RuntimeProps(actors.Config{Launch: flaky.Launch()})), slog.DiscardHandler)
	for range 5 {
		must.As[*messages.TransportClosedError](t, h.run("", "crash").Err)
		must.OK(t, h.run("", "at once").Err)
	}
}

func TestRuntimeOnItsOwnClosesWhileItFails(t *testing.T) {
	for range 10 {
		h := hostUnder(t, must.Get(actors.RuntimeProps(actors.Config{Launch: flaky.Launch()})), slog.DiscardHandler)
		stopped, watching := make(chan struct{}), make(chan struct{})
		h.root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			switch ctx.Message().(type) {
			case *actor.Started:
				ctx.Watch(h.pid)
				close(watching)
			case *actor.Terminated:
				close(stopped)
			}
		}))
		<-watching
		reply := make(chan *messages.Response, 1)
		h.send("", "crash")
		h.root.Send(h.pid, &messages.Request{Method: "session/wait", Reply: reply})
		must.Receive(t, reply)
		h.root.Send(h.pid, &messages.Close{})
		must.Receive(t, stopped)
	}
}

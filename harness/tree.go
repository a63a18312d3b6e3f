package harness

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// system is shared by every tree in the program, because each system costs megabytes.
// Its log is discarded, because it prints messages, which hold prompts.
var system = sync.OnceValue(func() *actor.ActorSystem {
	s := actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }),
		actor.WithDeadLetterThrottleCount(0),
		actor.WithDeadLetterThrottleInterval(time.Millisecond),
	)
	// The registry has 32,768 maps, which every garbage collection would scan. These 128 are enough, and
	// no actor has been spawned yet.
	registry := s.ProcessRegistry.LocalPIDs
	registry.LocalPIDs = slices.Clone(registry.LocalPIDs[:4])
	return s
})

// A tree is one Pool or Runtime under a root actor, as plain Go code sees it.
type tree struct {
	child *actor.PID
	// life ends once the child has stopped. Its cause is the child's failure, or ErrClosed.
	life context.Context
}

func startTree(props *actor.Props) *tree {
	life, end := context.WithCancelCause(context.Background())
	child := make(chan *actor.PID, 1)
	system().Root.Spawn(actor.PropsFromProducer(func() actor.Actor {
		return &rootActor{props: props, child: child, end: end, cause: ErrClosed}
	}))
	return &tree{child: <-child, life: life}
}

func (t *tree) send(message any) { system().Root.Send(t.child, message) }

func (t *tree) close() {
	t.send(&messages.Close{})
	<-t.life.Done()
}

// ask sends the message that build makes, and waits for its reply.
func ask[T any](ctx context.Context, t *tree, build func(reply chan<- *T) any) (*T, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply := make(chan *T, 1)
	t.send(build(reply))
	return await(ctx, t, reply)
}

// await also waits on the tree's end, because a stopped actor drops its messages.
func await[T any](ctx context.Context, t *tree, reply <-chan *T) (*T, error) {
	select {
	case answer := <-reply:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-t.life.Done():
	}
	select {
	case answer := <-reply:
		return answer, nil
	default:
		return nil, context.Cause(t.life)
	}
}

// do is ask for a message whose reply is only an outcome.
func (t *tree) do(ctx context.Context, build func(reply chan<- *messages.Done) any) error {
	done, err := ask(ctx, t, build)
	if err != nil {
		return err
	}
	return done.Err
}

func (t *tree) start(ctx context.Context) error {
	return t.do(ctx, func(reply chan<- *messages.Done) any { return &messages.Start{Reply: reply} })
}

// A rootActor records why its child ended. Without it proto.actor would lose the cause.
type rootActor struct {
	props *actor.Props
	child chan<- *actor.PID
	end   context.CancelCauseFunc
	cause error
}

func (r *rootActor) Receive(ctx actor.Context) {
	switch ctx.Message().(type) {
	case *actor.Started:
		r.child <- ctx.Spawn(r.props)
	case *actor.Terminated:
		ctx.Stop(ctx.Self())
	case *actor.Stopped:
		r.end(r.cause)
	}
}

func (r *rootActor) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	r.cause = supervisor.Cause(reason)
	parent.StopChildren(child)
}

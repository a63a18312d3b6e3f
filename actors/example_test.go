package actors_test

import (
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

// flaky stands in for a real runtime. It dies when told to.
var flaky = harnesstest.Register("flaky", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	if t.Prompt == "crash" {
		os.Exit(3)
	}
	t.Say("you said ", t.Prompt)
}})

// A host is an actor of the program's own, with a Pool as its child.
type host struct {
	props   *actor.Props
	pool    *actor.PID
	prompts []string
	done    chan struct{}
}

func (h *host) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		h.pool = ctx.Spawn(h.props)
		h.next(ctx)
	case *messages.RunDone:
		if m.Err == nil {
			fmt.Println(m.Result.FinalResponse)
		}
		h.next(ctx)
	case *actor.Terminated:
		close(h.done)
	}
}

func (h *host) next(ctx actor.Context) {
	if len(h.prompts) > 0 {
		ctx.Request(h.pool, &messages.Run{Prompt: messages.Prompt{Content: []wire.Block{wire.Text(h.prompts[0])}}})
		h.prompts = h.prompts[1:]
	}
}

// HandleFailure hears of the Pool only when its restart budget is spent.
func (h *host) HandleFailure(_ *actor.ActorSystem, parent actor.Supervisor, child *actor.PID, _ *actor.RestartStatistics, reason, _ any) {
	fmt.Println("escalated:", reason)
	parent.StopChildren(child)
}

func ExamplePoolProps() {
	props, err := actors.PoolProps(actors.Config{Launch: flaky.Launch(), Restart: supervisor.Policy{Budget: 1}})
	if err != nil {
		log.Fatal(err)
	}
	h := &host{props: props, prompts: []string{"crash", "hello", "crash"}, done: make(chan struct{})}
	newSystem(slog.DiscardHandler).Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return h }))
	<-h.done
	// Output:
	// you said hello
	// escalated: runtime exited with code 3
}

func newSystem(logs slog.Handler) *actor.ActorSystem {
	return actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(logs) }),
		actor.WithDeadLetterThrottleInterval(time.Millisecond))
}

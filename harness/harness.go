package harness

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime/debug"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/messages"
)

// A Harness runs prompts on a supervised pool of runtimes. It is safe for concurrent use.
type Harness struct {
	runner
	tree      *tree
	backlog   int
	telemetry *telemetry
}

var (
	_ Runner  = (*Harness)(nil)
	_ Backend = (*Harness)(nil)
)

// New checks cfg, and names the field that is wrong. It starts no process.
func New(cfg Config) (*Harness, error) {
	resolved, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	props, err := actors.PoolProps(resolved)
	if err != nil {
		return nil, err
	}
	h := &Harness{tree: plant(props), backlog: resolved.Limits.BacklogBytes}
	h.runner = runner{backend: h, parallel: resolved.Runtimes * resolved.MaxRunsPerRuntime}
	if h.telemetry, err = newTelemetry(&cfg, &resolved, h.Stats); err != nil {
		h.tree.close()
		return nil, err
	}
	return h, nil
}

// Start gets every runtime ready, which runs otherwise do as they need them.
// If ctx ends first, they go on starting.
func (h *Harness) Start(ctx context.Context) error { return h.tree.start(ctx) }

// Close fails the runs in flight with [ErrClosed], walks the shutdown ladder
// and returns once every process is reaped. It may be called again.
func (h *Harness) Close() error {
	h.tree.close()
	return h.telemetry.close()
}

// Shutdown refuses new runs, waits until those that were accepted have ended or
// ctx has, and then closes. It returns ctx's error if it cut any short.
func (h *Harness) Shutdown(ctx context.Context) error {
	h.tree.send(&messages.Drain{})
	var cut error
	select {
	case <-h.tree.life.Done():
	case <-ctx.Done():
		if h.Stats().Unanswered > 0 {
			cut = ctx.Err()
		}
	}
	return cmp.Or(h.Close(), cut)
}

// Stats returns a snapshot of the runtimes and the queue. After Close it is empty.
func (h *Harness) Stats() Stats {
	stats, err := ask(context.Background(), h.tree, func(reply chan<- *Stats) any { return &messages.GetStats{Reply: reply} })
	if err != nil {
		return Stats{}
	}
	return *stats
}

// Capacity returns how many runs the pool keeps in flight: Runtimes × MaxRunsPerRuntime.
func (h *Harness) Capacity() int { return h.parallel }

// Subscribe returns the notifications of every runtime that pass filter, which
// may be nil. It outlasts restarts and recycling.
func (h *Harness) Subscribe(filter func(Notification) bool) *Subscription[Notification] {
	return subscribeNotifications(h.tree, h.backlog, "", filter)
}

// Lifecycle returns the events that the logger gets: starts, failures,
// backoffs, rungs of the ladder, recycling. A slow reader stalls nothing.
func (h *Harness) Lifecycle() *Subscription[LifecycleEvent] {
	s := &Subscription[LifecycleEvent]{feed: messages.NewFeed[LifecycleEvent](h.backlog)}
	s.attach(h.tree, func(reply chan<- *messages.Done) any { return &messages.WatchLifecycle{Feed: s.feed, Reply: reply} })
	return s
}

// CloseSession implements [Backend]. Most callers want [Session.Close].
func (h *Harness) CloseSession(ctx context.Context, id string) error {
	err := h.tree.order(ctx, func(reply chan<- *messages.Done) any { return &messages.CloseSession{SessionID: id, Reply: reply} })
	if errors.Is(err, ErrClosed) {
		return nil
	}
	return err
}

// Do implements [Backend]. Most callers want [Harness.Run].
func (h *Harness) Do(ctx context.Context, prompt Prompt, observe func(Notification) error) (*Result, error) {
	var done *messages.RunDone
	if h.telemetry == nil {
		done = h.do(ctx, prompt, observe)
	} else {
		done = h.telemetry.record(ctx, prompt, observe, h.do)
	}
	return done.Result, done.Err
}

func (h *Harness) do(ctx context.Context, prompt Prompt, observe func(Notification) error) *messages.RunDone {
	reply := make(chan *messages.RunDone, 1)
	run := &messages.Run{Prompt: prompt, Context: ctx, Reply: reply}
	// The actors watch ctx, and answer at once: only they know whether the prompt was sent.
	outcome := func() *messages.RunDone {
		done, err := await(context.Background(), h.tree, reply)
		if err != nil {
			return &messages.RunDone{Err: messages.NotSent(err)} // the Pool answers all that it has read
		}
		return done
	}
	if observe == nil {
		h.tree.send(run)
		return outcome()
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	run.Context, run.Live = ctx, messages.NewFeed[Notification](h.backlog)
	h.tree.send(run)
	err := h.relay(ctx, run.Live, observe)
	if err != nil {
		cancel()
	}
	done := outcome()
	if err != nil && !errors.Is(done.Err, err) && !errors.Is(done.Err, ErrNotSent) {
		done.Err = err // the observer missed some, whatever became of the run
	}
	return done
}

// relay hands a run's notifications to observe, and reports why if it could not hand over all.
func (h *Harness) relay(ctx context.Context, live *messages.Feed[Notification], observe func(Notification) error) error {
	for {
		n, err := live.Next(h.tree.life)
		if err != nil && h.tree.life.Err() != nil {
			live.End(io.EOF) // in case the Pool never read the run
			n, err = live.Next(context.Background())
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = observe(n)
		}
		if err != nil {
			return err
		}
	}
}

// recovered is deferred around users' code that must fail only its own run or subscription.
func recovered(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: string(debug.Stack())}
	}
}

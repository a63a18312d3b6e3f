package harness

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/troupe/troupe/messages"
)

// A Backend is what a [Runner] is built on. It matters only to code that
// carries runs to another machine, as package cluster does.
type Backend interface {
	// Call runs a prompt once, closes a conversation, or asks the store. See [messages.Call].
	Call(ctx context.Context, call messages.Call) (messages.Outcome, error)
}

// NewRunner builds a Runner on backend. Its fan-outs keep parallel runs going by default.
func NewRunner(backend Backend, parallel int) Runner {
	return &runner{backend: backend, parallel: max(1, parallel)}
}

// A LocalBackend is the [Backend] under a [Harness].
type LocalBackend struct{ h *Harness }

// BackendOf returns h's backend.
func BackendOf(h *Harness) LocalBackend { return LocalBackend{h} }

// Config returns the Harness's Config with the defaults of Workspace, Provider and Model, and absolute paths. Do not change its slices.
func (b LocalBackend) Config() Config { return b.h.config }

// WorkRoots returns the folders that a remote caller's runs may work in, or nil if any will do.
func (b LocalBackend) WorkRoots() []string { return b.h.host.WorkRoots }

// Room returns how much work the Harness can take: now, and after each change.
// When the Harness ends, so does the subscription, with the reason.
func (b LocalBackend) Room() *Subscription[messages.Room] {
	s := &Subscription[messages.Room]{feed: messages.NewFeed[messages.Room](b.h.limits.BacklogBytes)}
	s.attach(b.h.tree, func(reply chan<- *messages.Done) any { return &messages.WatchRoom{Feed: s.feed, Reply: reply} })
	return s
}

// Call implements [Backend].
func (b LocalBackend) Call(ctx context.Context, call messages.Call) (outcome messages.Outcome, err error) {
	switch request := &call.Request; {
	case request.Close:
		return outcome, b.closeSession(ctx, request.SessionID)
	case request.Store != nil:
		outcome.Store, err = b.askStore(ctx, request.Prompt, *request.Store)
		return outcome, err
	}
	done := b.h.telemetry.record(ctx, &call, b.run)
	if result := done.Result; result != nil && (result.Model == "" || !b.h.config.Launch.Hosted) {
		result.Model = b.h.config.Model
		if agent := call.Request.Agent; agent != nil {
			result.Model = cmp.Or(agent.Model, result.Model)
		}
	}
	return messages.Outcome{Result: done.Result}, done.Err
}

func (b LocalBackend) closeSession(ctx context.Context, id string) error {
	err := b.h.tree.do(ctx, func(reply chan<- *messages.Done) any { return &messages.CloseSession{SessionID: id, Reply: reply} })
	if errors.Is(err, ErrClosed) {
		return nil // closing the Harness closed every session
	}
	return err
}

func (b LocalBackend) run(ctx context.Context, call *messages.Call) *messages.RunDone {
	reply := make(chan *messages.RunDone, 1)
	run := &messages.Run{Prompt: call.Request.Prompt, Context: ctx, Handlers: call.Handlers(), Steering: call.Steering, Reply: reply}
	if call.Observe == nil {
		b.h.tree.send(run)
		return b.awaitRun(reply)
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	run.Context, run.Live = ctx, messages.NewFeed[Notification](b.h.limits.BacklogBytes)
	b.h.tree.send(run)
	err := b.observe(ctx, run.Live, call.Observe)
	if err != nil {
		cancel()
	}
	done := b.awaitRun(reply)
	if err != nil && !errors.Is(done.Err, err) && !errors.Is(done.Err, ErrNotSent) {
		done.Err = err // the observer missed notifications, so the run fails even if it completed
	}
	return done
}

// awaitRun does not watch the run's context. The actors do, and answer at once,
// because only they know whether the prompt was sent.
func (b LocalBackend) awaitRun(reply <-chan *messages.RunDone) *messages.RunDone {
	done, err := await(context.Background(), b.h.tree, reply)
	if err != nil {
		// The Pool answers every run that it reads, so it never read this one.
		return &messages.RunDone{Err: messages.NotSent(err)}
	}
	return done
}

// observe hands a run's notifications to observer. It returns an error unless all were handed over.
func (b LocalBackend) observe(ctx context.Context, live *messages.Feed[Notification], observer func(Notification) error) error {
	defer context.AfterFunc(b.h.tree.life, func() { live.End(io.EOF) })() // in case the Pool never reads the run
	for {
		n, err := live.Next(context.Background())
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err = cmp.Or(err, ctx.Err()); err == nil {
			err = observer(n)
		}
		if err != nil {
			return err
		}
	}
}

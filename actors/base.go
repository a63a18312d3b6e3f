package actors

import (
	"context"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
)

// private keeps a message out of proto.actor's dead-letter log, which prints payloads.
type private struct{}

func (private) IgnoreDeadLetterLogging() {}

// An incarnation is one life of an actor, between two restarts.
type incarnation uint64

var lastIncarnation atomic.Uint64

// An address reaches one incarnation of an actor, from any goroutine. A PID is
// not enough: proto.actor keeps the mailbox across a restart, so the new
// incarnation would get the old one's timers and frames.
type address struct {
	root *actor.RootContext
	pid  *actor.PID
	to   incarnation
}

type envelope struct {
	private
	to      incarnation
	message any
}

func (a address) post(message any) { a.root.Send(a.pid, &envelope{to: a.to, message: message}) }

// postWhenDone posts message when ctx ends, unless stop is called first.
func (a address) postWhenDone(ctx context.Context, message any) (stop func() bool) {
	return context.AfterFunc(ctx, func() { a.post(message) })
}

// An actorBase is the part that every actor has: its address and its timers.
type actorBase struct {
	ctx  actor.Context
	self address

	timers    map[any]timer // by the message that each will deliver
	lastTimer uint64
	// panicked is why the last Receive panicked, or nil.
	panicked error
}

type timer struct {
	serial    uint64
	countdown *countdown
}

type timerFired struct {
	serial  uint64
	message any
}

// unwrap returns the message that Receive should handle. It returns nil for one
// that is void: meant for an earlier incarnation, or from a timer that was stopped.
func (b *actorBase) unwrap(ctx actor.Context) any {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		b.ctx, b.self = ctx, address{ctx.ActorSystem().Root, ctx.Self(), incarnation(lastIncarnation.Add(1))}
	case *actor.Restarting, *actor.Stopped:
		for message := range b.timers {
			b.stopTimer(message)
		}
	case *envelope:
		if m.to != b.self.to {
			return nil
		}
		fired, ok := m.message.(timerFired)
		if !ok {
			return m.message
		}
		if b.timers[fired.message].serial != fired.serial {
			return nil
		}
		delete(b.timers, fired.message)
		return fired.message
	}
	return ctx.Message()
}

// isEnd reports whether message is the last that an incarnation must act on.
func isEnd(message any) bool {
	switch message.(type) {
	case *actor.Restarting, *actor.Stopping:
		return true
	}
	return false
}

// startTimer delivers message after d. It replaces a timer with an equal message.
func (b *actorBase) startTimer(message any, d time.Duration) {
	b.stopTimer(message)
	if b.timers == nil {
		b.timers = map[any]timer{}
	}
	b.lastTimer++
	self, fired := b.self, timerFired{b.lastTimer, message}
	b.timers[message] = timer{fired.serial, startCountdown(d, func() { self.post(fired) })}
}

// stopTimer keeps message from being delivered, even if its timer has already fired.
func (b *actorBase) stopTimer(message any) {
	if t, ok := b.timers[message]; ok {
		t.countdown.stop()
		delete(b.timers, message)
	}
}

func (b *actorBase) hasTimer(message any) bool {
	_, ok := b.timers[message]
	return ok
}

// A failure is a deliberate panic. It is how a Receive hands a cause to its supervisor.
type failure struct{ cause error }

// guard is deferred by each Receive. It passes a failure on as a plain error,
// and gives any other panic the stack that proto.actor would lose.
func (b *actorBase) guard() {
	switch value := recover().(type) {
	case nil:
	case failure:
		panic(value.cause)
	default:
		b.panicked = &messages.PanicError{Value: value, Stack: string(debug.Stack())}
		panic(b.panicked)
	}
}

// A caller is where a reply to the host goes: to a channel, or else to the actor that sent the request.
type caller[T any] struct {
	channel chan<- *T
	root    *actor.RootContext
	sender  *actor.PID
}

func callerOf[T any](ctx actor.Context, channel chan<- *T) caller[T] {
	return caller[T]{channel, ctx.ActorSystem().Root, ctx.Sender()}
}

func (c caller[T]) reply(message *T) {
	if c.channel == nil && c.sender != nil {
		c.root.Send(c.sender, message)
		return
	}
	select {
	case c.channel <- message:
	default: // a channel without room must not block the actor
	}
}

func replyDone(to caller[messages.Done], err error) { to.reply(&messages.Done{Err: err}) }

// orBackground returns a context for the messages whose Context is optional.
func orBackground(ctx context.Context) context.Context {
	if ctx == nil {
		return context.Background()
	}
	return ctx
}

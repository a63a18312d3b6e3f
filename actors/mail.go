package actors

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
)

// private keeps a message out of proto.actor's dead-letter log, which prints payloads.
type private struct{}

func (private) IgnoreDeadLetterLogging() {}

// An address reaches one incarnation of an actor, from any goroutine. A mailbox
// survives a restart, so a PID alone would hand the new incarnation the old
// one's timers and frames.
type address struct {
	root        *actor.RootContext
	pid         *actor.PID
	incarnation actor.Actor
	via         *address // if set, the actor that does the sending
}

type envelope struct {
	private
	to      actor.Actor
	message any
}

func addressOf(ctx actor.Context) address {
	return address{root: ctx.ActorSystem().Root, pid: ctx.Self(), incarnation: ctx.Actor()}
}

func (a address) post(message any) {
	root, pid, e := a.root, a.pid, &envelope{to: a.incarnation, message: message}
	if a.via == nil {
		root.Send(pid, e)
	} else {
		a.via.post(continuation(func() { root.Send(pid, e) }))
	}
}

// open returns the current message, or nil if it was meant for an earlier incarnation.
func open(ctx actor.Context) any {
	e, ok := ctx.Message().(*envelope)
	switch {
	case !ok:
		return ctx.Message()
	case e.to == ctx.Actor():
		return e.message
	}
	return nil
}

// A continuation is the rest of a step that had to wait.
type continuation func()

// whenDone posts message when ctx ends, unless stop comes first.
func (a address) whenDone(ctx context.Context, message any) (stop func() bool) {
	if ctx == nil {
		return func() bool { return false }
	}
	return context.AfterFunc(ctx, func() { a.post(message) })
}

// An alarm is a timer whose message is void once the alarm is stopped or set
// again, even if it is in the mailbox by then. Its zero value is stopped.
type alarm struct {
	timer  *time.Timer
	serial int
}

type ring struct {
	alarm  *alarm
	serial int
	then   func()
}

// set calls then inside the actor, after d.
func (a *alarm) set(to address, d time.Duration, then func()) {
	a.stop()
	r := ring{a, a.serial, then}
	a.timer = time.AfterFunc(d, func() { to.post(r) })
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
		a.serial++
	}
}

func (a *alarm) isSet() bool { return a.timer != nil }

func (r ring) answer() {
	if r.alarm.serial == r.serial {
		r.alarm.stop()
		r.then()
	}
}

// A caller is where a reply goes: to a channel, or else to the sending actor.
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
	default: // a channel without room must not stall the actor
	}
}

func done(c caller[messages.Done], err error) { c.reply(&messages.Done{Err: err}) }

// inline runs an actor on its sender's goroutine when it is idle. That spares
// each frame a goroutine's wake-up, and keeps these mailboxes empty.
var inline = actor.WithDispatcher(actor.NewSynchronizedDispatcher(300))

// A failure is a deliberate panic: how a Receive hands its cause to the supervisor.
type failure struct{ cause error }

// guard is deferred by each Receive. It passes failures on as plain errors, and
// gives other panics the stack that proto.actor would lose.
func guard() {
	switch value := recover().(type) {
	case nil:
	case failure:
		panic(value.cause)
	default:
		panic(&messages.PanicError{Value: value, Stack: string(debug.Stack())})
	}
}

func contextErr(ctx context.Context) error {
	if ctx == nil {
		return nil
	}
	return ctx.Err()
}

package actors

import (
	"errors"
	"runtime"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/wire"
)

// A ladder is the state of a process on its way out. It is at the bottom once
// the process has exited, its last frame is routed and the Writer is quiet.
type ladder struct {
	steps []supervisor.Step // still to take
	rung  supervisor.Rung   // the last one taken
	grace alarm

	exit           *proc.Exit
	drained, quiet bool
	err            error // what the work in flight failed with
}

// close ends the work in flight at once, and the process by the ladder.
func (r *runtimeActor) close() {
	if r.closing {
		return
	}
	r.closing = true
	r.failWork(messages.ErrClosed)
	switch r.state {
	case idle:
		r.state = reaped
	case spawning: // attach starts the ladder
	default:
		r.stop(nil)
	}
}

// stop starts the ladder. A nil cause means that the process seems to be ending by itself.
func (r *runtimeActor) stop(cause error) {
	if r.state >= reaped {
		return
	}
	if r.cause == nil && cause != nil {
		r.cause = cause
		if r.state != ready && !errors.As(cause, new(*messages.LimitError)) {
			r.ladder.err = cause // a failed handshake says more than the exit that we then bring about
		}
	}
	if r.state == stopping {
		return
	}
	r.state = stopping
	r.probe.alarm.stop()
	r.tellPool(messages.StateStopping)
	r.returnUnsent()

	r.ladder.steps = supervisor.Ladder(runtime.GOOS, r.cfg.ShutdownTimeout, r.cfg.EOFGrace, r.cfg.TermGrace)
	switch {
	case r.ladder.exit != nil:
	case cause == nil && !r.closing:
		// A closed pipe is usually the first sign of a crash. Asking it to shut down would get the credit.
		r.ladder.grace.set(r.self, r.cfg.ShutdownTimeout/4, r.descend)
	default:
		r.descend()
	}
}

// descend takes the next rung.
func (r *runtimeActor) descend() {
	l := &r.ladder
	if len(l.steps) == 0 {
		r.cfg.Logger.Error("runtime outlived SIGKILL", zap.Int("pid", r.pid()))
		l.drained, l.quiet = true, true
		r.exited(exited{proc.Exit{Code: -1}})
		return
	}
	step := l.steps[0]
	l.steps, l.rung = l.steps[1:], step.Rung
	l.grace.set(r.self, step.Grace, r.descend)
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleRung, Rung: string(step.Rung)})

	switch step.Rung {
	case supervisor.Shutdown:
		r.call(wire.MethodShutdown, nil, step.Grace, func(_ []byte, err error) {
			if _, refused := errors.AsType[*messages.RPCError](err); refused && l.rung == supervisor.Shutdown && l.exit == nil {
				r.descend()
			}
		})
	case supervisor.EOF:
		stdin := r.process.Stdin()
		go func() { _ = stdin.Close() }() // on Windows this waits for a blocked write
	case supervisor.Term:
		r.process.Terminate()
	case supervisor.Kill:
		r.process.Kill()
	}
}

func (r *runtimeActor) exited(m exited) {
	if r.ladder.exit != nil || r.state >= reaped {
		return
	}
	r.ladder.exit = &m.Exit
	r.stop(nil)
	r.ladder.grace.stop()
	r.ctx.Send(r.writer, quiesce{})
}

// advance runs after every message: the one place that decides that the way out is complete.
func (r *runtimeActor) advance() {
	if l := &r.ladder; r.state == stopping && l.exit != nil && l.drained && l.quiet {
		r.logSkipped()
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleExit, Rung: string(l.rung)})
		if l.err == nil {
			l.err = &messages.TransportClosedError{ExitCode: l.exit.Code, Signal: l.exit.Signal, Stderr: r.process.Stderr(), Cause: r.cause}
		}
		r.conclude(l.err)
	}
	if r.state != reaped || len(r.tasks) > 0 || r.errands > 0 {
		return
	}
	if r.state = leaving; r.closing {
		r.ctx.Stop(r.self.pid)
		return
	}
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleFailure, Err: r.cause})
	panic(failure{r.cause})
}

// conclude fails what is left, now that there is no process.
func (r *runtimeActor) conclude(err error) {
	r.state, r.cause = reaped, err
	r.returnUnsent()
	r.failWork(r.endError())
}

// endError is what work gets that the Runtime can no longer do.
func (r *runtimeActor) endError() error {
	switch {
	case r.closing:
		return messages.ErrClosed
	case r.cause != nil:
		return r.cause
	}
	return &messages.TransportClosedError{ExitCode: -1, Stderr: r.process.Stderr()}
}

// failWork fails everything that waits on the process. Runs report their partial results later.
func (r *runtimeActor) failWork(err error) {
	r.wake(err)
	r.failCalls(err)
	r.endAsks(func(*ask) bool { return true })
	for t := range r.tasks {
		if t.actor != nil {
			r.ctx.Send(t.actor, abort{err: err})
		}
	}
	if r.pool == nil { // a Pool's subscriptions outlive its runtimes
		for _, s := range r.subscriptions {
			s.Feed.End(err)
		}
	}
}

// dropWork is failWork when there is no later.
func (r *runtimeActor) dropWork(err error) {
	r.failWork(err)
	for t := range r.tasks {
		r.answer(t, nil, err)
		r.release(t)
	}
}

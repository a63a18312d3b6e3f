package actors

import (
	"cmp"
	"errors"
	"maps"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// This file is how a Runtime ends: by the ladder, or at once when its actor is stopped.

func (r *runtimeActor) isClosing() bool { return errors.Is(r.err, messages.ErrClosed) }

// close fails the work at once, and ends the process by the ladder.
func (r *runtimeActor) close() {
	if r.isClosing() {
		return
	}
	r.err = messages.ErrClosed
	switch r.state {
	case stateIdle:
		r.state = stateReaped
	case stateHandshaking, stateReady, stateStopping:
		r.router.failWork(r.err)
		r.stop(nil)
	default: // while it is launching, attach starts the ladder
	}
}

// stop starts the ladder. A nil cause means that the Runtime is closing, or the process seems to be exiting.
func (r *runtimeActor) stop(cause error) {
	if r.state >= stateReaped {
		return
	}
	r.cause = cmp.Or(r.cause, cause)
	if r.state == stateStopping {
		return
	}
	r.state = stateStopping
	r.link.rpc.hold()
	if r.running&partHandshake == 0 {
		r.owner.post(runtimeStopping{r.id})
	}
	switch {
	case r.process == nil:
		r.endLife()
	case cause == nil && !r.isClosing():
		r.stepLadder(supervisor.PipeClosed)
	default:
		r.stepLadder(supervisor.StopWanted)
	}
}

// stepLadder gives the ladder an event, and carries out its step.
func (r *runtimeActor) stepLadder(event supervisor.Event) {
	step := r.ladder.Next(event)
	if step.Stuck {
		r.cfg.Logger.Error("runtime outlived SIGKILL", zap.Int("pid", r.link.pid))
		r.running, r.exit = r.running&partHandshake, proc.Exit{Code: -1}
	}
	if step.Grace > 0 {
		r.startTimer(graceOver{}, step.Grace)
	}
	if step.Rung != "" {
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleRung, Rung: string(step.Rung)})
	}
	switch self, p := r.self, r.process; step.Rung {
	case supervisor.Shutdown:
		r.link.rpc.shutdown(r.life, step.Grace, func(_ []byte, err error) {
			if driver.IsRefusal(err) {
				self.post(shutdownRefused{})
			}
		})
	case supervisor.EOF:
		go func() { _ = p.Stdin().Close() }() // on Windows this waits for a blocked write
	case supervisor.Term:
		p.Terminate()
	case supervisor.Kill:
		p.Kill()
	}
}

func (r *runtimeActor) exited(exit proc.Exit) {
	r.running, r.exit = r.running&^partProcess, exit
	if r.process == nil {
		return
	}
	r.stepLadder(supervisor.Exited)
	r.stop(nil)
	r.ctx.Send(r.writer, stopWriting{})
}

// advance runs after every message. It is the one place where a Runtime decides that it has ended.
func (r *runtimeActor) advance() {
	if r.state == stateStopping && r.running&^partHandshake == 0 {
		r.state = stateReaped
		r.err = cmp.Or[error](r.err, &messages.TransportClosedError{ExitCode: r.exit.Code, Signal: r.exit.Signal, Stderr: r.link.rpc.stderr(), Cause: r.cause})
		r.announce(messages.LifecycleEvent{Kind: messages.LifecycleExit, Rung: string(r.ladder.Rung())})
		r.router.logSkipped()
		r.router.failWork(r.err)
	}
	if r.state != stateReaped || r.running != 0 || len(r.router.runs) > 0 {
		return
	}
	r.state = stateDone
	if r.isClosing() {
		r.ctx.Stop(r.self.pid)
		return
	}
	r.announce(messages.LifecycleEvent{Kind: messages.LifecycleFailure, Err: r.err})
	panic(failure{r.err})
}

// cleanUp is the last step of every incarnation. After the ladder there is little
// left to do. After a panic, or a Stop without closeRuntime, it kills the process.
func (r *runtimeActor) cleanUp(stopped bool) {
	r.state = stateDone
	if r.processDone != nil {
		// This blocks, so that whoever sees the actor stop can rely on the process being gone.
		r.endLife()
		<-r.processDone
	}
	r.router.failWork(cmp.Or(r.panicked, r.err, messages.ErrClosed))
	r.owner.post(runtimeGone{id: r.id, stopped: stopped, unreleased: maps.Clone(r.router.runs)})
}

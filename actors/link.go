package actors

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A link is how Sessions reach their process. It is safe for concurrent use.
//
// Its methods are the steps of a session that wait, for the process or for the
// disk. A Session calls each on a goroutine, and gets the result as one message.
type link struct {
	cfg      *settings
	pid      int
	rpc      *rpc
	dialect  *dialect
	handlers *handlers
	tools    *toolService
	logs     *logService
	holder   *claim.Holder // as in processStarted
}

// The results of the steps.
type (
	sessionOpened struct {
		state   sessionState // how far it came: sessionNew, sessionUnopened or sessionIdle
		history history
		err     error
	}
	sessionFlushed struct{ err error }
	// turnStopped follows the cancelling or closing of a run's session.
	turnStopped struct{}
)

// services returns the work that the bundled runtime leaves to its host, by method.
func (l *link) services() map[string]service {
	return map[string]service{
		wire.MethodModel: l.cfg.model.call,
		wire.MethodTools: l.tools.list, wire.MethodTool: l.tools.call,
		wire.MethodLog: l.logs.read, wire.MethodAppend: l.logs.append,
	}
}

func (l *link) call(ctx context.Context, method string, params wire.SessionParams) error {
	_, err := l.rpc.call(ctx, method, params, l.cfg.RequestTimeout)
	return err
}

// open prepares a session for run's prompt. If resume is set, it first claims
// the conversation and opens it with its history.
func (l *link) open(ctx context.Context, run startRun, resume bool) sessionOpened {
	result := sessionOpened{state: sessionNew, history: run.history}
	if result.err = l.cfg.checkAgent(&run.request.Prompt); result.err != nil {
		return result
	}
	if resume {
		if result.err = l.claim(run.session); result.err != nil {
			return result
		}
		result.state = sessionUnopened
		if _, result.history, result.err = l.resume(ctx, run); result.err != nil {
			return result
		}
	}
	result.state = sessionIdle
	if run.request.Dir != "" {
		result.err = l.setDir(ctx, run, run.request.Dir)
	}
	return result
}

// claim keeps every other runtime from writing the session's log.
func (l *link) claim(session string) error {
	if l.holder == nil {
		return nil
	}
	switch err := l.holder.Claim(session); {
	case errors.Is(err, claim.ErrHeld):
		return fmt.Errorf("%s: %w", session, messages.ErrSessionLocked)
	case err != nil:
		return fmt.Errorf("cannot claim %s: %w: %w", session, err, messages.ErrTryAgain)
	}
	return nil
}

// resume opens a conversation with its history, if it has any, and returns
// what is then known of that. One that had a history never starts again from nothing.
func (l *link) resume(ctx context.Context, run startRun) (response []byte, _ history, err error) {
	outcome := resumeUnsupported
	if !l.dialect.cannotResume() {
		response, err = l.rpc.call(ctx, wire.MethodResume, wire.SessionParams{SessionID: run.session}, l.cfg.RequestTimeout)
		outcome = l.dialect.readResume(err)
	}
	switch outcome {
	case resumed:
		return response, historyAnswered, nil
	case resumeUnsupported:
		if run.history != historyNone || run.request.MustResume {
			return nil, run.history, fmt.Errorf("%w: no process holds %s, and this runtime cannot resume it", messages.ErrSessionLost, run.session)
		}
	case resumeNoLog:
		if run.history == historyAnswered || run.request.MustResume {
			return nil, run.history, fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, run.session)
		}
	case resumeImpossible:
		return nil, run.history, fmt.Errorf("%w: cannot resume %s: %w", messages.ErrSessionLost, run.session, err)
	case resumeFailed:
		return nil, run.history, fmt.Errorf("cannot resume %s: %w: %w", run.session, err, messages.ErrTryAgain)
	case resumeUnanswered:
		return nil, run.history, err
	}
	return nil, run.history, nil // it starts from nothing, and loses nothing by that
}

func (l *link) setDir(ctx context.Context, run startRun, dir string) error {
	if _, err := l.cfg.workingDir(dir); err != nil {
		return fmt.Errorf("%w: working directory: %w", messages.ErrInvalid, err)
	}
	if err := orBackground(run.request.Context).Err(); err != nil {
		return err // a run that was cancelled must not move the conversation
	}
	err := l.call(ctx, wire.MethodSetDir, wire.SessionParams{SessionID: run.session, Path: dir})
	if isUnknownMethod(err) {
		return unsupported("a working directory per session")
	}
	return err
}

// flush waits until the session's log is stored, and then frees the conversation for other replicas.
func (l *link) flush(ctx context.Context, run startRun) sessionFlushed {
	err := l.call(ctx, wire.MethodFlush, wire.SessionParams{SessionID: run.session})
	if err = cmp.Or(l.logs.unlock(run), err); err != nil {
		return sessionFlushed{fmt.Errorf("the turn may not be stored: %w", err)}
	}
	return sessionFlushed{}
}

// cancel stops a session's work. Its run already has its answer, so a failure is only logged.
func (l *link) cancel(ctx context.Context, session string) {
	l.tools.stop(session)
	l.warn(wire.MethodCancel, l.call(ctx, wire.MethodCancel, wire.SessionParams{SessionID: session}))
}

// closeInProcess closes a session's workspace, and the session in the process. It logs a failure too.
func (l *link) closeInProcess(ctx context.Context, session string) error {
	l.tools.close(session)
	err := l.call(ctx, wire.MethodClose, wire.SessionParams{SessionID: session})
	l.warn(wire.MethodClose, err)
	return err
}

// close closes a conversation, if the process can, and then gives up its claim.
func (l *link) close(ctx context.Context, session string, wasOpen bool) sessionClosed {
	if l.dialect.canClose {
		if err := l.closeInProcess(ctx, session); err != nil {
			return sessionClosed{session: session, stillOpen: true, err: err}
		}
	}
	l.logs.forget(session)
	if l.holder != nil {
		l.warn("releasing a claim", l.holder.Release(session))
	}
	return sessionClosed{session: session, stored: l.dialect.canClose && wasOpen}
}

// warn logs a failure that no caller will hear of, unless the process is ending anyway.
func (l *link) warn(action string, err error) {
	if err != nil && l.rpc.isOpen() {
		l.cfg.Logger.Warn("session upkeep failed", zap.Int("pid", l.pid), zap.String("action", action), causeField(err))
	}
}

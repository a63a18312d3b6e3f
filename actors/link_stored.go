package actors

import (
	"cmp"
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// openStored is open for a conversation whose log the host keeps. It locks the conversation for
// the run, and has the process load it, unless the copy that it has is still the same.
// leftWorking means that the last run may have left subagents working.
func (l *link) openStored(ctx context.Context, run startRun, from sessionState, leftWorking bool) sessionOpened {
	result := sessionOpened{state: sessionUnopened, history: run.history}
	if from == sessionIdle || from == sessionCancelled {
		result.state = sessionIdle
	}
	if result.err = l.cfg.checkAgent(&run.request.Prompt); result.err != nil {
		return result
	}
	log, info, current, err := l.lock(ctx, run)
	if err != nil {
		result.err = err
		return result
	}
	dir := cmp.Or(run.request.Dir, info.Workspace, l.cfg.Workspace)
	if result.err = l.checkStored(run, info, dir); result.err != nil {
		return result
	}

	if !current || result.state != sessionIdle {
		result.state = sessionUnopened
		if from != sessionNew {
			if result.err = l.closeInProcess(ctx, run.session); result.err != nil {
				return result
			}
		}
		log.dropCopy()
		if info.Exists() {
			run.history = historyAnswered
			var response []byte
			if response, result.history, err = l.resume(ctx, run); err != nil {
				result.err = cmp.Or(log.err(), err)
				return result
			}
			var resumed struct {
				HadAgent bool `json:"hadAgent"`
			}
			_ = wire.Decode(response, &resumed) // the process refuses the prompt too
			log.hadAgent.Store(resumed.HadAgent)
		}
		result.state = sessionIdle
	}

	if run.request.Agent != nil {
		log.hadAgent.Store(true)
	} else if log.hadAgent.Load() {
		result.err = fmt.Errorf("%w: %s has run with an Agent, so each of its turns needs WithAgent", messages.ErrInvalid, run.session)
		return result
	}
	if leftWorking && run.request.Agent != nil { // or they would go on with this agent's tools and key
		if result.err = l.call(ctx, wire.MethodCancel, wire.SessionParams{SessionID: run.session}); result.err != nil {
			return result
		}
	}
	if dir != cmp.Or(info.Workspace, l.cfg.Workspace) {
		l.tools.close(run.session)
		log.markMoved()
		result.err = l.setDir(ctx, run, dir)
	}
	return result
}

// lock waits for the conversation until the run is cancelled, or the process ends.
func (l *link) lock(ctx context.Context, run startRun) (log *storedLog, info store.Info, current bool, err error) {
	waiting, cancel := contexts.Until(orBackground(run.request.Context), ctx, l.logs.ctx, l.handlers.ctx)
	defer cancel()
	if log = l.logs.open(run.session); log != nil {
		if info, current, err = log.lock(waiting, run.id); err == nil || l.logs.ctx.Err() == nil && l.handlers.ctx.Err() == nil {
			return log, info, current, err
		}
	}
	select {
	case <-l.handlers.ctx.Done(): // it has the reason why the process ended
		return nil, info, false, unsentError{context.Cause(l.handlers.ctx)}
	case <-ctx.Done():
		return nil, info, false, ctx.Err()
	}
}

// checkStored refuses a run whose conversation has lost its history, or its working directory.
func (l *link) checkStored(run startRun, info store.Info, dir string) error {
	deleted := info.Revision != "" // on purpose, if it does not exist
	if !info.Exists() && (run.request.MustResume || run.history == historyAnswered && !deleted) {
		return fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, run.session)
	}
	if agent := run.request.Agent; agent != nil && !agent.UsesWorkspace() && run.request.Dir == "" {
		return nil
	}
	if _, err := l.cfg.workingDir(dir); err != nil {
		return fmt.Errorf("%w: the working directory of %s (WithWorkingDir or --workspace moves it): %w", messages.ErrInvalid, run.session, err)
	}
	return nil
}

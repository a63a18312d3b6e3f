package actors

import (
	"cmp"
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/disk"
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
	oldDir := cmp.Or(info.Workspace, l.cfg.Workspace)
	dir := cmp.Or(run.request.Dir, oldDir)
	if result.err = err; err == nil {
		result.err = l.checkStored(run, info, dir)
	}
	if result.err == nil && (!current || result.state != sessionIdle) {
		result = l.load(ctx, run, log, info, from)
	}
	if result.err == nil {
		result.err = l.changeAgent(ctx, run, log, leftWorking)
	}
	if result.err == nil && dir != oldDir {
		l.tools.close(run.session)
		result.err = l.setDir(ctx, run, dir)
		log.markMoved() // afterwards, since the process may flush before it moves
	}
	return result
}

// load replaces the process's copy of a conversation, if it has one, with what is stored.
func (l *link) load(ctx context.Context, run startRun, log *storedLog, info store.Info, from sessionState) sessionOpened {
	if from != sessionNew {
		if err := l.closeInProcess(ctx, run.session); err != nil {
			return sessionOpened{state: sessionUnopened, history: run.history, err: err}
		}
	}
	log.dropCopy()
	if !info.Exists() {
		return sessionOpened{state: sessionIdle, history: run.history}
	}
	run.history = historyAnswered
	response, history, err := l.resume(ctx, run)
	if err != nil {
		return sessionOpened{state: sessionUnopened, history: history, err: cmp.Or(log.err(), err)}
	}
	var resumed struct {
		HadAgent bool `json:"hadAgent"`
	}
	_ = wire.Decode(response, &resumed) // the process refuses the prompt too
	log.hadAgent.Store(resumed.HadAgent)
	return sessionOpened{state: sessionIdle, history: history}
}

// changeAgent readies a conversation for the run's Agent, and refuses a run that should have one.
func (l *link) changeAgent(ctx context.Context, run startRun, log *storedLog, leftWorking bool) error {
	if run.request.Agent == nil {
		if log.hadAgent.Load() {
			return fmt.Errorf("%w: %s has run with an Agent, so each of its turns needs WithAgent, or a flag such as --tools", messages.ErrInvalid, run.session)
		}
		return nil
	}
	log.hadAgent.Store(true)
	if !leftWorking {
		return nil
	}
	// The subagents would go on with this agent's tools and key.
	return l.call(ctx, wire.MethodCancel, wire.SessionParams{SessionID: run.session})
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

// checkStored refuses a run whose conversation has lost its history, or whose working directory is gone or not allowed.
func (l *link) checkStored(run startRun, info store.Info, dir string) error {
	deleted := info.Revision != "" // on purpose, if it does not exist
	if !info.Exists() && (run.request.MustResume || run.history == historyAnswered && !deleted) {
		return fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, run.session)
	}
	if agent := run.request.Agent; agent != nil && !agent.UsesWorkspace() && run.request.Dir == "" {
		return nil
	}
	_, err := l.cfg.workingDir(dir)
	if roots := l.cfg.workRoots; run.request.Remote && roots != nil && !disk.WithinAny(disk.Resolve(dir), roots) {
		err = fmt.Errorf("%s leads outside the node's workspace and its Sandbox.WritePaths (--allow-write)", dir)
	}
	if err == nil {
		return nil
	}
	inCommand := "--workspace"
	if run.request.Remote { // the command refuses that flag on a cluster
		inCommand = "a batch job's workspace"
	}
	return fmt.Errorf("%w: the working directory of %s (WithWorkingDir or %s moves it): %w", messages.ErrInvalid, run.session, inCommand, err)
}

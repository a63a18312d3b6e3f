package hosted

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/stock"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A session is a [driver.Session] whose log the host keeps.
type session struct {
	stock.Session
	runtime *Runtime
	// agent is the latest prompt's. It also binds the subagents that its run leaves working.
	agent atomic.Pointer[agent]
	kept  keptMessages
}

func (s *session) Open(ctx context.Context, run *driver.Run) (driver.Turn, error) {
	for _, block := range run.Content {
		if block.Type() != "text" {
			return nil, driver.Unsupported(fmt.Sprintf("a block of type %q", block.Type()))
		}
	}
	err := s.runtime.Host.CheckAgent(&run.Prompt, sandbox.Check)
	switch {
	case err != nil:
	case !messages.IsOneShot(s.ID):
		err = s.openStored(ctx, run)
	case run.Dir != "":
		err = s.SetDir(ctx, run, run.Dir)
	}
	if err != nil {
		s.runtime.logs.unlockSoon(s.ID, run)
		return nil, err
	}
	return s.newTurn(run), nil
}

// openStored locks the conversation for the run, and has the process load it, unless the copy that it has is still the same.
func (s *session) openStored(ctx context.Context, run *driver.Run) error {
	h := s.runtime.Host
	log, info, current, err := s.lock(ctx, run)
	if err != nil {
		return err
	}
	deleted := info.Revision != "" // on purpose, if it does not exist
	if !info.Exists() && (run.MustResume || run.History == driver.HistoryAnswered && !deleted) {
		return fmt.Errorf("%w: %s has no log", messages.ErrSessionLost, s.ID)
	}
	oldDir := cmp.Or(info.Workspace, h.Workspace)
	dir := cmp.Or(run.Dir, oldDir)
	if err := h.CheckDir(&run.Prompt, s.ID, dir); err != nil {
		return err
	}
	if !current || !s.IsOpen() {
		if err := s.load(ctx, run, log, info); err != nil {
			return err
		}
	}
	s.State = stock.Open
	if err := s.changeAgent(ctx, run, log); err != nil || dir == oldDir {
		return err
	}
	s.runtime.tools.close(s.ID)
	defer log.markMoved() // afterwards, since the process may flush before it moves
	return s.SetDir(ctx, run, dir)
}

// load replaces the process's copy of a conversation, if it has one, with what is stored.
func (s *session) load(ctx context.Context, run *driver.Run, log *storedLog, info store.Info) error {
	if s.State != stock.Unclaimed {
		if err := s.closeInProcess(ctx); err != nil {
			return err
		}
	}
	s.State = stock.Unopened
	log.dropCopy()
	if !info.Exists() {
		return nil
	}
	run.History = driver.HistoryAnswered
	response, err := s.Resume(ctx, run)
	if err != nil {
		return cmp.Or(log.err(), err)
	}
	var resumed struct {
		HadAgent bool `json:"hadAgent"`
	}
	_ = wire.Decode(response, &resumed) // the process refuses the prompt too
	log.hadAgent.Store(resumed.HadAgent)
	return nil
}

// changeAgent readies a conversation for the run's Agent, and refuses a run that should have one.
func (s *session) changeAgent(ctx context.Context, run *driver.Run, log *storedLog) error {
	if run.Agent == nil {
		if log.hadAgent.Load() {
			return host.NeedsAgent(s.ID)
		}
		return nil
	}
	log.hadAgent.Store(true)
	if last := s.agent.Load(); last == nil || !last.firstIdle {
		return nil
	}
	// The subagents that the last run left would go on with this agent's tools and key.
	return s.Call(ctx, wire.MethodCancel)
}

// lock waits for the conversation until the run is cancelled, or the process ends.
func (s *session) lock(ctx context.Context, run *driver.Run) (log *storedLog, info store.Info, current bool, err error) {
	logs, served := s.runtime.logs, s.runtime.Conn.Context()
	waiting, cancel := contexts.Until(run.Context, ctx, logs.ctx, served)
	defer cancel()
	if log = logs.open(s.ID); log != nil {
		if info, current, err = log.lock(waiting, run); err == nil || logs.ctx.Err() == nil && served.Err() == nil {
			return log, info, current, err
		}
	}
	select {
	case <-served.Done():
		return nil, info, false, driver.Unsent(context.Cause(served))
	case <-ctx.Done():
		return nil, info, false, ctx.Err()
	}
}

func (s *session) closeInProcess(ctx context.Context) error {
	s.runtime.tools.close(s.ID)
	return s.Session.Close(ctx)
}

func (s *session) Close(ctx context.Context) error {
	if last := s.agent.Load(); last != nil {
		last.flushDeltas()
	}
	err := s.closeInProcess(ctx)
	if err == nil || messages.IsOneShot(s.ID) {
		s.runtime.logs.forget(s.ID)
		s.runtime.sessions.CompareAndDelete(s.ID, s)
	}
	return err
}

func (s *session) Abort() {
	s.runtime.tools.close(s.ID)
	s.Session.Abort()
}

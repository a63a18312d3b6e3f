package actors

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A logService keeps the logs of one process's conversations in the store. It is safe for concurrent use.
type logService struct {
	store store.Store
	// ctx ends when the process has exited. A cancelled run's context will not do, since its end is still to be stored.
	ctx context.Context
	end context.CancelFunc

	mu        sync.Mutex
	logs      map[string]*storedLog // by root session; nil once the process has exited
	unlocking sync.WaitGroup
}

var errNoLog = errors.New("the session is not open")

func newLogService(s store.Store) *logService {
	ctx, end := context.WithCancel(context.Background())
	return &logService{store: s, ctx: ctx, end: end, logs: map[string]*storedLog{}}
}

// open returns a conversation's log, or nil if it can have none.
func (s *logService) open(session string) *storedLog {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.logs[session] == nil && s.logs != nil && s.store != nil && session != "" {
		s.logs[session] = newStoredLog(s.store, session)
	}
	return s.logs[session]
}

// read is the service for [wire.MethodLog].
func (s *logService) read(_ context.Context, scope scope, in *incoming) (any, error) {
	log := s.open(scope.session)
	if log == nil {
		return nil, errNoLog
	}
	ctx, cancel := contexts.Until(in.ctx, s.ctx)
	defer cancel()
	return nil, log.read(ctx, func(piece []byte) error { return in.sendInTurn(ctx, piece) })
}

// append is the service for [wire.MethodAppend].
func (s *logService) append(_ context.Context, scope scope, in *incoming) (any, error) {
	var params struct {
		Dir  string `json:"cwd"`
		Text string `json:"text"`
	}
	log := s.open(scope.session)
	if err := wire.Decode(in.params, &params); err != nil || log == nil {
		return nil, errors.Join(err, errNoLog)
	}
	ctx, cancel := contexts.Until(in.ctx, s.ctx)
	defer cancel()
	return nil, log.append(ctx, params.Dir, []byte(params.Text))
}

// unlock frees the conversation if run still holds it. It returns why the log is behind the process's copy, if it is.
func (s *logService) unlock(run startRun) error {
	s.mu.Lock()
	log := s.logs[run.session]
	s.mu.Unlock()
	if log == nil {
		return nil
	}
	return log.unlock(run.id)
}

// unlockSoon is unlock for an actor, which must not wait.
func (s *logService) unlockSoon(run startRun) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if log := s.logs[run.session]; log != nil {
		s.unlocking.Go(func() { _ = log.unlock(run.id) }) // the next run finds any failure
	}
}

// forget drops a conversation that the process has closed.
func (s *logService) forget(session string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if log := s.logs[session]; log != nil {
		delete(s.logs, session)
		s.unlocking.Go(log.close)
	}
}

// closeAll frees every conversation, and refuses further work.
func (s *logService) closeAll() {
	s.end()
	s.mu.Lock()
	for _, log := range s.logs {
		s.unlocking.Go(log.close)
	}
	s.logs = nil
	s.mu.Unlock()
	s.unlocking.Wait()
}

// resolveStore chooses the default store.
func (c *Config) resolveStore() error {
	switch {
	case !c.Launch.Hosted && c.Store != nil:
		return fmt.Errorf("%w: Store is for the bundled runtime; any other keeps its logs itself", errors.ErrUnsupported)
	case !c.Launch.Hosted, c.Store != nil:
	case c.Launch.StateDir == "":
		return errors.New("the bundled runtime needs a Store, or a Launch.StateDir")
	default:
		c.Store = store.NewFolder(c.Launch.StateDir)
	}
	return nil
}

package hosted

import (
	"context"
	"errors"
	"sync"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/driver"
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
func (s *logService) read(_ context.Context, scope scope, in *driver.Incoming) (any, error) {
	log := s.open(scope.session)
	if log == nil {
		return nil, errNoLog
	}
	ctx, cancel := contexts.Until(in.Context, s.ctx)
	defer cancel()
	return nil, log.read(ctx, func(piece []byte) error {
		select {
		case <-in.Send(piece): // so that a long log holds up no other session
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// append is the service for [wire.MethodAppend].
func (s *logService) append(_ context.Context, scope scope, in *driver.Incoming) (any, error) {
	var params struct {
		Dir  string `json:"cwd"`
		Text string `json:"text"`
	}
	log := s.open(scope.session)
	if err := wire.Decode(in.Params, &params); err != nil || log == nil {
		return nil, errors.Join(err, errNoLog)
	}
	ctx, cancel := contexts.Until(in.Context, s.ctx)
	defer cancel()
	return nil, log.append(ctx, params.Dir, []byte(params.Text))
}

// unlock frees the conversation if run still holds it. It returns why the log is behind the process's copy, if it is.
func (s *logService) unlock(session string, run *driver.Run) error {
	s.mu.Lock()
	log := s.logs[session]
	s.mu.Unlock()
	if log == nil {
		return nil
	}
	return log.unlock(run)
}

// unlockSoon is unlock for an actor, which must not wait.
func (s *logService) unlockSoon(session string, run *driver.Run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if log := s.logs[session]; log != nil {
		s.unlocking.Go(func() { _ = log.unlock(run) }) // the next run finds any failure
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

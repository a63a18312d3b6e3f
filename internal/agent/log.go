package agent

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

const (
	// lockPatience and appendPatience are how long a store that fails is asked again.
	// The second is longer, since a turn that has been paid for depends on it.
	lockPatience   = 2 * time.Second
	appendPatience = 15 * time.Second
	// betweenRuns bounds the wait for the lock of an append that no run holds it for.
	betweenRuns = 30 * time.Second
)

var (
	errOvertaken = errors.New("another replica has written the conversation")
	errClosed    = errors.New("the session is closed")
)

// A log is one conversation in the store. The conversation has a copy of it, which
// may be added to only while nobody else has written.
type log struct {
	store store.Store
	id    string
	// holder is the run that has the lock. It changes only under mu.
	holder atomic.Pointer[run]

	// mu is held while the store is called, and a context ends each such call.
	mu     sync.Mutex
	writer store.Writer // nil while nobody has the lock
	closed bool
	// These describe the log as the copy has it. They are zero for a new conversation.
	revision string
	cursor   sessionlog.Cursor
	// failure is why the copy may be ahead of the log. It lasts until the log is read again.
	failure error
}

// lock takes the conversation for a run. It returns the log's state, and whether the copy is the same.
func (l *log) lock(ctx context.Context, r *run) (info store.Info, current bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release() // the last run's, if its unlock has yet to come
	if err := l.acquire(ctx); err != nil {
		return info, false, err
	}
	l.holder.Store(r)
	return l.writer.Info(), l.isCurrent(), nil
}

func (l *log) acquire(ctx context.Context) error {
	if l.closed {
		return messages.StoreError(errClosed)
	}
	return messages.StoreError(sessionlog.Retry(ctx, lockPatience, func() error {
		writer, err := l.store.Lock(ctx, l.id)
		if err == nil {
			l.writer = writer
		}
		return err
	}))
}

func (l *log) isCurrent() bool {
	info := l.writer.Info()
	return l.failure == nil && (info.Revision == l.revision || l.cursor.Size() == 0 && !info.Exists())
}

// read returns the log, which the caller's copy must then match. If the caller
// has a copy that is the start of the log, it gets only the rest, and isTail is set.
func (l *log) read(ctx context.Context, hasCopy bool) (rest io.ReadCloser, isTail bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer == nil {
		return nil, false, messages.StoreError(errClosed)
	}
	info := l.writer.Info()
	if !hasCopy || l.failure != nil || !info.Exists() {
		l.cursor = sessionlog.Cursor{}
	}
	if !info.Exists() {
		rest = io.NopCloser(strings.NewReader(""))
	} else if rest, isTail, err = l.cursor.Rest(ctx, l.store, l.id); err != nil {
		return nil, false, messages.StoreError(err)
	}
	l.revision, l.failure = info.Revision, nil
	return rest, isTail, nil
}

// append stores the entry that take returns, if that has any data. take is called in
// the order of the appends. Once one has failed, so do all that follow.
func (l *log) append(ctx context.Context, take func() store.Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry := take(); len(entry.Data) > 0 && l.failure == nil {
		l.failure = guard.Call(func() error { return l.write(ctx, entry) }) // a Store may be the user's own
	}
	return l.failure
}

func (l *log) write(ctx context.Context, entry store.Entry) error {
	// Between runs, when only a subagent is left working, the lock is held just for the append.
	if l.writer == nil {
		waiting, cancel := context.WithTimeout(ctx, betweenRuns)
		defer cancel()
		if err := l.acquire(waiting); err != nil {
			return err
		}
		defer l.release()
	}
	if !l.isCurrent() {
		return messages.StoreError(errOvertaken)
	}
	entry.Time = time.Now()
	if err := sessionlog.Retry(ctx, appendPatience, func() error { return l.writer.Append(ctx, entry) }); err != nil {
		return messages.StoreError(err)
	}
	l.revision = l.writer.Info().Revision
	_, _ = l.cursor.Write(entry.Data)
	return nil
}

// unlock frees the conversation if the run still holds it.
func (l *log) unlock(r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holder.Load() == r {
		l.release()
	}
}

func (l *log) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.release()
}

func (l *log) release() {
	if writer := l.writer; writer != nil {
		l.writer = nil
		l.holder.Store(nil)
		_ = guard.Call(func() error { return writer.Unlock(context.Background()) }) // if this fails, the store frees it by itself
	}
}

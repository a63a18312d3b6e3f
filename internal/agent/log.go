package agent

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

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
	// tailBytes of a log have the time of its last event, and usually a message's random id.
	tailBytes = 512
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
	size     int64
	tail     tail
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
	return messages.StoreError(retry(ctx, lockPatience, func() error {
		writer, err := l.store.Lock(ctx, l.id)
		if err == nil {
			l.writer = writer
		}
		return err
	}))
}

func (l *log) isCurrent() bool {
	info := l.writer.Info()
	return l.failure == nil && (info.Revision == l.revision || l.size == 0 && !info.Exists())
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
	if hasCopy && l.failure == nil && 0 < l.size && l.size < info.Bytes {
		rest = l.readTail(ctx)
	}
	if isTail = rest != nil; !isTail {
		rest, l.tail = io.NopCloser(bytes.NewReader(nil)), nil
		if info.Exists() {
			rest, err = l.store.Read(ctx, l.id)
		}
	}
	if err != nil {
		return nil, false, messages.StoreError(err)
	}
	l.revision, l.size, l.failure = info.Revision, info.Bytes, nil
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(rest, &l.tail), rest}, isTail, nil
}

// readTail returns what follows the copy, or nil if the log is not the one that was copied: it may have been deleted and begun anew.
func (l *log) readTail(ctx context.Context) io.ReadCloser {
	rest, err := store.ReadFrom(ctx, l.store, l.id, l.size-int64(len(l.tail)))
	if err != nil {
		return nil // reading it whole will report that
	}
	overlap := make([]byte, len(l.tail))
	if _, err := io.ReadFull(rest, overlap); err != nil || !bytes.Equal(overlap, l.tail) {
		_ = rest.Close()
		return nil
	}
	return rest
}

// A tail keeps the last bytes that were written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	joined := append(*t, p[max(0, len(p)-tailBytes):]...) //nolint:gocritic // it is cut and assigned below
	*t = joined[:copy(joined, joined[max(0, len(joined)-tailBytes):])]
	return len(p), nil
}

// append stores the entry that take returns, if that has any data. take is called in
// the order of the appends. Once one has failed, so do all that follow.
func (l *log) append(ctx context.Context, take func() store.Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if entry := take(); len(entry.Data) > 0 && l.failure == nil {
		l.failure = l.write(ctx, entry)
	}
	return l.failure
}

func (l *log) write(ctx context.Context, entry store.Entry) (err error) {
	defer recoverAs(&err) // a Store may be the user's own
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
	if err := retry(ctx, appendPatience, func() error { return l.writer.Append(ctx, entry) }); err != nil {
		return messages.StoreError(err)
	}
	l.revision, l.size = l.writer.Info().Revision, l.writer.Info().Bytes
	_, _ = l.tail.Write(entry.Data)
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
	defer func() { _ = recover() }() // a panic of the user's Store counts as a failure to unlock
	if writer := l.writer; writer != nil {
		l.writer = nil
		l.holder.Store(nil)
		_ = writer.Unlock(context.Background()) // if this fails, the store frees it by itself
	}
}

// retry calls f until it succeeds, fails for good, or has been failing for patience.
func retry(ctx context.Context, patience time.Duration, f func() error) error {
	var failingSince time.Time // and not since the first call, which may have waited for another turn
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := f()
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if errors.Is(err, store.ErrLockLost) || errors.Is(err, store.ErrDamaged) || time.Since(failingSince) > patience {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: time.Second,
	}))
	return err
}

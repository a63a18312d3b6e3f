package hosted

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

const (
	// lockPatience and appendPatience are how long a store that fails is asked again.
	// The second is longer, since a turn that has been paid for depends on it.
	lockPatience   = 2 * time.Second
	appendPatience = 15 * time.Second
	// betweenRuns bounds a use of the log that no run holds the lock for.
	betweenRuns = 30 * time.Second

	pieceBytes = 96 << 10
)

var (
	errOvertaken     = errors.New("another replica has written the conversation")
	errMoveNotStored = errors.New("the run that moved the conversation stored nothing")
)

// A storedLog is one conversation in the store, as one process sees it. The process
// has a copy of the log, which may be added to only while nobody else has written.
type storedLog struct {
	store store.Store
	id    string
	// hadAgent means that a turn in the copy had an Agent.
	hadAgent atomic.Bool

	// mu is held while the store is called, and a context ends each such call.
	mu     sync.Mutex
	writer store.Writer // nil while no run holds the lock
	holder *driver.Run
	closed bool
	// revision is the one that the copy was read from, or has written. It is empty for a new conversation.
	revision string
	// moved means that the copy has a new working directory, which only the holder's next append may store.
	moved bool
	// failure is why the copy may be ahead of the log. It lasts until the copy is dropped.
	failure error
}

func newStoredLog(s store.Store, id string) *storedLog { return &storedLog{store: s, id: id} }

// lock takes the conversation for a run. It returns the log's state, and whether the copy is the same.
func (l *storedLog) lock(ctx context.Context, run *driver.Run) (info store.Info, current bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release() // the last run's, if its unlock has yet to come
	if l.writer, err = l.acquire(ctx); err != nil {
		return info, false, err
	}
	l.holder = run
	return l.writer.Info(), l.isCurrent(l.writer), nil
}

func (l *storedLog) acquire(ctx context.Context) (store.Writer, error) {
	if l.closed {
		return nil, errNoLog
	}
	var writer store.Writer
	err := retry(ctx, lockPatience, func() (err error) {
		writer, err = l.store.Lock(ctx, l.id)
		return err
	})
	if err != nil {
		return nil, messages.StoreError(err)
	}
	return writer, nil
}

func (l *storedLog) isCurrent(w store.Writer) bool {
	info := w.Info()
	return l.failure == nil && (info.Revision == l.revision || l.revision == "" && !info.Exists())
}

// dropCopy records that the process no longer has the conversation.
func (l *storedLog) dropCopy() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revision, l.moved, l.failure = "", false, nil
	l.hadAgent.Store(false)
}

func (l *storedLog) markMoved() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.moved = true
}

func (l *storedLog) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// read passes the log to send, in pieces, and makes that the copy.
func (l *storedLog) read(ctx context.Context, send func([]byte) error) error {
	return l.use(ctx, func(w store.Writer) error {
		l.revision, l.failure = w.Info().Revision, nil
		if !w.Info().Exists() {
			return nil
		}
		log, err := l.store.Read(ctx, l.id)
		if err != nil {
			return err
		}
		defer log.Close() //nolint:errcheck // it was only read
		var total int64
		for piece := make([]byte, pieceBytes); total < w.Info().Bytes; {
			n, err := io.ReadFull(log, piece[:min(pieceBytes, w.Info().Bytes-total)])
			if err == nil {
				err = send(piece[:n])
			}
			if total += int64(n); err != nil {
				return err
			}
		}
		return nil
	})
}

func (l *storedLog) append(ctx context.Context, dir string, data []byte) error {
	return l.use(ctx, func(w store.Writer) error {
		if !l.isCurrent(w) {
			return errOvertaken
		}
		entry := store.Entry{Data: data, Time: time.Now(), Workspace: dir}
		err := retry(ctx, appendPatience, func() error { return w.Append(ctx, entry) })
		l.revision, l.moved = w.Info().Revision, false
		return err
	})
}

// use calls f with the lock, and keeps its failure. Between runs, when only
// a subagent is left working, it holds the lock just for that long.
func (l *storedLog) use(ctx context.Context, f func(store.Writer) error) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer == nil {
		waiting, cancel := context.WithTimeout(ctx, betweenRuns)
		defer cancel()
		l.writer, err = l.acquire(waiting)
		defer l.release()
	}
	if err == nil {
		err = messages.StoreError(f(l.writer))
	}
	if l.failure == nil {
		l.failure = err
	}
	return err
}

// unlock frees the conversation if run still holds it, and returns the failure.
func (l *storedLog) unlock(run *driver.Run) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holder == run {
		l.release()
	}
	return l.failure
}

func (l *storedLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.release()
}

func (l *storedLog) release() {
	if l.moved {
		l.failure = cmp.Or(l.failure, errMoveNotStored)
	}
	if l.writer != nil {
		_ = l.writer.Unlock(context.Background()) // if this fails, the store frees it by itself
		l.writer = nil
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

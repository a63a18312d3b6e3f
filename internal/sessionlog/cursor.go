package sessionlog

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/troupe/troupe/store"
)

// tailBytes of a log have the time of its last event, and usually a message's random id.
const tailBytes = 512

// A Cursor is the end of what a program has read of a log, or written to it. The zero value is the start.
type Cursor struct {
	size int64
	tail []byte // by which it knows the log again
}

// Size returns how many bytes have been read or written.
func (c *Cursor) Size() int64 { return c.size }

// Write moves the cursor past p.
func (c *Cursor) Write(p []byte) (int, error) {
	joined := append(c.tail, p[max(0, len(p)-tailBytes):]...) //nolint:gocritic // it is cut and assigned below
	c.tail = joined[:copy(joined, joined[max(0, len(joined)-tailBytes):])]
	c.size += int64(len(p))
	return len(p), nil
}

// Rest returns what follows the cursor, which moves as that is read. If the log is not the one that
// was read, as when it has been deleted and begun anew, Rest returns all of it and isTail is false.
func (c *Cursor) Rest(ctx context.Context, s store.Store, id string) (rest io.ReadCloser, isTail bool, err error) {
	if c.size > 0 {
		rest = c.readTail(ctx, s, id)
	}
	if isTail = rest != nil; !isTail {
		*c = Cursor{}
		if rest, err = s.Read(ctx, id); errors.Is(err, store.ErrNotFound) {
			rest = io.NopCloser(bytes.NewReader(nil))
		} else if err != nil {
			return nil, false, err
		}
	}
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(rest, c), rest}, isTail, nil
}

func (c *Cursor) readTail(ctx context.Context, s store.Store, id string) io.ReadCloser {
	rest, err := store.ReadFrom(ctx, s, id, c.size-int64(len(c.tail)))
	if err != nil {
		return nil // reading it whole will report that
	}
	overlap := make([]byte, len(c.tail))
	if _, err := io.ReadFull(rest, overlap); err != nil || !bytes.Equal(overlap, c.tail) {
		_ = rest.Close()
		return nil
	}
	return rest
}

// Retry calls f, which asks a store, until it succeeds, fails for good, or has been failing for longer than limit.
func Retry(ctx context.Context, limit time.Duration, f func() error) error {
	var failingSince time.Time // and not since the first call, which may have waited for another turn
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := f()
		if failingSince.IsZero() {
			failingSince = time.Now()
		}
		if errors.Is(err, store.ErrLockLost) || errors.Is(err, store.ErrDamaged) || time.Since(failingSince) > limit {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: time.Second,
	}))
	return err
}

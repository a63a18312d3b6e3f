package harness

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// A Subscription is a queue of notifications or lifecycle events. It is safe
// for concurrent use.
//
// It ends when it is closed, when its source ends, or when its backlog passes
// Limits.BacklogBytes. What was queued can still be read; then comes the first
// reason. A filter runs on the reader's goroutine, so the backlog counts what
// it has yet to see; if it panics, the subscription ends at once.
type Subscription[T interface{ Size() int }] struct {
	feed   *messages.Feed[T]
	filter func(T) bool
	broken atomic.Pointer[error] // the filter's panic
}

func subscribeNotifications(t *tree, backlog int, root string, filter func(Notification) bool) *Subscription[Notification] {
	s := &Subscription[Notification]{feed: messages.NewFeed[Notification](backlog), filter: filter}
	s.attach(t, func(reply chan<- *messages.Done) any {
		return &messages.Subscribe{Feed: s.feed, Tree: root, Reply: reply}
	})
	return s
}

func (s *Subscription[T]) attach(t *tree, build func(chan<- *messages.Done) any) {
	if err := t.do(context.Background(), build); err != nil {
		s.feed.End(err)
	}
}

// Next waits for the next item, the subscription's end or ctx's.
func (s *Subscription[T]) Next(ctx context.Context) (T, error) {
	item, _, err := s.next(func() (item T, ok bool, err error) {
		if err = ctx.Err(); err == nil {
			item, err = s.feed.Next(ctx)
		}
		return item, err == nil, err
	})
	return item, err
}

// TryNext returns the next item if one is queued. The error is set once the
// subscription has ended and is drained.
func (s *Subscription[T]) TryNext() (item T, ok bool, err error) { return s.next(s.feed.TryNext) }

// All is Next for a range loop. Its last step has the error.
func (s *Subscription[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for {
			if item, err := s.Next(ctx); !yield(item, err) || err != nil {
				return
			}
		}
	}
}

// Close ends the subscription with [ErrClosed].
func (s *Subscription[T]) Close() { s.feed.End(ErrClosed) }

func (s *Subscription[T]) next(take func() (T, bool, error)) (none T, ok bool, err error) {
	for s.broken.Load() == nil {
		item, ok, err := take()
		if !ok {
			return none, false, err
		}
		if wanted, err := s.wants(item); wanted {
			return item, true, nil
		} else if err != nil {
			s.broken.CompareAndSwap(nil, &err)
			s.feed.End(err)
		}
	}
	return none, false, *s.broken.Load()
}

func (s *Subscription[T]) wants(item T) (wanted bool, err error) {
	defer guard.Recover(&err)
	return s.filter == nil || s.filter(item), nil
}

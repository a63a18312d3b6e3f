package messages

import (
	"context"
	"sync"
)

// A Feed carries items out of the actor tree. Pushing never blocks: a reader
// that falls too far behind gets what was queued, and then a [*LimitError].
// It is safe for concurrent use.
type Feed[T interface{ Size() int }] struct {
	limit int
	wake  chan struct{} // holds a token while there may be something to take

	mu    sync.Mutex
	items []*T // unread from head on
	head  int
	size  int
	err   error // the first reason that it ended
}

// NewFeed returns a Feed that holds up to limit bytes, or any one item.
func NewFeed[T interface{ Size() int }](limit int) *Feed[T] {
	return &Feed[T]{limit: limit, wake: make(chan struct{}, 1)}
}

// Push queues item, or returns the reason that the feed has ended.
func (f *Feed[T]) Push(item T) error { return f.Share(&item) }

// Share is Push without the copy, for an item that nobody will change.
func (f *Feed[T]) Share(item *T) error {
	size := (*item).Size()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err != nil {
		return f.err
	}
	defer f.signal()
	if f.size > 0 && f.size+size > f.limit {
		f.err = &LimitError{Limit: "Limits.BacklogBytes", Max: f.limit}
		return f.err
	}
	if f.head == len(f.items) || len(f.items) == cap(f.items) && f.head > len(f.items)/2 {
		unread := copy(f.items, f.items[f.head:])
		clear(f.items[unread:])
		f.items, f.head = f.items[:unread], 0
	}
	if f.items == nil {
		f.items = make([]*T, 0, 16) // items come in bursts
	}
	f.items = append(f.items, item)
	f.size += size
	return nil
}

// End stops the feed, unless it has ended already. What is queued can still be read.
func (f *Feed[T]) End(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = err
		f.signal()
	}
}

// Ended reports whether the feed takes no more items.
func (f *Feed[T]) Ended() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.err != nil
}

// TryNext takes the next item if there is one. The error is set once the feed
// has ended and is empty.
func (f *Feed[T]) TryNext() (item T, ok bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if ok = f.head < len(f.items); ok {
		item, f.items[f.head] = *f.items[f.head], nil
		f.head++
		f.size -= item.Size()
	} else {
		err = f.err
	}
	if f.head < len(f.items) || f.err != nil {
		f.signal() // for the next of several readers
	}
	return item, ok, err
}

// Next waits for an item, the feed's end or ctx's.
func (f *Feed[T]) Next(ctx context.Context) (T, error) {
	for {
		if item, ok, err := f.TryNext(); ok || err != nil {
			return item, err
		}
		if ctx.Done() == nil {
			<-f.wake // which costs much less than a select
			continue
		}
		select {
		case <-f.wake:
		case <-ctx.Done():
			var none T
			return none, ctx.Err()
		}
	}
}

func (f *Feed[T]) signal() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

package limiter

import (
	"context"
	"slices"
	"sync"
	"time"
)

// noticeable is how long a call is held before its OnWait is called.
const noticeable = 250 * time.Millisecond

// A Ticket describes a call that wants to start.
type Ticket struct {
	// Tenant names whose call it is. Tenants take turns.
	Tenant string
	// Begun says that the call continues work that has begun. It goes before its tenant's that do not.
	Begun bool
	// Since is when the call first asked, so that it keeps its place across attempts. Zero means now.
	Since time.Time
	// Tokens is the estimated input.
	Tokens int
	// OnWait, if set, is called at most once, on Acquire's goroutine, if the call
	// is held noticeably. It gets the least wait that remains, or 0 if that is unknown.
	OnWait func(time.Duration)
}

// A Limiter decides when each call may start. It is safe for concurrent use,
// and has no goroutine or timer while no call waits.
type Limiter struct {
	*family
	queue    queue
	calls    int // permits that have not ended
	learned  learned
	crowding crowding
}

// A family is the Limiters that share one set of fixed limits, and a lock.
type family struct {
	mu       sync.Mutex
	fixed    fixed
	allCalls int
	queued   []*Limiter  // those with waiters, in the order of their turns
	timer    *time.Timer // set while a waiter is waiting for a time
}

// New returns a Limiter that keeps to limits, and to what it learns.
func New(limits Limits) *Limiter { return &Limiter{family: &family{fixed: newFixed(limits)}} }

// Sibling returns a Limiter that shares l's fixed limits, and learns on its own.
func (l *Limiter) Sibling() *Limiter { return &Limiter{family: l.family} }

// TryAcquire returns a permit for a call with that many input tokens, or nil if the call would have to wait.
func (l *Limiter) TryAcquire(tokens int) *Permit {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now := time.Now(); l.queue.first() == nil && !l.isFull() && l.wait(now) <= 0 {
		return l.start(now, tokens)
	}
	return nil
}

// Acquire waits until the call may start. The only error is ctx's.
func (l *Limiter) Acquire(ctx context.Context, t Ticket) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if t.Since.IsZero() {
		t.Since = time.Now()
	}
	w := &waiter{Ticket: t, granted: make(chan *Permit, 1)}
	l.update(func(time.Time) {
		if l.queue.first() == nil {
			l.queued = append(l.queued, l)
		}
		l.queue.add(w)
	})

	var noticed <-chan time.Time
	if t.OnWait != nil && len(w.granted) == 0 {
		noticed = time.After(noticeable)
	}
	for {
		select {
		case p := <-w.granted:
			return p, nil
		case <-noticed:
			t.OnWait(l.pauseLeft())
		case <-ctx.Done():
			l.update(func(time.Time) { l.queue.remove(w) })
			if len(w.granted) > 0 {
				(<-w.granted).Done(0)
			}
			return nil, ctx.Err()
		}
	}
}

// Throttling reports whether calls are being held because of refusals, and not merely because of the fixed Limits.
func (l *Limiter) Throttling() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	return now.Before(l.learned.pause.until) || l.queue.first() != nil && l.learned.nextStart(l.calls).After(now)
}

func (l *Limiter) pauseLeft() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, time.Until(l.learned.pause.until))
}

// update makes a change under the lock, and then starts the calls that may start.
func (l *Limiter) update(change func(now time.Time)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	change(now)

	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	for {
		l.queued = slices.DeleteFunc(l.queued, func(q *Limiter) bool { return q.queue.first() == nil })
		next, wait := l.soonest(now)
		if next == nil {
			return
		}
		if wait > 0 {
			l.timer = time.AfterFunc(wait, func() { l.update(func(time.Time) {}) })
			return
		}
		w := next.queue.first()
		next.queue.removeFirst()
		w.granted <- next.start(now, w.Tokens)
		l.queued = append(slices.DeleteFunc(l.queued, func(q *Limiter) bool { return q == next }), next)
	}
}

// soonest returns the Limiter whose waiter may start first, or nil if all wait for a call to end. The caller has mu.
func (f *family) soonest(now time.Time) (next *Limiter, wait time.Duration) {
	for _, l := range f.queued {
		if l.isFull() {
			continue
		}
		if own := l.wait(now); next == nil || own < wait {
			next, wait = l, own
		}
	}
	return next, wait
}

func (l *Limiter) isFull() bool { return l.fixed.full(l.allCalls) || l.crowding.full(l.calls) }

// wait returns how long it is until the next call may start. The caller has mu.
func (l *Limiter) wait(now time.Time) time.Duration {
	return max(l.fixed.wait(now), l.learned.hold(now, l.calls))
}

// start counts a call as started. The caller has mu.
func (l *Limiter) start(now time.Time, tokens int) *Permit {
	l.calls++
	l.allCalls++
	l.fixed.start(now, tokens)
	return &Permit{limiter: l, tokens: tokens, attempt: l.learned.start(now, l.calls)}
}

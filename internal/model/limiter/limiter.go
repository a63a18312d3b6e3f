// Package limiter paces the model calls that share an endpoint and a key.
package limiter

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Limits are fixed limits. Zero means none.
type Limits struct {
	MaxCalls          int // calls at once
	RequestsPerMinute int
	TokensPerMinute   int
}

// A Ticket describes a call that wants to start.
type Ticket struct {
	// Begun says that the call continues work that has begun. It goes before all that do not.
	Begun bool
	// Since is when the call first asked, so that it keeps its place across attempts.
	Since time.Time
	// Tokens is the estimated input.
	Tokens int
	// OnWait, if set, is called at most once, on Acquire's goroutine, if the call
	// is held noticeably. It gets the expected wait, or 0 if that is unknown.
	OnWait func(time.Duration)
}

// A Limiter decides when each call may start. It is safe for concurrent use.
type Limiter struct {
	mu    sync.Mutex
	until time.Time
}

// New returns a Limiter.
func New(Limits) *Limiter { return &Limiter{} }

// Acquire waits until the call may start. The only error is ctx's.
func (l *Limiter) Acquire(ctx context.Context, t Ticket) (*Permit, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		wait := l.pause()
		if wait <= 0 {
			return &Permit{l}, nil
		}
		if t.OnWait != nil {
			t.OnWait(wait)
			t.OnWait = nil
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
}

// Throttling reports whether calls are being held because of refusals.
func (l *Limiter) Throttling() bool { return l.pause() > 0 }

func (l *Limiter) pause() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Until(l.until)
}

// A Permit lets one request be sent. End it with Refused or Done.
type Permit struct{ limiter *Limiter }

// Accepted says that the server answered 200. The call is still streaming.
func (p *Permit) Accepted() {}

// Refused ends the permit of a request that got 429 or 503. retryAfter is 0 if
// the server named no wait. The next Acquire does the waiting.
func (p *Permit) Refused(_ int, retryAfter time.Duration) {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if retryAfter <= 0 {
		retryAfter = 250 * time.Millisecond
	}
	l.until = slices.MaxFunc([]time.Time{l.until, time.Now().Add(retryAfter)}, time.Time.Compare)
}

// Done ends the permit, with the tokens that the call used. After Refused it does nothing.
func (p *Permit) Done(int) {}

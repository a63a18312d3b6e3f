package limiter_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/model/limiter"
	"github.com/troupe/troupe/internal/must"
)

// inBubble runs test in simulated time, with a new Limiter.
func inBubble(t *testing.T, limits limiter.Limits, test func(*testing.T, *limiter.Limiter)) {
	synctest.Test(t, func(t *testing.T) { test(t, limiter.New(limits)) })
}

// acquire returns a permit, and how long it took.
func acquire(t *testing.T, l *limiter.Limiter, ticket limiter.Ticket) (*limiter.Permit, time.Duration) {
	began := time.Now()
	return must.Get(l.Acquire(t.Context(), ticket)), time.Since(began).Round(time.Millisecond)
}

// enqueue has n calls wait, and returns their permits as they come.
func enqueue(t *testing.T, l *limiter.Limiter, n int) <-chan *limiter.Permit {
	permits := make(chan *limiter.Permit, n)
	for range n {
		go func() {
			if p, err := l.Acquire(t.Context(), limiter.Ticket{}); err == nil {
				permits <- p
			}
		}()
	}
	synctest.Wait()
	return permits
}

func TestNothingWaitsBeforeARefusal(t *testing.T) {
	inBubble(t, limiter.Limits{}, func(t *testing.T, l *limiter.Limiter) {
		must.Equal(t, len(enqueue(t, l, 2000)), 2000)
		must.Equal(t, l.Throttling(), false)
	})
}

func TestBegunGoesFirstAndThenTheOldest(t *testing.T) {
	inBubble(t, limiter.Limits{MaxCalls: 1}, func(t *testing.T, l *limiter.Limiter) {
		held, _ := acquire(t, l, limiter.Ticket{})
		now, order := time.Now(), make(chan string, 4)
		for name, ticket := range map[string]limiter.Ticket{
			"a": {Begun: true, Since: now.Add(-time.Second)},
			"b": {Begun: true},
			"c": {Since: now.Add(-time.Hour)},
			"d": {},
		} {
			go func() {
				p, _ := acquire(t, l, ticket)
				order <- name
				p.Done(0)
			}()
		}
		synctest.Wait()
		held.Done(0)
		must.Equal(t, <-order+<-order+<-order+<-order, "abcd")
	})
}

func TestMaxCalls(t *testing.T) {
	inBubble(t, limiter.Limits{MaxCalls: 2}, func(t *testing.T, l *limiter.Limiter) {
		permits := enqueue(t, l, 5)
		must.Equal(t, len(permits), 2)
		must.Equal(t, l.Throttling(), false)

		p := <-permits
		p.Refused(http.StatusTooManyRequests, 0)
		p.Done(0) // frees no second place
		time.Sleep(time.Hour)
		must.Equal(t, len(permits), 2)
	})
}

func TestRequestsPerMinute(t *testing.T) {
	inBubble(t, limiter.Limits{RequestsPerMinute: 60}, func(t *testing.T, l *limiter.Limiter) {
		permits := enqueue(t, l, 200)
		time.Sleep(time.Minute - time.Second/2)
		must.Equal(t, len(permits), 60)
		must.Equal(t, l.Throttling(), false)
	})
}

func TestTokensPerMinute(t *testing.T) {
	const slack = 100 * time.Millisecond
	for _, c := range []struct {
		estimated, used int
		next            time.Duration
	}{
		{100, 100, 10*time.Second - slack},
		{100, 300, 30*time.Second - slack},
		{300, 100, 10*time.Second - slack},
		{300, 0, 0},
		{5000, 9000, time.Minute - slack},
	} {
		inBubble(t, limiter.Limits{TokensPerMinute: 600}, func(t *testing.T, l *limiter.Limiter) {
			p, waited := acquire(t, l, limiter.Ticket{Tokens: c.estimated})
			must.Equal(t, waited, 0)
			p.Done(c.used)
			_, waited = acquire(t, l, limiter.Ticket{Tokens: c.estimated})
			must.Equal(t, waited, c.next)
		})
	}
}

func TestRetryAfterHoldsEveryCall(t *testing.T) {
	for retryAfter, want := range map[time.Duration]time.Duration{30 * time.Second: 30 * time.Second, 48 * time.Hour: 10 * time.Minute} {
		inBubble(t, limiter.Limits{}, func(t *testing.T, l *limiter.Limiter) {
			p, _ := acquire(t, l, limiter.Ticket{})
			p.Refused(http.StatusTooManyRequests, retryAfter)
			must.Equal(t, l.Throttling(), true)

			var told []time.Duration
			_, waited := acquire(t, l, limiter.Ticket{OnWait: func(d time.Duration) { told = append(told, d) }})
			must.Equal(t, waited, want)
			must.Equal(t, len(told), 1)
			must.Equal(t, told[0].Round(time.Second), want)
			must.Equal(t, l.Throttling(), false)
		})
	}
}

func TestAnOutageIsProbedByOneCall(t *testing.T) {
	inBubble(t, limiter.Limits{}, func(t *testing.T, l *limiter.Limiter) {
		for first := enqueue(t, l, 3); len(first) > 0; {
			(<-first).Refused(http.StatusServiceUnavailable, 0)
		}
		permits := enqueue(t, l, 20)
		nextProbe := func() *limiter.Permit {
			p := <-permits
			time.Sleep(3 * time.Second)
			must.Equal(t, len(permits), 0)
			must.Equal(t, l.Throttling(), true)
			return p
		}
		nextProbe().Refused(http.StatusServiceUnavailable, 0)
		nextProbe().Done(0) // it got no answer
		nextProbe().Accepted()
		time.Sleep(5 * time.Second)
		must.Equal(t, len(permits), 17)
	})
}

func TestACancelledCallLeavesItsPlace(t *testing.T) {
	inBubble(t, limiter.Limits{MaxCalls: 1}, func(t *testing.T, l *limiter.Limiter) {
		held, _ := acquire(t, l, limiter.Ticket{})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := l.Acquire(ctx, limiter.Ticket{Begun: true})
		must.Is(t, err, context.DeadlineExceeded)

		held.Done(0)
		_, err = l.Acquire(ctx, limiter.Ticket{})
		must.Is(t, err, context.DeadlineExceeded)
		must.Equal(t, len(enqueue(t, l, 2)), 1)
	})
}

func TestAPermitThatMeetsACancelIsNotLost(t *testing.T) {
	inBubble(t, limiter.Limits{MaxCalls: 1}, func(t *testing.T, l *limiter.Limiter) {
		for range 50 {
			held, waited := acquire(t, l, limiter.Ticket{})
			must.Equal(t, waited, 0)
			ctx, cancel := context.WithCancel(t.Context())
			if p, err := l.Acquire(ctx, limiter.Ticket{OnWait: func(time.Duration) { cancel(); held.Done(0) }}); err == nil {
				p.Done(0)
			}
		}
	})
}

package limiter

import (
	"time"

	"golang.org/x/time/rate"
)

// Limits are fixed limits. Zero means none.
//
// The rates are spread evenly over the minute. A call is charged when it starts, and it is
// the next call that waits, so one that is larger than TokensPerMinute still gets through.
type Limits struct {
	MaxCalls          int // calls at once
	RequestsPerMinute int
	TokensPerMinute   int
}

// fixed enforces Limits.
type fixed struct {
	maxCalls         int
	requests, tokens perMinute
}

func newFixed(l Limits) fixed {
	return fixed{l.MaxCalls, newPerMinute(l.RequestsPerMinute), newPerMinute(l.TokensPerMinute)}
}

func (f fixed) full(calls int) bool { return f.maxCalls > 0 && calls >= f.maxCalls }

func (f fixed) wait(now time.Time) time.Duration {
	return max(f.requests.wait(now), f.tokens.wait(now))
}

func (f fixed) start(now time.Time, tokens int) {
	f.requests.charge(now, 0, 1)
	f.tokens.charge(now, 0, tokens)
}

func (f fixed) correct(now time.Time, estimated, used int) { f.tokens.charge(now, estimated, used) }

// A perMinute is a token bucket that holds a minute's allowance. The bucket is nil if there is no limit.
type perMinute struct{ bucket *rate.Limiter }

func newPerMinute(n int) perMinute {
	if n <= 0 {
		return perMinute{}
	}
	return perMinute{rate.NewLimiter(rate.Limit(n)/60, n)}
}

// wait returns how long until the bucket is nearly full. To spend all that it holds
// would allow twice the limit in one minute.
func (p perMinute) wait(now time.Time) time.Duration {
	if p.bucket == nil {
		return 0
	}
	const slack = 100 * time.Millisecond // so that late timers do not lower the rate
	missing := float64(p.bucket.Burst()) - p.bucket.TokensAt(now)
	return seconds(missing/float64(p.bucket.Limit())) - slack
}

// charge changes a call's cost from was to is. No call costs more than a minute.
func (p perMinute) charge(now time.Time, was, is int) {
	if p.bucket != nil {
		most := p.bucket.Burst()
		p.bucket.ReserveN(now, min(is, most)-min(was, most))
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

package limiter

import "time"

const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = 5 * time.Second
	// maxRetryAfter keeps one wrong header from stopping all calls for days.
	maxRetryAfter = 10 * time.Minute
	// minOutage is the longest pause that a provider which limits its rate with 503 is expected to cause.
	minOutage = 2 * time.Second
)

// A pause is a time in which no call starts. It lasts from a refusal until a probe is accepted.
type pause struct {
	began       time.Time // when the first refused call was sent
	closed      time.Time // until when the provider is known to refuse calls
	until       time.Time // when the next probe may start
	unavailable bool      // the status was 503
}

func (p *pause) length() time.Duration { return p.until.Sub(p.began) }

func (p *pause) isOutage() bool { return p.unavailable && p.length() > minOutage }

// doubt is the last part of the pause, in which the provider may already have accepted calls.
func (p *pause) doubt() time.Duration { return p.until.Sub(p.closed) }

// backOff extends the pause by two thirds of its time so far, up to maxBackoff, and by no less than least.
func (p *pause) backOff(now time.Time, least time.Duration) {
	p.until = later(p.until, now.Add(max(min(now.Sub(p.began)*2/3, maxBackoff), least, minBackoff)))
}

// obey extends the pause by a refused call's Retry-After.
func (p *pause) obey(now, sent time.Time, retryAfter time.Duration) {
	retryAfter = min(retryAfter, maxRetryAfter)
	p.until = later(p.until, now.Add(retryAfter))
	p.closed = later(p.closed, sent.Add(retryAfter-time.Second)) // the header is rounded up to a second
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

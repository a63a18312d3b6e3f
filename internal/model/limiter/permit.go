package limiter

import "time"

// A Permit lets one request be sent. End it with Refused or Done.
type Permit struct {
	limiter *Limiter
	tokens  int // the estimate that was charged
	attempt attempt
	ended   bool // guarded by limiter.mu
}

// Accepted says that the server answered 200. The call is still streaming.
func (p *Permit) Accepted() {
	l := p.limiter
	l.update(func(time.Time) { l.learned.accepted(p.attempt) })
}

// Refused ends the permit of a request that got 429 or 503. retryAfter is 0 if
// the server named no wait. The caller need not wait: its next Acquire does.
func (p *Permit) Refused(status int, retryAfter time.Duration) {
	l := p.limiter
	p.end(0, func(now time.Time) { l.learned.refused(now, p.attempt, l.calls, status, retryAfter) })
}

// Done ends the permit, with the tokens that the call used. If it has already ended, Done does nothing.
func (p *Permit) Done(tokens int) {
	p.end(tokens, func(time.Time) {
		p.limiter.learned.done(p.attempt)
		p.limiter.crowding.done()
	})
}

// Crowded says that the server had no memory left for the request. If others were in flight
// beside it, Crowded reports true, and fewer run at once from then on. It does not end the permit.
func (p *Permit) Crowded() bool {
	l := p.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	latest := l.learned.history.last.number
	if p.attempt.calls == 1 && p.attempt.number == latest {
		return false
	}
	l.crowding.halve(p.attempt.number, latest, max(p.attempt.calls, l.calls))
	return true
}

func (p *Permit) end(tokens int, learn func(now time.Time)) {
	l := p.limiter
	l.update(func(now time.Time) {
		if p.ended {
			return
		}
		p.ended = true
		l.calls--
		l.allCalls--
		l.fixed.correct(now, p.tokens, tokens)
		learn(now)
	})
}

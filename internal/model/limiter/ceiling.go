package limiter

import "time"

// A ceiling bounds the calls at once, and now and then tries one more. The zero value is no limit.
type ceiling struct {
	base    int // the calls that were in flight when the provider refused one more
	limit   int // base, plus the raises since
	raiseAt time.Time
	wait    time.Duration // before the first raise
	started int           // calls since the limit was base
}

func newCeiling(calls int, now time.Time, wait time.Duration) ceiling {
	return ceiling{base: calls, limit: calls, raiseAt: now.Add(wait), wait: wait}
}

// nextStart returns when a call may join those in flight.
func (c *ceiling) nextStart(calls int) time.Time {
	if c.base == 0 || calls < c.limit {
		return time.Time{}
	}
	return c.raiseAt
}

// start notes a start that brings those in flight to calls. Raises come faster as they succeed.
func (c *ceiling) start(now time.Time, calls int, settle time.Duration) {
	c.started++
	if c.base > 0 && calls > c.limit {
		c.limit = calls
		c.raiseAt = now.Add(settle / time.Duration(c.limit-c.base))
	}
}

// explains reports whether a was one of the first raises, and was refused with about as many calls
// in flight as before. The counts are not exact: a call ends at the provider before it ends here.
func (c *ceiling) explains(a attempt, calls int) bool {
	slack := c.base / 8
	return c.base > 0 && a.calls > c.base && c.limit <= c.base+4 && c.base-slack <= calls && calls <= c.base+slack
}

// lower takes back the raises, and waits longer before the next.
func (c *ceiling) lower(now time.Time, retryAfter time.Duration) {
	if c.limit == c.base {
		return // another of the same raises was refused first
	}
	longest := time.Minute
	if c.started < 50 {
		longest *= 3 // or the raises would be a large share of so few calls
	}
	*c = newCeiling(c.base, now, min(4*max(c.wait, 3*min(retryAfter, longest)), longest))
}

package limiter

import (
	"math"
	"time"
)

// A pace is a rate of starts, which rises for as long as nothing is refused. The zero value is no limit.
//
// Its numbers were chosen in the simulation that the tests run.
type pace struct {
	base  float64 // calls a second, at since
	since time.Time
	// The rate is 13% over base after half of patience, 2.7 times base after all of it, and 3,000 times after twice as long.
	patience time.Duration

	best  float64 // the highest base so far that two measurements agreed on
	falls int     // how many measurements in a row have lowered it
}

func (p pace) isSet() bool { return p.base > 0 }

func (p pace) rate(at time.Time) float64 {
	x := max(0, at.Sub(p.since).Seconds()/p.patience.Seconds())
	return p.base * math.Exp(x*x*x)
}

// gap is the time from one start to the next.
func (p pace) gap(at time.Time) time.Duration {
	if !p.isSet() {
		return 0
	}
	return seconds(1 / p.rate(at))
}

// keepsFalling reports whether slowing down has not stopped the refusals. Either the limit was
// lowered or they come at random, and to follow random ones further would end with no calls at all.
func (p pace) keepsFalling() bool { return p.base < 0.7*p.best || p.isCollapsing() }

// isCollapsing reports whether the pace has fallen too often to be nearing a real limit.
func (p pace) isCollapsing() bool { return p.falls >= 4 }

// next returns the pace that follows p after a pause. starts has the accepted calls before the pause, and is not empty.
func (p pace) next(starts []time.Time, after pause) pace {
	if !p.isSet() {
		return guessPace(starts, after)
	}
	// The provider had no allowance left at either pause, so it gave all that it allows in between.
	n, refusedAt := float64(len(starts)), p.rate(after.began)
	least, most := measure(starts, after)
	if n >= 30 && refusedAt > 1.5*p.base {
		// Unless the pace began far too low. Then only the last calls show what it allows.
		lastLeast, lastMost := measure(starts[len(starts)*3/4:], after)
		least, most = max(least, lastLeast), max(most, lastMost)
	}
	base := min(max(0.88*refusedAt, least), most)
	if n >= 8 && base > 0.85*p.base {
		p.best = max(p.best, min(base, p.base))
	}
	if p.falls++; base > 0.95*p.base {
		p.falls = 0
	}
	p.base, p.since = base, after.until

	// The next refusal comes after about half of the patience. It should cost a small
	// share of the calls and of the time, but a rate from few calls is not worth keeping long.
	needed := max(seconds(200/p.base), 40*min(after.doubt(), time.Second))
	earned := seconds(12 * n / p.base)
	p.patience = min(needed, earned, 3*time.Minute)
	return p
}

// measure returns bounds on the rate at which the provider accepted starts, up to the end of a pause.
func measure(starts []time.Time, after pause) (least, most float64) {
	n, span := float64(len(starts)), after.until.Sub(starts[0])
	return n / span.Seconds(), n / max(span-after.doubt(), span/2).Seconds()
}

// guessPace returns the pace after a first pause. It is not known when the provider's
// allowance began, so the guess is the highest rate that fits, and it soon rises.
func guessPace(starts []time.Time, after pause) pace {
	length := after.length()
	p := pace{since: after.until, patience: min(6*length, length+5*time.Second, time.Minute)}
	for i, start := range starts {
		p.base = max(p.base, float64(len(starts)-i)/after.until.Sub(start).Seconds())
	}
	return p
}

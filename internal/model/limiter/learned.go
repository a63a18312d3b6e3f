package limiter

import (
	"net/http"
	"time"
)

const (
	// probeWait bounds the wait for a probe's answer, which may come only with the first token.
	probeWait = 10 * time.Second
	// staleAfter is how long a pace or a pause that holds no call still describes the provider.
	staleAfter = 10 * time.Second
)

type state int

const (
	running state = iota
	paused        // the next call to start is a probe
	probing       // the others wait for the probe's answer
)

// learned holds calls to what the provider's refusals have shown. It is given the time, and never waits.
type learned struct {
	state    state
	pause    pause
	pace     pace
	ceiling  ceiling
	history  history
	strays   strays
	evidence evidence

	probe     int           // the number of the attempt that followed the last pause, or 0
	settle    time.Duration // after this long, a call that has not been refused probably won't be
	heldUntil time.Time     // the end of the latest wait that was imposed
}

// evidence is what the pace and the ceiling after a pause are made from. It is kept while probes are refused.
type evidence struct {
	enough bool        // there was more than a lone refusal
	pace   pace        // before the pause
	starts []time.Time // of the calls that were accepted before the pause
	calls  int         // in flight at the refusal, less those that were refused later
}

// nextStart returns when a call may join those in flight.
func (l *learned) nextStart(calls int) time.Time {
	last := l.history.last
	switch {
	case l.state == paused || l.probe == 0:
		return l.pause.until
	case l.state == probing:
		return later(l.pause.until, last.sent.Add(probeWait))
	}
	// Just after a pause, few calls are out that could still be refused.
	ramp := l.settle / time.Duration(last.number-l.probe+1)
	paced := last.sent.Add(max(ramp, l.pace.gap(last.sent)))
	return later(later(l.pause.until, paced), l.ceiling.nextStart(calls))
}

// hold returns how long a call must wait, and notes that it does.
func (l *learned) hold(now time.Time, calls int) time.Duration {
	at := l.nextStart(calls)
	if !at.After(now) {
		return 0
	}
	l.heldUntil = at
	return at.Sub(now)
}

// start notes a start that brings those in flight to calls.
func (l *learned) start(now time.Time, calls int) attempt {
	wasPaused := l.state == paused
	l.state = running
	if wasPaused {
		l.learn(now)
		l.probe = l.history.last.number + 1
		if l.pause.unavailable {
			l.state = probing
		}
	}
	l.ceiling.start(now, calls, l.settle)
	return l.history.start(now, calls)
}

// learn sets the pace and the ceiling as if the pause is over. If the probe is refused, it is called again.
func (l *learned) learn(now time.Time) {
	e := &l.evidence
	if !e.enough {
		return
	}
	if len(l.history.starts) > 0 {
		e.pace, e.starts, l.history.starts = l.pace, l.history.starts, nil
	}
	l.ceiling = newCeiling(e.calls, now, max(l.settle, minBackoff))
	l.pace = e.pace
	if len(e.starts) > 0 && !l.pause.isOutage() {
		l.pace = e.pace.next(e.starts, l.pause)
	}
}

func (l *learned) accepted(a attempt) {
	if l.state == probing && a.number == l.probe {
		l.state = running
	}
}

// done notes the end of an attempt that was not refused. A probe that got no 200 has shown nothing, so another follows.
func (l *learned) done(a attempt) {
	if l.state == probing && a.number == l.probe {
		l.history.remove(a)
		l.state = paused
	}
}

// refused notes a refusal that leaves calls in flight.
func (l *learned) refused(now time.Time, a attempt, calls, status int, retryAfter time.Duration) {
	l.settle = min(max(now.Sub(a.sent)*3/2, 2*time.Millisecond), time.Second)
	first := l.history.remove(a)
	l.history.refuse(a)
	clustered := l.isClustered(a)
	stale := a.sent.Sub(l.heldUntil) > staleAfter
	e := &l.evidence

	switch {
	case l.state == paused:
		e.enough, e.calls = e.enough || clustered, max(0, e.calls-1)
	case a.number < l.probe:
		// It was sent before the last pause, and says nothing new.
	case l.ceiling.explains(a, calls):
		l.ceiling.lower(now, retryAfter)
	case (first || a.number == l.probe) && !stale:
		// Nothing was accepted since the pause, so it goes on.
		e.enough, e.calls = e.enough || clustered, 0
		l.stop(now, a, status, retryAfter)
	default:
		if l.pace.isCollapsing() {
			l.strays.count = manyStrays
			clustered = l.isClustered(a)
		}
		if l.pace.keepsFalling() {
			l.pace, l.history.starts = pace{}, nil
		} else if stale {
			l.pace = pace{}
		}
		*e = evidence{enough: clustered || l.pace.isSet(), pace: l.pace, calls: calls}
		if e.enough {
			l.strays = strays{}
		} else if l.history.refusedNear(a, 5) == 1 {
			l.strays.add(now, a)
		}
		l.pause.began = a.sent
		if e.enough || retryAfter > 0 {
			l.stop(now, a, status, retryAfter)
		}
	}
	if retryAfter > 0 {
		l.pause.obey(now, a.sent, retryAfter)
	}
}

// isClustered reports whether there are too many refusals around a for chance. A real limit also
// refuses the calls that are tried again at once, so it soon passes even the stricter test.
func (l *learned) isClustered(a attempt) bool {
	if l.strays.areMany() {
		return l.history.refusedNear(a, 11) >= 9
	}
	return l.history.refusedNear(a, 5) >= 3
}

// stop holds all calls until the next probe.
func (l *learned) stop(now time.Time, a attempt, status int, retryAfter time.Duration) {
	l.state = paused
	l.pause.closed, l.pause.unavailable = a.sent, status == http.StatusServiceUnavailable
	if retryAfter <= 0 {
		before := l.evidence.pace // l.pace slows with each refused probe
		l.pause.backOff(now, max(l.settle, before.gap(before.since)))
	}
}

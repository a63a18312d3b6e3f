package limiter

import (
	"slices"
	"time"
)

// An attempt is one request, as it was when it started.
type attempt struct {
	number int // from 1, in the order of starting
	sent   time.Time
	calls  int // in flight, itself included
}

// A history records the recent attempts.
type history struct {
	last     attempt
	starts   []time.Time // since the last pace was set, without those that were refused
	refusals []int       // numbers
}

func (h *history) start(now time.Time, calls int) attempt {
	h.last = attempt{h.last.number + 1, now, calls}
	h.starts = appendAtMost(h.starts, now, 1024)
	return h.last
}

// remove takes a out of starts, and reports whether it was the first of them.
func (h *history) remove(a attempt) (first bool) {
	i := slices.Index(h.starts, a.sent)
	if i >= 0 {
		h.starts = slices.Delete(h.starts, i, i+1)
	}
	return i == 0
}

func (h *history) refuse(a attempt) { h.refusals = appendAtMost(h.refusals, a.number, 16) }

// refusedNear counts the refusals that started within distance attempts of a, itself included.
func (h *history) refusedNear(a attempt, distance int) (n int) {
	for _, number := range h.refusals {
		if max(number-a.number, a.number-number) <= distance {
			n++
		}
	}
	return n
}

// appendAtMost appends, and keeps the last n.
func appendAtMost[T any](s []T, value T, n int) []T {
	return append(s[max(0, len(s)+1-n):], value)
}

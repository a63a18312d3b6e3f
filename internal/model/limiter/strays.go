package limiter

import "time"

// manyStrays is how many lone refusals show that the provider refuses some calls at random.
const manyStrays = 3

// strays counts the lone refusals since the last sign of a limit.
type strays struct {
	count int
	last  time.Time // when the latest came back
}

// add counts a, unless it was sent before the last came back: the first refusals of a burst also look lone.
func (s *strays) add(now time.Time, a attempt) {
	if a.sent.After(s.last) {
		s.count, s.last = s.count+1, now
	}
}

func (s *strays) areMany() bool { return s.count >= manyStrays }

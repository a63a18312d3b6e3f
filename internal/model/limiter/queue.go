package limiter

import (
	"slices"
	"sort"
)

// A waiter is a call in Acquire.
type waiter struct {
	Ticket
	granted chan *Permit // has room for the one permit
}

// A queue decides which waiter is next. It is as long as the runs in flight at most, so a slice will do.
type queue struct {
	waiters []*waiter // begun before new, then by Since, then by arrival
}

func (q *queue) add(w *waiter) {
	i := sort.Search(len(q.waiters), func(i int) bool {
		other := q.waiters[i]
		if w.Begun != other.Begun {
			return w.Begun
		}
		return w.Since.Before(other.Since)
	})
	q.waiters = slices.Insert(q.waiters, i, w)
}

// first returns nil if q is empty.
func (q *queue) first() *waiter {
	if len(q.waiters) == 0 {
		return nil
	}
	return q.waiters[0]
}

// remove does nothing if w is not in q.
func (q *queue) remove(w *waiter) {
	if i := slices.Index(q.waiters, w); i >= 0 {
		q.waiters = slices.Delete(q.waiters, i, i+1)
	}
}

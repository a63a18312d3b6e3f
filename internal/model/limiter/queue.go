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

// A queue decides which waiter is next. It is as long as the runs in flight at most, so slices will do.
type queue struct {
	tenants []string             // that have waiters, in the order of their turns
	waiters map[string][]*waiter // by tenant: begun before new, then by Since, then by arrival
}

func (q *queue) add(w *waiter) {
	if q.waiters == nil {
		q.waiters = map[string][]*waiter{}
	}
	waiters := q.waiters[w.Tenant]
	if len(waiters) == 0 {
		q.tenants = append(q.tenants, w.Tenant)
	}
	i := sort.Search(len(waiters), func(i int) bool {
		if w.Begun != waiters[i].Begun {
			return w.Begun
		}
		return w.Since.Before(waiters[i].Since)
	})
	q.waiters[w.Tenant] = slices.Insert(waiters, i, w)
}

// first returns nil if q is empty.
func (q *queue) first() *waiter {
	if len(q.tenants) == 0 {
		return nil
	}
	return q.waiters[q.tenants[0]][0]
}

// removeFirst also ends its tenant's turn.
func (q *queue) removeFirst() {
	w := q.first()
	q.tenants = append(q.tenants[1:], w.Tenant)
	q.remove(w)
}

// remove does nothing if w is not in q.
func (q *queue) remove(w *waiter) {
	q.waiters[w.Tenant] = slices.DeleteFunc(q.waiters[w.Tenant], func(other *waiter) bool { return other == w })
	if len(q.waiters[w.Tenant]) == 0 {
		delete(q.waiters, w.Tenant)
		q.tenants = slices.DeleteFunc(q.tenants, func(tenant string) bool { return tenant == w.Tenant })
	}
}

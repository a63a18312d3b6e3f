package limiter

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestTenantsTakeTurns(t *testing.T) {
	var q queue
	for _, tenant := range "aaaabcb" {
		q.add(&waiter{Ticket: Ticket{Tenant: string(tenant), Begun: tenant == 'a'}})
	}
	var order []byte
	for ; q.first() != nil; q.removeFirst() {
		order = append(order, q.first().Tenant...)
	}
	must.Equal(t, string(order), "abcabaa")
	must.Equal(t, len(q.waiters), 0)
}

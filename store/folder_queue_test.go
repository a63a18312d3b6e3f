package store_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func (s site) send(id, data string) {
	s.t.Helper()
	must.OK(s.t, s.Send(s.ctx, id, []byte(data)))
}

func (s site) status(id string) store.Status { return must.Get(s.Stat(s.ctx, []string{id}))[0] }

func (s site) settle(id string, state store.State) {
	s.t.Helper()
	must.True(s.t, must.Get(s.Settle(s.ctx, id, s.status(id).Inbox, state)), "%s is settled", id)
}

func (s site) inbox(id string) string {
	s.t.Helper()
	data, _, err := s.Inbox(s.ctx, id)
	must.OK(s.t, err)
	return string(data)
}

func (s site) claims(id string) bool { return slices.Contains(must.Get(s.Claim(s.ctx, 10)), id) }

// The holder's heartbeat is locked, as that of a living program is, but stands still.
func TestClaimWatchesAPausedHolder(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.send("paused", "one")
	s.send("running", "one")
	s.reopen().lock("paused")
	path := s.glob("conversations/locks/heartbeats/*")[0]
	queue := filepath.Dir(s.glob("conversations/locks/queues/*/*")[0])
	name := strings.Repeat("A", 26)
	heartbeat := must.Get(disk.Open(filepath.Join(filepath.Dir(path), name), os.O_RDWR|os.O_CREATE))
	defer heartbeat.Close() //nolint:errcheck // it is empty
	must.OK(t, flock.Try(heartbeat, flock.Exclusive))
	must.OK(t, os.RemoveAll(queue))
	must.OK(t, os.MkdirAll(filepath.Join(queue, fmt.Sprintf("%018d-%s-AAAAAAAA", 1, name)), 0o700))
	s.reopen().lock("running")

	var claimed []string
	must.Equal(t, s.claims("paused"), false)
	must.Eventually(t, func() bool {
		claimed = must.Get(s.Claim(s.ctx, 10))
		return len(claimed) > 0
	})
	must.True(t, slices.Equal(claimed, []string{"paused"}), "%q is only the paused one", claimed)
	ctx, cancel := context.WithTimeout(s.ctx, 3*time.Second) // less than it takes to notice a pause
	defer cancel()
	must.OK(t, store.WithLock(ctx, s, "paused", func(store.Writer) error { return nil }))
}

func TestClaimAfterTheClockWasSetBack(t *testing.T) {
	s := newSite(t)
	s.send("c", "one")
	s.age(s.glob("conversations/inboxes/*")[0], -time.Hour)
	must.Equal(t, s.claims("c"), true)
}

// Claim reads only this directory.
func TestSettledInboxesLeaveNothing(t *testing.T) {
	s := newSite(t)
	for _, id := range []string{"c", strings.Repeat("X", 240)} {
		for _, state := range []store.State{store.Finished, store.Suspended} {
			s.send(id, "one")
			s.settle(id, state)
			must.Equal(t, len(s.glob("conversations/inboxes/*")), 0)
		}
	}
}

func TestDamagedInboxHarmsNoOther(t *testing.T) {
	s := newSite(t)
	s.put("conversations/inboxes/_bad.log", "not an inbox")
	s.send("good", "one")
	_, _, err := s.Inbox(s.ctx, "bad")
	must.Is(t, err, store.ErrDamaged)
	must.Is(t, s.Send(s.ctx, "bad", []byte("one")), store.ErrDamaged)
	must.True(t, s.status("bad").Inbox != "", "it has an inbox")
	must.Equal(t, s.claims("good"), true)
	s.remove("bad")
	must.Equal(t, s.status("bad").Inbox, "")
}

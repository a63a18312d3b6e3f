package storetest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/store"
)

// queue opens a replica, or skips the check if the store is no Queue.
func (t *tester) queue() store.Queue { return need[store.Queue](t, t.open()) }

func (t *tester) send(q store.Queue, id, data string) {
	t.Helper()
	t.ok("Send to "+id, q.Send(t.ctx, id, []byte(data)))
}

// wantInbox fails unless the conversation "c" has an inbox with that content, and returns its revision.
func (t *tester) wantInbox(q store.Queue, want string) string {
	const id = "c"
	t.Helper()
	data, revision, err := q.Inbox(t.ctx, id)
	t.ok("Inbox of "+id, err)
	if string(data) != want || revision == "" {
		t.Fatalf("the inbox of %q is %.80q at the revision %q, want %.80q", id, data, revision, want)
	}
	return revision
}

// settle settles whatever is in the inbox.
func (t *tester) settle(q store.Queue, id string, state store.State) {
	t.Helper()
	t.wantSettled(q, id, t.stat(q, id).Inbox, state, true)
}

func (t *tester) wantSettled(q store.Queue, id, revision string, state store.State, want bool) {
	t.Helper()
	got, err := q.Settle(t.ctx, id, revision, state)
	t.ok("Settle of "+id, err)
	if got != want {
		t.Fatalf("Settle of %q at the revision %q reports %v, want %v", id, revision, got, want)
	}
}

func (t *tester) stat(q store.Queue, id string) store.Status {
	t.Helper()
	all, err := q.Stat(t.ctx, []string{"unknown", id, id})
	t.ok("Stat", err)
	if len(all) != 3 || all[0] != (store.Status{}) || all[1] != all[2] {
		t.Fatalf("Stat of an unknown id, and of %q twice, gives %+v", id, all)
	}
	return all[1]
}

// wantRuns fails unless the conversation "c" has that revision of its inbox, and that mark.
func (t *tester) wantRuns(q store.Queue, revision string, suspended bool) {
	const id = "c"
	t.Helper()
	_, got, err := q.Inbox(t.ctx, id)
	t.ok("Inbox of "+id, err)
	if status := t.stat(q, id); got != revision || status.Inbox != revision || status.Suspended != suspended {
		t.Fatalf("%q has the inbox %q and the status %+v, want the inbox %q and Suspended %v", id, got, status, revision, suspended)
	}
}

func (t *tester) claim(q store.Queue, limit int) []string {
	t.Helper()
	ids, err := q.Claim(t.ctx, limit)
	t.ok("Claim", err)
	return ids
}

func (t *tester) wantClaim(q store.Queue, limit int, want ...string) {
	t.Helper()
	if got := t.claim(q, limit); !slices.Equal(got, want) {
		t.Fatalf("Claim gives %q, want %q", got, want)
	}
}

// awaitClaim calls Claim until it returns something, which must be id.
func (t *tester) awaitClaim(q store.Queue, id string) {
	t.Helper()
	var got []string
	for deadline := time.Now().Add(patience); len(got) == 0 && time.Now().Before(deadline); time.Sleep(moment) {
		got = t.claim(q, 10)
	}
	if !slices.Equal(got, []string{id}) {
		t.Fatalf("Claim gives %q, want %q", got, id)
	}
}

func inboxKeepsOrder(t *tester) {
	a, b := t.queue(), t.queue()
	t.lock(a, "c") // Send needs no lock
	t.wantRuns(b, "", false)
	var want strings.Builder
	var revisions []string
	for i, data := range []string{"same", "same", "\x00\xff", noise(3 << 20)} {
		t.send([]store.Queue{a, b}[i%2], "c", data)
		want.WriteString(data)
		revision := t.wantInbox(b, want.String())
		if slices.Contains(revisions, revision) {
			t.Fatalf("Send left the revision %q, which the inbox has had before", revision)
		}
		revisions = append(revisions, revision)
	}
	t.wantEmpty(b, "c")
	if b.Send(t.ctx, "c", nil) == nil {
		t.Fatalf("Send takes empty data")
	}
}

func settleGivesState(t *tester) {
	a, b := t.queue(), t.queue()
	t.wantSettled(a, "c", "", store.Suspended, false)
	var old []string
	for _, state := range []store.State{store.Suspended, store.Suspended, store.Ready, store.Suspended, store.Finished, store.Finished} {
		marked := t.stat(b, "c").Suspended
		t.send(b, "c", "one")
		revision := t.wantInbox(a, "one")
		for _, stale := range old {
			t.wantSettled(a, "c", stale, state, false)
		}
		t.wantRuns(b, revision, marked)
		old = append(old, revision)

		t.wantSettled(a, "c", revision, state, true)
		if state == store.Ready {
			t.wantInbox(b, "")
		} else {
			revision = ""
		}
		t.wantRuns(b, revision, state == store.Suspended)
	}
}

func settleBesideSends(t *tester) {
	const senders, each = 4, 10
	host, replicas := t.queue(), []store.Queue{t.queue(), t.queue()}
	sent := make(chan error, 1)
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		sent <- inParallel(senders, func(i int) error {
			for range each {
				if err := replicas[i%2].Send(t.ctx, "c", []byte("x")); err != nil {
					return err
				}
				time.Sleep(time.Millisecond)
			}
			return nil
		})
	})
	taken := 0
	for round, last := 0, false; !last; round++ {
		last = len(sent) > 0
		data, revision, err := host.Inbox(t.ctx, "c")
		t.ok("Inbox", err)
		time.Sleep(2 * time.Millisecond)
		settled, err := host.Settle(t.ctx, "c", revision, store.State(round%3))
		if t.ok("Settle", err); settled {
			taken += len(data)
		}
	}
	if t.ok("Send", <-sent); taken != senders*each {
		t.Fatalf("%d bytes were sent, and %d settled", senders*each, taken)
	}
}

func statFollowsLog(t *tester) {
	a, b := t.queue(), t.queue()
	w := t.lock(a, "c")
	var before store.Status
	for i := range 4 {
		if i == 2 {
			t.ok("Delete", w.Delete(t.ctx))
		} else {
			t.append(w, "same")
		}
		after := t.stat(b, "c")
		if after.Log == before.Log {
			t.Fatalf("write %d left the status %+v", i+1, after)
		}
		before = after
	}
}

func deleteRemovesRuns(t *tester) {
	a, b := t.queue(), t.queue()
	t.write(a, "c", "log")
	t.send(a, "c", "one")
	t.settle(a, "c", store.Suspended)
	t.send(a, "c", "two")
	t.remove(b, "c")
	t.wantRuns(a, "", false)
	t.wantClaim(a, 1)

	w := t.lock(b, "c")
	t.send(a, "c", "after the Lock")
	t.ok("Delete", w.Delete(t.ctx))
	t.wantInbox(a, "after the Lock")
}

func claimInOrder(t *tester) {
	a, b := t.queue(), t.queue()
	t.write(a, "no inbox", "log")
	long := strings.Repeat("Z", 240)
	for _, id := range []string{"held", "suspended", "finished", long, "../b", "a", long} {
		t.send(a, id, "one")
		time.Sleep(20 * time.Millisecond) // so that even a coarse clock tells them apart
	}
	t.settle(a, "suspended", store.Suspended)
	t.settle(a, "finished", store.Finished)
	held := t.lock(a, "held")
	t.wantClaim(a, 2, long, "../b")
	t.wantClaim(b, 2, "a")
	t.settle(a, "held", store.Ready)
	t.unlock(held)
	t.wantClaim(b, 2, "held")
}

func claimOnce(t *tester) {
	replicas := []store.Queue{t.queue(), t.queue(), t.queue()}
	t.send(replicas[0], "c", "one")
	start := time.Now()
	claims := make([][]string, 6)
	t.ok("Claim", inParallel(len(claims), func(i int) (err error) {
		claims[i], err = replicas[i%3].Claim(t.ctx, 1)
		return err
	}))
	if got := slices.Concat(claims...); len(got) > 1 && time.Since(start) < time.Second {
		t.Fatalf("calls of Claim at the same time give %q", got)
	}
	t.awaitClaim(replicas[1], "c") // since nobody has settled it
}

func claimFromPaused(t *tester) {
	a, b := t.queue(), t.queue()
	pauser := need[Pauser](t, a)
	t.write(a, "c", "log")
	t.send(a, "c", "one")
	old := t.lock(a, "c")
	resume := sync.OnceFunc(pauser.Pause())
	defer resume()
	t.awaitClaim(b, "c")
	ctx, cancel := context.WithTimeout(t.ctx, 3*time.Second) // less than it takes to notice a pause
	defer cancel()
	t.ok("Lock of what Claim gave", lockOnce(ctx, b, "c"))
	resume()
	t.is("Delete by a paused holder", t.retryTemporary(func() error { return old.Delete(t.ctx) }), store.ErrLockLost)
	t.wantInbox(b, "one")
}

func suspendedPages(t *tester) {
	a, b := t.queue(), t.queue()
	want := []string{"../a", "A", strings.Repeat("Z", 240), "a"}
	for i := range 6 {
		want = append(want, fmt.Sprint("c", i))
	}
	for _, id := range append([]string{"resumed"}, want...) {
		t.send(a, id, "one")
		t.settle(a, id, store.Suspended)
	}
	t.send(a, "resumed", "two")
	t.settle(a, "resumed", store.Ready)
	var got []string
	for cursor, more := "", true; more; more = cursor != "" {
		page, next, err := b.Suspended(t.ctx, cursor, 3)
		if t.ok("Suspended", err); len(page) > 3 {
			t.Fatalf("a page of at most 3 is %q", page)
		}
		got, cursor = append(got, page...), next
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Fatalf("Suspended lists %q, want %q", got, want)
	}
	_, _, err := b.Suspended(t.ctx, "no cursor", 1)
	t.is("Suspended with a bad cursor", err, store.ErrBadCursor)
}

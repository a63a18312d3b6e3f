package storetest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/store"
)

func prefixes(t *tester) {
	s := t.open()
	ids := []string{"a", "a/1", "a/2", "a/~", "a0", "A/1", "a%", "a_", "b"}
	for _, id := range ids {
		t.write(s, id, "log")
	}
	for _, prefix := range []string{"", "a", "a/", "a/1", "a%", "a_", "c", "\x00", "\xff"} {
		var listed []store.Info
		for cursor, more := "", true; more; more = cursor != "" {
			page, next, err := store.ListPrefix(t.ctx, s, prefix, cursor, 2)
			if t.ok("ListPrefix", err); len(page) > 2 || len(page) == 0 && next != "" {
				t.Fatalf("a page of 1 or 2 is %+v", page)
			}
			listed, cursor = append(listed, page...), next
		}
		t.wantIDs(listed, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return !strings.HasPrefix(id, prefix) }))
	}
}

func pages(t *tester) {
	a, b := t.open(), t.open()
	ids := t.writeMany(a, "c", 12)
	for _, id := range t.writeMany(a, "b", 5) {
		t.remove(a, id)
	}
	t.lock(a, "held, and never written")
	t.lock(a, ids[0])
	for _, limit := range []int{1, 4, 5, 11, 12, 13, 10_000} {
		t.wantIDs(t.page(b, limit, nil), ids)
	}

	// A load balancer may send the request for the next page to another replica.
	page, cursor, err := a.List(t.ctx, "", 5)
	t.ok("List", err)
	for cursor != "" && len(page) <= len(ids) {
		var more []store.Info
		more, cursor, err = b.List(t.ctx, cursor, 5)
		t.ok("List with another replica's cursor", err)
		page = append(page, more...)
	}
	t.wantIDs(page, ids)
	for _, info := range page {
		if info.ID != ids[0] {
			t.wantInfo("Info in List", info, t.info(b, info.ID))
		}
	}
}

func pagesBesideChanges(t *tester) {
	a, b := t.open(), t.open()
	ids := t.writeMany(a, "c", 24)
	deleted, turn := map[string]bool{}, 0
	listed := t.page(b, 4, func(page []store.Info) {
		if len(page) > 0 { // the one that the cursor is likely to name
			last := page[len(page)-1].ID
			t.remove(a, last)
			deleted[last] = true
		}
		for _, id := range ids {
			if !deleted[id] {
				t.write(a, id, "more")
			}
		}
		if turn++; turn%3 == 0 { // not each time, or these could make up for the deletions
			t.writeMany(a, fmt.Sprint("a", turn), 2)
			t.writeMany(a, fmt.Sprint("z", turn), 1)
		}
	})
	changed := func(id string) bool { return deleted[id] || id[0] != 'c' }
	t.wantIDs(slices.DeleteFunc(listed, func(info store.Info) bool { return changed(info.ID) }), slices.DeleteFunc(ids, changed))
}

func badCursor(t *tester) {
	s := t.open()
	t.writeMany(s, "c", 3)
	for _, cursor := range []string{"not a cursor!", "\x00\xff", "../.."} {
		_, _, err := s.List(t.ctx, cursor, 2)
		t.is(fmt.Sprintf("List with the cursor %q", cursor), err, store.ErrBadCursor)
	}
}

func (t *tester) writeMany(s store.Store, prefix string, n int) (ids []string) {
	t.Helper()
	for i := range n {
		ids = append(ids, fmt.Sprint(prefix, i))
		t.write(s, ids[i], "one")
	}
	return ids
}

// page lists all of s, and calls between, unless it is nil, after each page but the last.
func (t *tester) page(s store.Store, limit int, between func([]store.Info)) (all []store.Info) {
	t.Helper()
	cursor := ""
	for range 1000 {
		page, next, err := s.List(t.ctx, cursor, limit)
		t.ok("List", err)
		if len(page) > limit {
			t.Fatalf("a page has %d conversations, and the limit was %d", len(page), limit)
		}
		if all, cursor = append(all, page...), next; cursor == "" {
			return all
		} else if between != nil {
			between(page)
		}
	}
	t.Fatalf("the pages do not end")
	return nil
}

func (t *tester) wantIDs(listed []store.Info, want []string) {
	t.Helper()
	var got []string
	for _, info := range listed {
		got = append(got, info.ID)
	}
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); !slices.Equal(got, want) {
		t.Fatalf("listed %q, want %q", got, want)
	}
}

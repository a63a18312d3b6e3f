package storetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/store"
)

func neverWritten(t *tester) {
	a, b := t.open(), t.open()
	t.wantEmpty(a, "c")
	w := t.lock(a, "c")
	t.wantInfo("Info without a log", w.Info(), store.Info{ID: "c"})
	t.wantEmpty(b, "c")
	t.unlock(w)
	t.wantEmpty(b, "c")
	t.wantInfo("Info after a lock that wrote nothing", t.info(b, "c"), store.Info{ID: "c"})
}

func appendsInOrder(t *tester) {
	replicas := []store.Store{t.open(), t.open()}
	var want strings.Builder
	for turn := range 12 {
		w := t.lock(replicas[turn%2], "c")
		for _, data := range []string{fmt.Sprint("turn ", turn), "same\n", "same\n"} {
			t.append(w, data)
			want.WriteString(data)
			t.wantLog(replicas[1-turn%2], "c", want.String())
		}
		t.unlock(w)
	}
	t.wantLog(t.open(), "c", want.String())
}

func oddIDs(t *tester) {
	long := strings.Repeat("x", 239)
	ids := []string{
		"a", "A", "a ", " a", " ", "a.", "a.b", "a_b", "a-b", "a b", "a/b", "a//b", "a/", "/a", `a\b`, "a%2Fb", "a.*", "a.>",
		".", "..", "../a", "*", ">", "%", "_", "?", "~", "-a", "$1", "'", `"`, `\`, "'; --", "{a,b}", "NULL", "CON", "C:", "a.jsonl",
		long + "a", long + "A", strings.Repeat("/", 240), strings.Repeat("%", 240), strings.Repeat("X", 240),
	}
	var printable []byte
	for c := byte(' '); c <= '~'; c++ {
		printable = append(printable, c)
	}
	ids = append(ids, string(printable))

	a, b := t.open(), t.open()
	for _, id := range ids {
		t.write(a, id, "log of "+id)
	}
	t.wantIDs(t.page(b, 3, nil), ids)
	// Deleting in turn shows an id that is taken for a pattern or a parent of later ones.
	for _, id := range ids {
		t.wantLog(b, id, "log of "+id)
		t.remove(b, id)
	}
	t.wantEmpty(a, "a")
}

func anyBytes(t *tester) {
	s := t.open()
	entries := []string{"\x00", "\xff\xfe\xc3(", "\n", "\r\n", `\x00\`, "é😀", noise(4096), "no newline\x00"}
	for _, data := range entries {
		t.write(s, "c", data)
	}
	t.wantLog(t.open(), "c", strings.Join(entries, ""))
}

func largeEntries(t *tester) {
	w := t.lock(t.open(), "c")
	entries := []string{noise(12<<20 + 1), "small", noise(1 << 20), noise(1<<20 - 1), "small"}
	for _, data := range entries {
		t.append(w, data)
	}
	t.unlock(w)
	other, want := t.open(), strings.Join(entries, "")
	t.wantLog(other, "c", want)
	if got := t.info(other, "c").Bytes; got != int64(len(want)) {
		t.Fatalf("Bytes is %d, want %d", got, len(want))
	}
}

// readFrom checks the store's own ReadFrom, if it has one.
func readFrom(t *tester) {
	a, b := t.open(), t.open()
	_, err := store.ReadFrom(t.ctx, b, "c", 1)
	t.is("ReadFrom without a log", err, store.ErrNotFound)

	t.write(a, "c", "a log that is deleted")
	t.remove(a, "c")
	w, log, offsets := t.lock(a, "c"), "", []int{0}
	for i := range 40 {
		data := noise(2 + i*i*20)
		if i == 10 {
			data = noise(1<<20 + 1)
		}
		t.append(w, data)
		if log += data; i%3 != 2 {
			offsets = append(offsets, len(log)-len(data)/2, len(log)-1, len(log))
		}
	}
	for _, offset := range offsets {
		rest, err := store.ReadFrom(t.ctx, b, "c", int64(offset))
		t.ok(fmt.Sprint("ReadFrom ", offset), err)
		got, err := io.ReadAll(rest)
		t.ok("reading", errors.Join(err, rest.Close()))
		if string(got) != log[offset:] {
			t.Fatalf("ReadFrom %d gives %.20q (%d bytes), want %.20q (%d bytes)", offset, got, len(got), log[offset:], len(log)-offset)
		}
	}
	if rest, err := store.ReadFrom(t.ctx, b, "c", int64(len(log)+1)); err == nil {
		_ = rest.Close()
		t.Fatalf("ReadFrom past the end of the log gives no error")
	}
}

func infoFollowsAppends(t *tester) {
	a, b := t.open(), t.open()
	want := store.Info{ID: "c"}
	for _, e := range []store.Entry{
		{Data: []byte("one"), Time: time.UnixMilli(1_800_000_000_123), Workspace: "/srv/app"},
		{Data: []byte("earlier"), Time: time.UnixMilli(1_000_000_000_001).In(time.FixedZone("", 3600)), Workspace: "C:\\é 😀\n\"'"},
		{Data: []byte("finer"), Time: time.Unix(1_900_000_000, 7_000_999)},
	} {
		w := t.lock(a, "c")
		t.ok("Append", w.Append(t.ctx, e))
		want.Bytes += int64(len(e.Data))
		want.Updated, want.Workspace, want.Revision = e.Time, e.Workspace, w.Info().Revision
		t.wantInfo("Info after Append", w.Info(), want)
		all := t.list(b)
		if len(all) != 1 {
			t.Fatalf("one conversation is listed as %+v", all)
		}
		t.wantInfo("Info in List", all[0], want)
		t.unlock(w)
		t.wantInfo("Info at the next Lock", t.info(a, "c"), want)
		t.wantInfo("Info on another replica", t.info(b, "c"), want)
	}
}

func deleteRemoves(t *tester) {
	a, b := t.open(), t.open()
	t.write(a, "c", "one")
	w := t.lock(a, "c")
	t.append(w, "two")
	t.ok("Delete", w.Delete(t.ctx))
	deleted := store.Info{ID: "c", Revision: w.Info().Revision}
	t.wantInfo("Info after Delete", w.Info(), deleted)
	t.wantEmpty(b, "c")
	t.wantHeld(b, "c", moment)
	t.unlock(w)
	t.wantInfo("Info at the Lock after Delete", t.info(b, "c"), deleted)
	t.wantEmpty(a, "c")

	t.write(b, "c", "three")
	t.wantLog(a, "c", "three")

	w = t.lock(a, "c")
	t.ok("Delete", w.Delete(t.ctx))
	t.ok("Delete without a log", w.Delete(t.ctx))
	t.append(w, "four")
	t.wantLog(b, "c", "four")
}

func revisionsNeverRepeat(t *tester) {
	seen := []string{""}
	// The second store stands for the first one, emptied.
	for _, s := range []store.Store{t.open(), t.create()()} {
		for _, steps := range []string{"AA", "D", "AA", "DA", "DD"} {
			w := t.lock(s, "c")
			for _, step := range steps {
				if step == 'A' {
					t.append(w, "same")
				} else {
					t.ok("Delete", w.Delete(t.ctx))
				}
				revision := w.Info().Revision
				if slices.Contains(seen, revision) {
					t.Fatalf("the Revision %q is not new: earlier ones were %q", revision, seen)
				}
				seen = append(seen, revision)
			}
			t.unlock(w)
		}
	}
}

func readBesideAppends(t *tester) {
	const size, count = 1<<20 + 1<<18, 8
	a := t.open()
	readers := []store.Store{a, t.open()}
	want := noise(size * count)
	w := t.lock(a, "c")
	t.append(w, want[:size])
	var stored atomic.Int64
	stored.Store(size)
	var done atomic.Bool
	t.ok("reading beside appends", inParallel(len(readers)+1, func(i int) error {
		if i == len(readers) {
			defer done.Store(true)
			for data := range slices.Chunk([]byte(want[size:]), size) {
				if err := w.Append(t.ctx, entry(string(data))); err != nil {
					return err
				}
				stored.Add(size)
			}
			return nil
		}
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			least := stored.Load()
			got, err := read(t.ctx, readers[i], "c")
			if err != nil {
				return err
			} else if int64(len(got)) < least || len(got)%size != 0 || !strings.HasPrefix(want, got) {
				return fmt.Errorf("the %d bytes read are not the first %d or more whole entries of %d bytes", len(got), least/size, size)
			}
		}
		return nil
	}))
}

// A reader that a Delete overtakes may fail, but never ends well with part of a log, or parts of two.
func readBesideDelete(t *tester) {
	a, b := t.open(), t.open()
	want := noise(9 << 20)
	t.write(a, "c", want)
	log, err := b.Read(t.ctx, "c")
	t.ok("Read", err)
	defer log.Close() //nolint:errcheck // it was only read
	first := make([]byte, 1)
	_, err = io.ReadFull(log, first)
	t.ok("reading", err)
	t.remove(a, "c")
	t.write(a, "c", noise(9<<20+1))
	if rest, err := io.ReadAll(log); err == nil && string(first)+string(rest) != want {
		t.Fatalf("the %d bytes read without an error are not the log as it was", 1+len(rest))
	}
}

func readContext(t *tester) {
	s := t.open()
	t.write(s, "c", noise(9<<20))
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	log, err := s.Read(ctx, "c")
	t.ok("Read", err)
	cancel()
	_, err = io.Copy(io.Discard, log)
	_ = log.Close()
	t.is("reading after the context has ended", err, context.Canceled)

	for range 20 { // a reader that is closed early keeps nothing that the next one needs
		log, err := s.Read(t.ctx, "c")
		t.ok("Read", err)
		t.ok("Close", log.Close())
	}
}

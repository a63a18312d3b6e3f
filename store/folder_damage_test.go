package store_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestTornTailIsInvisible(t *testing.T) {
	for _, first := range []string{"one", strings.Repeat("one", 20_000)} {
		s := newSite(t)
		s.write("c", first)
		path, info := s.logPath("c"), s.info("c")
		before := string(must.Get(os.ReadFile(path)))
		s.write("c", "two")
		tail := string(must.Get(os.ReadFile(path))[len(before):])

		torn := []string{strings.Repeat("\x00", 5000), strings.Replace(tail, "two", "\x00\x00\x00", 1)}
		for n := 1; n < len(tail); n += 7 {
			torn = append(torn, tail[:n])
		}
		for _, tail := range torn {
			s.put(s.rel(path), before+tail)
			must.Equal(t, s.read("c"), first)
			must.Equal(t, s.info("c"), info)
			s.write("c", "3")
			must.Equal(t, s.read("c"), first+"3")
		}

		// After a power failure the head may not know of the last entry.
		s.put(s.rel(path), before+tail)
		s.write("c", "3")
		must.Equal(t, s.read("c"), first+"two3")
	}
}

func TestNoChangedByteGoesUnnoticed(t *testing.T) {
	s := newSite(t)
	s.write("c", "one", "two")
	path := s.logPath("c")
	for i, whole := 0, must.Get(os.ReadFile(path)); i < len(whole); i++ {
		changed := slices.Clone(whole)
		changed[i] ^= 1
		s.put(s.rel(path), string(changed))
		if log, err := s.tryRead("c"); err == nil {
			must.Equal(t, log, "onetwo")
		} else {
			must.Is(t, err, store.ErrDamaged)
		}
	}
}

// Damage in the older entries would show if they were read.
func TestReadFromReadsNoOlderEntry(t *testing.T) {
	s, old := newSite(t), strings.Repeat("old", 20_000)
	s.write("c", old, old, "new", "er")
	path := s.logPath("c")
	s.put(s.rel(path), strings.ReplaceAll(string(must.Get(os.ReadFile(path))), "oldold", "broken"))
	rest := must.Get(store.ReadFrom(s.ctx, store.NewFolder(s.dir), "c", int64(2*len(old)+1)))
	must.Equal(t, string(must.Get(io.ReadAll(rest))), "ewer")
	must.OK(t, rest.Close())
	_, err := s.tryRead("c")
	must.Is(t, err, store.ErrDamaged)
}

func TestDamagedLog(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{
		"start":     func(log []byte) []byte { clear(log[:100]); return log },
		"middle":    func(log []byte) []byte { log[len(log)/2]++; return log },
		"truncated": func(log []byte) []byte { return log[:len(log)/2] },
		"emptied":   func([]byte) []byte { return nil },
	} {
		for _, size := range []int{100, 300_000} {
			t.Run(fmt.Sprint(name, size), func(t *testing.T) {
				s := newSite(t)
				data := strings.Repeat("x", size)
				s.write("c", data, data, data)
				path := s.logPath("c")
				s.put(s.rel(path), string(damage(must.Get(os.ReadFile(path)))))
				s.wantDamaged("c")
			})
		}
	}
}

// wantDamaged checks that the only conversation is damaged, and deletes it.
func (s site) wantDamaged(id string) {
	s.t.Helper()
	_, err := s.tryRead(id)
	must.Is(s.t, err, store.ErrDamaged)
	must.Equal(s.t, s.ids(), id)
	must.True(s.t, s.reopen().list()[0].Damaged, "it is listed as damaged")

	w := s.lock(id)
	must.True(s.t, w.Info().Damaged, "Info says that it is damaged")
	must.Is(s.t, w.Append(s.ctx, entry("more")), store.ErrDamaged)
	must.OK(s.t, w.Delete(s.ctx))
	must.Equal(s.t, s.ids(), "")
	must.OK(s.t, w.Append(s.ctx, entry("anew")))
	must.Equal(s.t, s.read(id), "anew")
}

func TestRepairedLogIsNotDamaged(t *testing.T) {
	s := newSite(t)
	want := strings.Repeat("x", 100_000) + "!"
	s.write("c", want)
	change := func(from, to string) {
		s.put(s.rel(s.logPath("c")), strings.Replace(string(must.Get(os.ReadFile(s.logPath("c")))), from, to, 1))
	}
	change("!", "?")
	_, err := s.tryRead("c")
	must.Is(t, err, store.ErrDamaged)
	change("?", "!")
	must.Equal(t, s.read("c"), want)
}

func TestRemovedWhileInUse(t *testing.T) {
	for pattern, left := range map[string]string{
		".":                          "",
		"conversations/??":           "",
		"conversations/??/*":         "",
		"conversations/locks":        "one",
		"conversations/locks/queues": "one",
	} {
		t.Run(pattern, func(t *testing.T) {
			s := newSite(t)
			w := s.lock("c")
			must.OK(t, w.Append(s.ctx, entry("one")))
			must.OK(t, os.RemoveAll(s.glob(pattern)[0]))
			must.Is(t, w.Append(s.ctx, entry("late")), store.ErrLockLost)
			must.Is(t, w.Delete(s.ctx), store.ErrLockLost)

			other := s.lock("other")
			s.reopen().wantHeld("other")
			must.OK(t, other.Append(s.ctx, entry("one")))

			must.OK(t, w.Unlock(s.ctx))
			must.Equal(t, s.info("c").Revision == "", left == "")
			s.write("c", "two")
			must.Equal(t, s.read("c"), left+"two")
		})
	}
}

func TestStrayFilesAreIgnored(t *testing.T) {
	s := newSite(t)
	s.putV1("w", "old", "")
	w := s.lock("c")
	must.OK(t, w.Append(s.ctx, entry("one")))
	shard, queue := s.rel(filepath.Dir(s.logPath("c"))), s.rel(s.glob("conversations/locks/queues/*")[0])
	for _, dir := range []string{shard, queue, "conversations", "conversations/locks/queues", "conversations/locks/heartbeats", "sessions", "sessions/--w--", "claims"} {
		for _, name := range []string{".DS_Store", "_c.log.bak", "_stray.log", "_%zz.log", "--stray--", "~", "00", "folder/session.jsonl/file"} {
			s.put(dir+"/"+name, "stray")
		}
	}
	must.OK(t, w.Unlock(s.ctx))

	s = s.reopen()
	for _, id := range []string{"c", "old", "folder", ".DS_Store"} {
		s.write(id, "two")
	}
	must.Equal(t, s.read("c"), "onetwo")
	must.Equal(t, s.ids(), ".DS_Store c folder old")
}

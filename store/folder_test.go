package store_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFolder(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) func() store.Store {
		dir := t.TempDir()
		return func() store.Store { return pausable{store.NewFolder(dir), dir} }
	})
}

type pausable struct {
	*store.Folder
	dir string
}

// Pause removes the heartbeats, which has the effect of five seconds without a beat.
func (p pausable) Pause() (resume func()) {
	_ = os.RemoveAll(filepath.Join(p.dir, "conversations/locks/heartbeats"))
	return func() {}
}

// A writer may be paused after it has checked its lock, and just before it writes.
func TestLateWriteMissesTheLog(t *testing.T) {
	s := newSite(t)
	s.write("c", "one")
	paused := must.Get(disk.Open(s.logPath("c"), os.O_RDWR))
	must.OK(t, flock.Try(paused, flock.Exclusive))
	end := must.Get(paused.Stat()).Size()

	s.write("c", "two")
	must.Get(paused.WriteAt([]byte("late"), end))
	must.OK(t, paused.Close())
	must.Equal(t, s.read("c"), "onetwo")
}

func TestLockingLeavesNothing(t *testing.T) {
	s := newSite(t)
	_, err := s.tryRead("c")
	must.Is(t, err, store.ErrNotFound)
	must.Equal(t, len(s.list()), 0)
	_, err = os.Stat(s.dir)
	must.Is(t, err, fs.ErrNotExist)

	s.info("c")
	must.Equal(t, len(s.files()), 0)
	must.Equal(t, len(s.glob("conversations/locks/*/*")), 0)
}

func TestFilesArePrivateAndIgnoreCase(t *testing.T) {
	s := newSite(t)
	for _, id := range []string{"a", "A", "../../a", strings.Repeat("X", 240)} {
		s.write(id, "one")
	}
	s.lock("a")
	must.OK(t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, _ error) error {
		mode := must.Get(entry.Info()).Mode()
		must.True(t, runtime.GOOS == "windows" || mode == 0o600 || mode == fs.ModeDir|0o700, "%s is private", path)
		name := s.rel(path)
		must.True(t, strings.Contains(name, "/locks/") || name == strings.ToLower(name), "%s has no capital", name)
		return nil
	}))
}

func TestDeleteLeavesAMarkerForADay(t *testing.T) {
	for name, sweep := range map[string]func(site){
		"List":   func(s site) { s.list() },
		"Delete": func(s site) { s.remove(s.neighbor("c")) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("c", "secret")
			s.remove("c")
			path := s.logPath("c")
			must.NotContain(t, string(must.Get(os.ReadFile(path))), "secret", "/srv")

			s.age(path, 24*time.Hour)
			sweep(s.reopen())
			held := s.lock("c")
			must.True(t, held.Info().Revision != "", "the marker is kept")

			s.age(path, 26*time.Hour)
			sweep(s.reopen())
			must.Get(os.Stat(path))
			must.OK(t, held.Unlock(s.ctx))
			sweep(s.reopen())
			must.Equal(t, s.info("c"), store.Info{ID: "c"})
		})
	}
}

func TestSweepKeepsOldLogs(t *testing.T) {
	s := newSite(t)
	s.write("c", "x")
	s.age(s.logPath("c"), 1000*time.Hour)
	s.remove(s.neighbor("c"))
	must.Equal(t, s.read("c"), "x")
}

// A site is one program's use of a state folder.
type site struct {
	*store.Folder
	t   testing.TB
	ctx context.Context
	dir string
}

func newSite(t testing.TB) site {
	return site{t: t, ctx: must.Context(t), dir: filepath.Join(t.TempDir(), "state")}.reopen()
}

// reopen returns another program's use of the same folder.
func (s site) reopen() site {
	s.Folder = store.NewFolder(s.dir)
	return s
}

func entry(data string) store.Entry {
	return store.Entry{Data: []byte(data), Time: time.Now(), Workspace: "/srv"}
}

func (s site) lock(id string) store.Writer {
	s.t.Helper()
	w, err := s.Lock(s.ctx, id)
	must.OK(s.t, err)
	s.t.Cleanup(func() { _ = w.Unlock(s.ctx) })
	return w
}

func (s site) with(id string, f func(store.Writer) error) {
	s.t.Helper()
	must.OK(s.t, store.WithLock(s.ctx, s, id, f))
}

func (s site) write(id string, entries ...string) {
	s.t.Helper()
	for _, data := range entries {
		s.with(id, func(w store.Writer) error { return w.Append(s.ctx, entry(data)) })
	}
}

func (s site) info(id string) (info store.Info) {
	s.t.Helper()
	s.with(id, func(w store.Writer) error { info = w.Info(); return nil })
	return info
}

func (s site) tryRead(id string) (string, error) {
	log, err := s.Read(s.ctx, id)
	if err != nil {
		return "", err
	}
	defer log.Close() //nolint:errcheck // it was only read
	data, err := io.ReadAll(log)
	return string(data), err
}

func (s site) read(id string) string {
	s.t.Helper()
	data, err := s.tryRead(id)
	must.OK(s.t, err)
	return data
}

// list returns every conversation, by id.
func (s site) list() (all []store.Info) {
	s.t.Helper()
	for info, err := range store.All(s.ctx, s) {
		must.OK(s.t, err)
		all = append(all, info)
	}
	slices.SortFunc(all, func(a, b store.Info) int { return strings.Compare(a.ID, b.ID) })
	return all
}

func (s site) rel(path string) string { return filepath.ToSlash(must.Get(filepath.Rel(s.dir, path))) }

// files returns the relative paths of all but the directories.
func (s site) files() (paths []string) {
	must.OK(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, s.rel(path))
		}
		return err
	}))
	return paths
}

// logPath returns the file of an id that needs no escaping.
func (s site) logPath(id string) string {
	s.t.Helper()
	paths := s.glob("conversations/??/_" + id + ".log")
	must.Equal(s.t, len(paths), 1)
	return paths[0]
}

func (s site) glob(pattern string) []string {
	return must.Get(filepath.Glob(filepath.Join(s.dir, pattern)))
}

func (s site) remove(id string) {
	s.t.Helper()
	s.with(id, func(w store.Writer) error { return w.Delete(s.ctx) })
}

func (s site) ids() string {
	var ids []string
	for _, info := range s.list() {
		ids = append(ids, info.ID)
	}
	return strings.Join(ids, " ")
}

// neighbor returns another id in the same shard.
func (site) neighbor(id string) string {
	for n := 0; ; n++ {
		if other := fmt.Sprint("n", n); sha256.Sum256([]byte(other))[0] == sha256.Sum256([]byte(id))[0] {
			return other
		}
	}
}

func (s site) age(path string, age time.Duration) {
	then := time.Now().Add(-age)
	must.OK(s.t, os.Chtimes(path, then, then))
}

func (s site) put(name, content string) {
	path := filepath.Join(s.dir, name)
	must.OK(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.OK(s.t, os.WriteFile(path, []byte(content), 0o600))
}

func (s site) wantHeld(id string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
	defer cancel()
	must.Is(s.t, store.WithLock(ctx, s, id, func(store.Writer) error { return nil }), context.DeadlineExceeded)
}

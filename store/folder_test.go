package store_test

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFolder(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) func() store.Store {
		dir := t.TempDir()
		return func() store.Store { return store.NewFolder(dir) }
	})
}

func BenchmarkFolder(b *testing.B) {
	storetest.Benchmark(b, func(b *testing.B) store.Store { return store.NewFolder(b.TempDir()) })
}

func TestReleasedFolderOpensWhole(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.CopyFS(s.dir, os.DirFS("../testdata/state-v1")))
	root := filepath.Join(s.dir, "sessions/--tmp-troupe-stored--/stored/session.jsonl")
	child := filepath.Join(s.dir, "sessions/--tmp-troupe-stored--/7359058a-ed4c-4ac5-8d7c-c2981065c9e0/session.jsonl")
	log := string(must.Get(os.ReadFile(root))) + string(must.Get(os.ReadFile(child)))
	updated := time.UnixMilli(1_700_000_000_123)
	must.OK(t, os.Chtimes(root, updated, updated))

	listed := s.list()
	must.Equal(t, len(listed), 1)
	want := store.Info{ID: "stored", Workspace: "/tmp/troupe-stored", Updated: updated, Bytes: int64(len(log)), Revision: listed[0].Revision}
	must.Equal(t, listed[0], want)
	must.Equal(t, s.read("stored"), log)
	must.Equal(t, len(s.files()), 2) // looking imports nothing

	must.Equal(t, s.info("stored"), want)
	must.Equal(t, strings.Join(s.files(), " "), s.rel(s.logPath("stored")))
	must.OK(t, s.lock("stored").Append(s.ctx, entry("more\n")))
	must.Equal(t, s.reopen().read("stored"), log+"more\n")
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
	paths := must.Get(filepath.Glob(filepath.Join(s.dir, "conversations", "??", "_"+id+".log")))
	must.Equal(s.t, len(paths), 1)
	return paths[0]
}

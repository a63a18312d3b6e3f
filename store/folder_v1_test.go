package store_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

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

	must.Equal(t, s.info("stored"), want)
	must.Equal(t, strings.Join(s.files(), " "), s.rel(s.logPath("stored")))
	must.OK(t, s.lock("stored").Append(s.ctx, entry("more\n")))
	must.Equal(t, s.reopen().read("stored"), log+"more\n")
}

// v1Log returns a session's log in the first release's format.
func v1Log(workspace, id, parent string) string {
	return fmt.Sprintf(`{"type":"session","id":%q,"cwd":"/%s","parentSession":%q}`+"\n"+`{"in":%[2]q}`+"\n", id, workspace, parent)
}

func v1Path(workspace, name string) string {
	return "sessions/--" + workspace + "--/" + name + "/session.jsonl"
}

// putV1 writes a session as the first release would, and returns its log.
func (s site) putV1(workspace, id, parent string) string {
	s.put(v1Path(workspace, id), v1Log(workspace, id, parent))
	return v1Log(workspace, id, parent)
}

func TestImportTakesTheWholeTree(t *testing.T) {
	s := newSite(t)
	const id = "a b/../~"
	root, child := v1Log("w", id, ""), v1Log("w", "z", id)
	s.put(v1Path("w", "a~0020b~002F..~002F~007E"), root+`{"torn":"`+strings.Repeat("x", 2000))
	s.put(v1Path("w", "z"), child+"{")
	want := root + child + s.putV1("elsewhere", "grandchild", "z")
	other := s.putV1("w", "other", "")
	s.putV1("w", "loop", "loop")

	must.Equal(t, s.ids(), id+" other")
	must.Equal(t, s.info("z"), store.Info{ID: "z"})
	must.Equal(t, s.info(id).Bytes, int64(len(want)))
	must.Equal(t, s.read(id), want)
	must.Equal(t, s.ids(), id+" other")
	must.Equal(t, s.read("other"), other)
	must.Equal(t, len(s.glob("sessions/*/*")), 1) // the loop is no conversation's
}

func TestProgramsRaceToImport(t *testing.T) {
	const conversations, programs = 20, 3
	s := newSite(t)
	logs := map[string]string{}
	for i := range conversations {
		id := fmt.Sprint("c", i)
		logs[id] = s.putV1("w", id, "") + s.putV1("w", id+"-a", id) + s.putV1("w", id+"-b", id)
	}
	var writers, reader sync.WaitGroup
	for range programs {
		writers.Go(func() {
			program := s.reopen()
			for id := range logs {
				program.write(id, "+")
			}
		})
	}
	var done atomic.Bool
	reader.Go(func() {
		for !done.Load() {
			for id, log := range logs {
				must.Equal(t, strings.TrimRight(s.read(id), "+"), log)
			}
			must.Equal(t, len(s.list()), conversations)
		}
	})
	writers.Wait()
	done.Store(true)
	reader.Wait()
	for id, log := range logs {
		must.Equal(t, s.read(id), log+"+++")
	}
	must.Equal(t, len(s.files()), conversations)
}

func TestImportRefusesWhatTheReleasedProgramHasOpen(t *testing.T) {
	s := newSite(t)
	released := must.Get(claim.NewHolder(s.dir))
	must.OK(t, released.Claim("c"))
	s.putV1("w", "c", "")
	_, err := s.Lock(s.ctx, "c")
	must.Contain(t, err.Error(), `"c"`, "stop that program")

	want := s.putV1("w", "c", "") + s.putV1("w", "child", "c")
	released.Close()
	must.Equal(t, s.read("c"), want)
}

func TestInterruptedImportIsNotRepeated(t *testing.T) {
	s := newSite(t)
	then := time.Now().Add(-time.Hour)
	putBack := func() string {
		log := s.putV1("w", "c", "")
		must.OK(t, os.Chtimes(filepath.Join(s.dir, v1Path("w", "c")), then, then))
		return log
	}
	want := putBack()
	s.write("c", "+")
	putBack()
	s.reopen().write("c", "+")
	must.Equal(t, s.read("c"), want+"++")
	must.Equal(t, s.ids(), "c")

	s.remove("c")
	must.Equal(t, s.ids(), "")
	must.Equal(t, len(s.files()), 1)
}

func TestLogsWithOneIDAreAllKept(t *testing.T) {
	s := newSite(t)
	older := s.putV1("a", "c", "") + s.putV1("a", "child-a", "c")
	newer := s.putV1("b", "c", "") + s.putV1("b", "child-b", "c")
	s.age(filepath.Join(s.dir, v1Path("a", "c")), time.Hour)
	must.Equal(t, s.ids(), "c")
	s.write("c", "+")
	must.Equal(t, s.read("c"), newer+"+")

	begunAnew := s.putV1("c", "c", "")
	s.reopen().remove("c")
	must.Equal(t, s.ids(), "")
	var aside []byte
	for _, path := range s.glob("duplicates/*/*/session.jsonl") {
		aside = append(aside, must.Get(os.ReadFile(path))...)
	}
	must.Equal(t, string(aside), older+begunAnew)
}

func TestDamagedReleasedLog(t *testing.T) {
	for _, content := range []string{"", "\x00\x00\n{}\n", `{"type":"session","id":"a b"}`, v1Log("w", "another", "")} {
		s := newSite(t)
		s.put(v1Path("w", "a~0020b"), content)
		s.putV1("w", "child", "a b")
		s.wantDamaged("a b")
		must.Equal(t, len(s.glob("sessions/*")), 0)
		must.Equal(t, string(must.Get(os.ReadFile(s.glob("duplicates/*/a~*/session.jsonl")[0]))), content)
	}
}

func TestOneShotLeftovers(t *testing.T) {
	s := newSite(t)
	oneShot := func(letter string) string { return "oneshot-" + strings.Repeat(letter, 26) }
	for id, parent := range map[string]string{
		oneShot("A"): "", "a": oneShot("A"), "aa": "a",
		oneShot("B"): "", "recent": oneShot("B"),
		"oneshot-by-name": "",
	} {
		s.putV1("w", id, parent)
		if id != "recent" {
			s.age(filepath.Join(s.dir, v1Path("w", id)), 25*time.Hour)
		}
	}
	empty := filepath.Join(s.dir, "sessions", "--empty--")
	must.OK(t, os.Mkdir(empty, 0o700))
	s.age(empty, 25*time.Hour)

	must.Equal(t, s.ids(), "oneshot-by-name")
	must.Equal(t, strings.Join(s.files(), " "), s.rel(s.logPath("oneshot-by-name"))+" "+v1Path("w", oneShot("B"))+" "+v1Path("w", "recent"))
	must.Equal(t, len(s.glob("sessions/*")), 1)
}

//go:build unix

package files_test

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestSearchStaysInside(t *testing.T) {
	s, outside := newSession(t), tempDir(t)
	link(t, put(outside, "secret", canary), s.dir, "file")
	link(t, outside, s.dir, "folder")
	link(t, ".", s.dir, "loop")
	must.Equal(t, s.glob("*", ""), "No files found")
	must.Equal(t, s.grep("canary", "", ""), "No matches found")
	must.Contain(t, s.glob(outside+"/*", ""), "Sandbox.ReadPaths")
	must.Contain(t, s.glob("../*", ""), "Sandbox.ReadPaths")
	for _, path := range []string{outside, "file", "folder"} {
		s.readable = nil
		must.Contain(t, s.glob("*", path), "Sandbox.ReadPaths")
		must.Contain(t, s.grep("canary", path, ""), "Sandbox.ReadPaths")
		s.readable = []string{outside}
		must.Contain(t, s.grep("canary", path, ""), canary)
	}
}

func TestSearchOfUnusualFiles(t *testing.T) {
	s := newSession(t)
	must.OK(t, syscall.Mkfifo(filepath.Join(s.dir, "fifo"), 0o600))
	put(s.dir, "two\nlines", "x")
	must.Equal(t, s.grep("x", "", ""), `"two\nlines"`+"\nLine 1: x")
	must.Contain(t, s.grep("x", "fifo", ""), "not a regular file")
	s.readable = []string{"/"}
	must.Contain(t, s.glob("*", link(t, "/proc", s.dir, "proc")), "never open /proc")
}

func TestSearchWhileAFolderBecomesALink(t *testing.T) {
	s, outside := newSession(t), tempDir(t)
	put(outside, "file", canary)
	put(s.dir, "real/file", "inside")
	link(t, outside, s.dir, "link")
	ctx, stop := context.WithCancel(t.Context())
	var swapping sync.WaitGroup
	defer swapping.Wait()
	defer stop()
	swapping.Go(func() {
		for ctx.Err() == nil {
			for _, name := range []string{"/real", "/link"} {
				_ = os.Rename(s.dir+name, s.dir+"/swapped")
				_ = os.Rename(s.dir+"/swapped", s.dir+name)
			}
		}
	})
	for range 200 {
		must.NotContain(t, s.grep(".", "", "")+s.grep(".", "swapped", ""), canary)
	}
}

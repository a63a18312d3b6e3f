//go:build unix

package files_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

const canary = "the canary"

func link(t *testing.T, target, dir, name string) string {
	path := filepath.Join(dir, name)
	must.OK(t, os.Symlink(target, path))
	return path
}

func TestOutsideIsRefusedUntilAllowed(t *testing.T) {
	base := tempDir(t)
	s, outside := sessionIn(t, filepath.Join(base, "work")), filepath.Join(base, "work-other")
	must.OK(t, os.Mkdir(s.dir, 0o700))
	secret := put(outside, "secret", canary)
	for _, path := range []string{
		secret,
		"../work-other/secret",
		link(t, secret, s.dir, "absolute"),
		link(t, "../work-other/secret", s.dir, "relative"),
		link(t, outside, s.dir, "folder") + "/secret",
		link(t, "folder/../work-other/secret", s.dir, "chain"),
	} {
		s.readable, s.writable = nil, []string{s.dir}
		must.Contain(t, s.read(path), "Sandbox.ReadPaths")

		s.readable = []string{outside}
		must.Contain(t, s.read(path), canary)
		must.Contain(t, s.write(path, "x"), "Sandbox.WritePaths")
		must.Contain(t, s.edit(path, canary, "x"), "Sandbox.WritePaths")
		must.Equal(t, content(secret), canary)

		s.readable, s.writable = nil, []string{"/"}
		must.Contain(t, s.edit(path, canary, "x"), "updated")
		must.Equal(t, content(secret), "x")
		put(outside, "secret", canary)
	}
}

func TestNothingIsCreatedOutside(t *testing.T) {
	s, outside := newSession(t), tempDir(t)
	dangling := link(t, outside+"/a/new", s.dir, "dangling")
	must.Contain(t, s.write(dangling, "x"), "Sandbox.WritePaths")
	s.writable = append(s.writable, outside+"/a/new")
	must.Contain(t, s.write(dangling, "x"), "not found")
	must.Equal(t, len(must.Get(os.ReadDir(outside))), 0)

	s.writable = append(s.writable, outside)
	must.Contain(t, s.write(dangling, "x"), "Created")
	must.Equal(t, content(outside+"/a/new"), "x")
}

func TestRefusalsDoNotTellWhatExists(t *testing.T) {
	s, outside := newSession(t), tempDir(t)
	put(outside, "dir/file", canary)
	link(t, "loop", outside, "loop")
	answers := map[string]bool{}
	for _, name := range []string{"dir", "dir/file", "dir/file/below", "missing", "missing/below", "loop"} {
		path := filepath.Join(outside, name)
		answers[strings.ReplaceAll(s.read(path)+s.write(path, "x")+s.edit(path, "a", "b"), path, "")] = true
	}
	must.Equal(t, len(answers), 1)
	must.Contain(t, s.read(link(t, "loop", s.dir, "loop")), "form a loop")
}

func TestReadOnlyWorkspace(t *testing.T) {
	s := newSession(t)
	s.readable, s.writable = []string{s.dir}, nil
	path := put(s.dir, "f", canary)
	must.Contain(t, s.read("f"), canary)
	must.Contain(t, s.edit("f", canary, "x"), "Sandbox.ReadOnly")
	must.Contain(t, s.write("new", "x"), "Sandbox.ReadOnly")
	must.Equal(t, content(path), canary)
}

func TestOneAllowedFile(t *testing.T) {
	s, outside := newSession(t), tempDir(t)
	path := put(outside, "allowed", "a long text")
	before := must.Get(os.Stat(path))
	s.writable = append(s.writable, path)
	must.Contain(t, s.read(put(outside, "other", canary)), "Sandbox.ReadPaths")
	s.read(path)
	must.Contain(t, s.edit(path, "a long ", ""), "updated")
	must.Equal(t, content(path), "text")
	must.True(t, os.SameFile(before, must.Get(os.Stat(path))), "it is still the file that commands may write to")
}

func TestLinksInsideWork(t *testing.T) {
	base := tempDir(t)
	path := put(base, "deep/work/sub/f", "one")
	s := sessionIn(t, link(t, "deep/work", base, "alias"))
	s.writable = []string{filepath.Join(base, "deep")}
	absolute := link(t, path, s.dir, "absolute")
	must.Contain(t, s.read("../work/sub/f"), "1: one")
	must.Contain(t, s.edit("absolute", "one", "two"), "updated")
	must.Equal(t, content(path), "two")
	must.Equal(t, must.Get(os.Readlink(absolute)), path)
}

func TestReplacementIsAtomicAndKeepsModeAndOwner(t *testing.T) {
	s := newSession(t)
	path := put(s.dir, "script", "one")
	must.OK(t, os.Chmod(path, 0o771))
	uid := os.Getuid()
	if os.Chown(path, 12345, 12345) == nil {
		uid = 12345
	}
	earlier := filepath.Join(s.dir, "earlier")
	must.OK(t, os.Link(path, earlier))
	s.read(path)
	must.Contain(t, s.edit(path, "one", "two"), "updated")
	info := must.Get(os.Stat(path))
	must.Equal(t, info.Mode(), 0o771)
	must.Equal(t, int(info.Sys().(*syscall.Stat_t).Uid), uid)
	must.Equal(t, content(earlier), "one")
}

func TestFIFOsAreNotOpened(t *testing.T) {
	s := newSession(t)
	must.OK(t, syscall.Mkfifo(filepath.Join(s.dir, "fifo"), 0o600))
	for _, result := range []string{s.read("fifo"), s.write("fifo", "x"), s.edit("fifo", "a", "b")} {
		must.Contain(t, result, "not a regular file")
	}
	must.Contain(t, s.read("fifo/below"), "not a directory")
}

func TestTheHostsDescriptorsAreOutOfReach(t *testing.T) {
	s := newSession(t)
	s.writable = []string{"/"}
	file := must.Get(os.Open(put(s.dir, "f", canary)))
	defer func() { must.OK(t, file.Close()) }()
	must.Contain(t, s.read("f"), canary)
	fd := fmt.Sprint(file.Fd())
	for _, path := range []string{"/dev/fd/" + fd, "/proc/self/fd/" + fd, "/proc/self/root" + file.Name(), link(t, "/proc/self/fd/"+fd, s.dir, "link")} {
		must.Contain(t, s.read(path), "never open /proc")
		must.Contain(t, s.write(path, "x"), "never open /proc")
	}
}

// A command swaps a file or a folder for a link to the canary, or for a FIFO, while the tools use it.
func TestSwappedPaths(t *testing.T) {
	for name, c := range map[string]struct{ swapped, target, allowed string }{
		"file":                      {"sub/f", "f", "."},
		"folder":                    {"sub", ".", "."},
		"the allowed folder itself": {"sub", ".", "sub"},
		"the allowed file itself":   {"sub/f", "f", "sub/f"},
	} {
		t.Run(name, func(t *testing.T) {
			s, outside := newSession(t), tempDir(t)
			secret := put(outside, "f", canary+" text")
			put(s.dir, "sub/f", "inside text")
			s.writable = []string{filepath.Join(s.dir, c.allowed)}
			swapped, spare, fifo := filepath.Join(s.dir, c.swapped), filepath.Join(s.dir, "spare"), filepath.Join(s.dir, "fifo")
			toCanary := link(t, filepath.Join(outside, c.target), s.dir, "link")
			must.OK(t, syscall.Mkfifo(fifo, 0o600))

			ctx, stop := context.WithCancel(must.Context(t))
			var swapper sync.WaitGroup
			defer swapper.Wait()
			defer stop()
			swapper.Go(func() {
				for ctx.Err() == nil {
					for _, other := range []string{toCanary, fifo} {
						// A rename fails if a write got in between.
						_, _ = os.Rename(swapped, spare), os.Rename(other, swapped)
						_, _ = os.Rename(swapped, other), os.Rename(spare, swapped)
					}
					if _, err := os.Readlink(toCanary); err != nil { // a write replaced the link
						_, _ = os.Remove(toCanary), os.Symlink(filepath.Join(outside, c.target), toCanary)
					}
				}
			})

			for allowed, refused := 0, 0; allowed < 100 || refused < 100; {
				must.OK(t, ctx.Err())
				result := s.read("sub/f")
				must.NotContain(t, result, canary)
				if strings.Contains(result, "inside") {
					allowed++
					s.write("sub/f", "inside text")
				} else if strings.Contains(result, "Sandbox.ReadPaths") {
					refused++
				}
			}
			must.Equal(t, content(secret), canary+" text")
			must.Equal(t, len(must.Get(os.ReadDir(outside))), 1)
		})
	}
}

func TestHardLinksAreReported(t *testing.T) {
	s := newSession(t)
	path := put(s.dir, "f", "one")
	s.read(path)
	must.OK(t, os.Link(path, path+"1"))
	must.Contain(t, s.edit(path, "one", "two"), "updated", "hard links")
	must.OK(t, os.Link(path, path+"2"))
	must.Contain(t, s.write(path, "three"), "Updated", "hard links")
	must.NotContain(t, s.edit(path, "three", "four"), "hard links")
	must.Equal(t, content(path+"1"), "one")
	must.Equal(t, content(path+"2"), "two")
}

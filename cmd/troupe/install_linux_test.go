package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// An image is the file system that docs/operations.md describes, in a temporary folder.
type image struct {
	t    *testing.T
	root string
}

func (i image) path(name string) string { return filepath.Join(i.root, name) }

// newImage has only troupe and bash in bin.
func newImage(t *testing.T) image {
	i := image{t, t.TempDir()}
	for _, dir := range []string{filepath.Dir(i.root), i.root} {
		must.OK(t, os.Chmod(dir, 0o755))
	}
	for name, mode := range map[string]os.FileMode{"bin": 0o755, "state": 0o777, "workspace": 0o777, "tmp": 0o777} {
		must.OK(t, os.Mkdir(i.path(name), mode))
		must.OK(t, os.Chmod(i.path(name), mode))
	}
	// Copied, since it may lie in a folder that another user cannot enter.
	i.add("bin/troupe", must.Get(os.Executable()))
	must.OK(t, os.Symlink(must.Get(exec.LookPath("bash")), i.path("bin/bash")))
	return i
}

func (i image) add(name, from string) {
	must.OK(i.t, os.WriteFile(i.path(name), must.Get(os.ReadFile(from)), 0o700))
	must.OK(i.t, os.Chmod(i.path(name), 0o755))
}

// setCacheWrite sets the owner's write bit, to 0o200 or 0, on the cache's folders.
func (i image) setCacheWrite(bit os.FileMode) {
	must.OK(i.t, filepath.WalkDir(i.path("cache"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return os.Chmod(path, must.Get(entry.Info()).Mode()&^0o200|bit)
	}))
}

// command runs a program of the image, with no home folder. If the test is root, it runs as another user.
func (i image) command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(must.Context(i.t), i.path("bin/"+name), args...)
	cmd.Dir = i.path("workspace")
	cmd.Env = []string{
		asCommand + "=1", "GORACE=" + os.Getenv("GORACE"), "PATH=" + i.path("bin"), "TMPDIR=" + i.path("tmp"),
		"TROUPE_CACHE_DIR=" + i.path("cache"), "XDG_STATE_HOME=" + i.path("state"),
	}
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	}
	return cmd
}

func TestTheBundledRuntimeNeedsNothingInstalled(t *testing.T) {
	model, i := dshtest.Start(t), newImage(t)
	troupe := func(args ...string) string {
		cmd := i.command("troupe", args...)
		cmd.Env = append(cmd.Env, keyVariable+"=test", "DEEPSEEK_BASE_URL="+model.URL)
		output, err := cmd.CombinedOutput()
		must.True(t, err == nil, "troupe %v succeeds: %v: %s", args, err, output)
		return string(output)
	}
	must.Contain(t, troupe("run", "!bash echo $((6 * 7)) > answer; echo $(<answer)"), "← 42")
	must.Contain(t, troupe("install"), "nothing to install")
	_, err := os.Stat(i.path("cache"))
	must.Is(t, err, fs.ErrNotExist)
}

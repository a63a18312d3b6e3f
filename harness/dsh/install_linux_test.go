package dsh_test

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/must"
)

// onlyPip makes a shell script, under that name, the only program on PATH.
func onlyPip(t *testing.T, name, script string) {
	bin := t.TempDir()
	// It is written by a child, since a file that this program had open for writing might not be executable yet.
	write := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, filepath.Join(bin, name))
	write.Stdin = strings.NewReader("#!/bin/sh\ncase $* in *--version) exit 0;; esac\n" + script)
	must.OK(t, write.Run())
	t.Setenv("PATH", bin)
}

func entriesOf(dir string) string {
	var names []string
	for _, entry := range must.Get(os.ReadDir(dir)) {
		names = append(names, entry.Name())
	}
	return strings.Join(names, " ")
}

func TestInstallSaysWhatIsWrongAndLeavesNothing(t *testing.T) {
	wrong := filepath.Join(t.TempDir(), "wrong.whl")
	must.OK(t, os.WriteFile(wrong, []byte("another file"), 0o600))
	const saveWrongWheel = `while [ "$1" != --dest ]; do [ "$1" = --platform ] && tag=$2; shift; done
		echo >"$2/deepseek_harness_runtime_bin-` + dsh.Version + `-py3-none-$tag.whl"`
	for name, c := range map[string]struct {
		program, script, wheel string
		says                   []string
	}{
		"no pip":             {program: "other", says: []string{"no pip on PATH", "pip download", dsh.Version}},
		"pip3 fails":         {program: "pip3", script: `echo "no index for $*" >&2; exit 1`, says: []string{"no index for download", "--no-deps", "--only-binary"}},
		"python3's pip":      {program: "python3", script: `echo "ran $*" >&2; exit 1`, says: []string{"ran -m pip download"}},
		"pip gets another":   {program: "pip", script: saveWrongWheel, says: []string{"is not the published", "SHA-256"}},
		"the wheel is wrong": {program: "pip", wheel: wrong, says: []string{wrong, "SHA-256"}},
		"the wheel is gone":  {program: "pip", wheel: wrong + ".gone", says: []string{"no such file"}},
	} {
		t.Run(name, func(t *testing.T) {
			onlyPip(t, c.program, c.script)
			cache := t.TempDir()
			_, err := dsh.Install(must.Context(t), dsh.Options{CacheDir: cache, Wheel: c.wheel})
			must.True(t, err != nil, "it fails")
			must.Contain(t, err.Error(), c.says...)
			must.Equal(t, entriesOf(cache), "dsh.lock")
		})
	}
}

// cancelOnWrite ends a context at the first line of progress.
type cancelOnWrite struct {
	cancel func()
	said   string
}

func (w *cancelOnWrite) Write(p []byte) (int, error) {
	w.said += string(p)
	w.cancel()
	return len(p), nil
}

func TestInstallWaitsForAnotherProgramUntilItIsCancelled(t *testing.T) {
	cache := t.TempDir()
	lock := must.Get(os.Create(filepath.Join(cache, "dsh.lock")))
	defer func() { must.OK(t, lock.Close()) }()
	must.OK(t, flock.Try(lock, flock.Exclusive))

	ctx, cancel := context.WithCancel(must.Context(t))
	defer cancel()
	progress := &cancelOnWrite{cancel: cancel}
	_, err := dsh.Install(ctx, dsh.Options{CacheDir: cache, Progress: progress})
	must.Is(t, err, context.Canceled)
	must.Contain(t, progress.said, "Waiting for another program")
}

func TestLaunchRefusesBadOptionsBeforeItInstalls(t *testing.T) {
	cache := t.TempDir()
	_, err := dsh.Launch(must.Context(t), dsh.Options{CacheDir: cache, Profile: "--help"})
	must.Is(t, err, harness.ErrInvalid)
	_, err = dsh.Launch(must.Context(t), dsh.Options{CacheDir: cache, Patches: []string{filepath.Join(cache, "absent.yml")}})
	must.Is(t, err, fs.ErrNotExist)
	must.Equal(t, entriesOf(cache), "")
}

func TestRealLaunchKeepsItsFoldersPrivate(t *testing.T) {
	dshtest.Require(t)
	state := filepath.Join(t.TempDir(), "troupe")
	t.Setenv("XDG_STATE_HOME", filepath.Dir(state))
	launch := must.Get(dsh.Launch(t.Context(), dsh.Options{}))
	must.Equal(t, launch.StateDir, filepath.Join(state, "dsh"))
	want := []string{must.Get(dsh.Install(t.Context(), dsh.Options{})), state}
	must.True(t, slices.Equal(launch.Private, want), "%v is %v", launch.Private, want)
}

// One test takes an installation through its life, since each install takes seconds.
func TestRealInstallIsMadeOnceSharedAndRepaired(t *testing.T) {
	dshtest.Require(t)
	defer syscall.Umask(syscall.Umask(0o077))
	cache := filepath.Join(t.TempDir(), "new", "cache")
	downloads := t.TempDir()
	pip := exec.CommandContext(t.Context(), "python3", "-m", "pip", "download", "--quiet", "--no-deps", "--dest", downloads, "deepseek-harness-runtime-bin=="+dsh.Version)
	if output, err := pip.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	t.Setenv("PATH", "")
	var progress strings.Builder
	opts := dsh.Options{CacheDir: cache, Home: t.TempDir(), Wheel: filepath.Join(downloads, entriesOf(downloads))}

	var installs sync.WaitGroup
	var said [3]strings.Builder
	for i := range said {
		opts := opts
		opts.Progress = &said[i]
		installs.Go(func() {
			if _, err := dsh.Install(t.Context(), opts); err != nil {
				t.Error(err)
			}
		})
	}
	installs.Wait()
	must.Equal(t, strings.Count(said[0].String()+said[1].String()+said[2].String(), "Installing"), 1)
	must.OK(t, filepath.WalkDir(filepath.Dir(cache), func(path string, entry fs.DirEntry, err error) error {
		mode := must.Get(entry.Info()).Mode().Perm()
		must.True(t, mode == 0o755 || mode == 0o644 && !entry.IsDir() || entry.Name() == "dsh.lock", "all can read %s, which is %v", path, mode)
		return err
	}))

	opts.Progress = &progress
	executable := must.Get(dsh.Launch(t.Context(), opts)).Command
	ripgrep, withoutWheel := executable+"-rg", dsh.Options{CacheDir: cache}
	must.OK(t, os.Chtimes(ripgrep, time.Now(), time.Now())) // as a copy of the folder would
	must.Get(dsh.Install(t.Context(), withoutWheel))

	isDamaged := func(says string) {
		t.Helper()
		_, err := dsh.Install(t.Context(), withoutWheel)
		must.True(t, err != nil, "it notices the damage")
		must.Contain(t, err.Error(), "damaged", says)
	}
	must.OK(t, os.Chmod(executable, 0o644))
	isDamaged("no longer executable")
	must.OK(t, os.Chmod(executable, 0o755))
	original := must.Get(os.ReadFile(ripgrep))
	must.OK(t, os.WriteFile(ripgrep, make([]byte, len(original)), 0o755))
	isDamaged("-rg has changed")
	must.OK(t, os.Remove(ripgrep))
	isDamaged("no such file")

	must.OK(t, os.MkdirAll(filepath.Join(cache, "dsh-unfinished-1", "dsh"), 0o700)) // as a killed install leaves it
	must.Equal(t, progress.String(), "")
	dir := must.Get(dsh.Install(t.Context(), opts))
	must.Contain(t, progress.String(), "damaged", "Installing")
	must.True(t, slices.Equal(must.Get(os.ReadFile(ripgrep)), original), "ripgrep is repaired")
	must.Equal(t, entriesOf(cache), filepath.Base(dir)+" dsh.lock")
}

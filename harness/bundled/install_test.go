//go:build unix

package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
)

// fakeTools puts shell scripts, and nothing else, on PATH.
func fakeTools(t *testing.T, scripts map[string]string) {
	t.Helper()
	dir := t.TempDir()
	for name, script := range scripts {
		must.OK(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/bin:/usr/bin\n"+script), 0o700))
	}
	t.Setenv("PATH", dir)
}

func installs(cache string) (names []string) {
	for _, entry := range must.Get(os.ReadDir(cache)) {
		if name, _, dashed := strings.Cut(entry.Name(), "-"); dashed {
			names = append(names, name)
		}
	}
	return names
}

func TestLaunchSaysWhatIsMissing(t *testing.T) {
	for want, scripts := range map[string]map[string]string{
		"no node on PATH":      {},
		"v20.20.2, too old":    {"node": "echo v20.20.2"},
		"v22.18.0, too old":    {"node": "echo v22.18.0"},
		"v23.11.0, which":      {"node": "echo v23.11.0"},
		"not tell its version": {"node": "exit 1"},
		"no npm on PATH":       {"node": "echo v22.19.0"},
	} {
		fakeTools(t, scripts)
		_, err := bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), CacheDir: t.TempDir()})
		must.Contain(t, fmt.Sprint(err), want, "install Node.js 22.19 or newer")
	}
	_, err := bundled.Launch(t.Context(), bundled.Options{BaseURL: "localhost:8080"})
	must.Is(t, err, harness.ErrInvalid)
}

func TestRacingProgramsInstallOnce(t *testing.T) {
	home := t.TempDir()
	t.Setenv("XDG_STATE_HOME", home)
	count := filepath.Join(home, "count")
	fakeTools(t, map[string]string{"node": "echo v24.0.0", "npm": `echo "$*" >> '` + count + `'`})
	opts := bundled.Options{CacheDir: t.TempDir()}
	must.OK(t, os.Mkdir(filepath.Join(opts.CacheDir, "unfinished-1"), 0o700))

	var racers sync.WaitGroup
	for range 8 {
		racers.Go(func() { must.Get(os.Stat(must.Get(bundled.Launch(t.Context(), opts)).Args[1])) })
	}
	racers.Wait()
	calls := string(must.Get(os.ReadFile(count)))
	must.Equal(t, strings.Count(calls, "\n"), 1)
	must.Contain(t, calls, "ci --ignore-scripts --omit=dev")
	must.Equal(t, fmt.Sprint(installs(opts.CacheDir)), "[runtime]")
	must.Equal(t, must.Get(os.Stat(filepath.Join(home, "troupe"))).Mode().Perm(), 0o700)

	_, err := harness.New(harness.Config{Launch: must.Get(bundled.Launch(t.Context(), opts)), Workspace: home})
	must.Contain(t, fmt.Sprint(err), "Workspace", "contains the runtime's state folder")
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestInterruptedInstallLeavesNothing(t *testing.T) {
	opts := bundled.Options{StateDir: t.TempDir(), CacheDir: t.TempDir()}
	fakeTools(t, map[string]string{"node": "echo v24.0.0", "npm": "echo no network >&2; exit 1"})
	_, err := bundled.Launch(t.Context(), opts)
	must.Contain(t, fmt.Sprint(err), "no network")

	fakeTools(t, map[string]string{"node": "echo v24.0.0", "npm": "mkdir node_modules; echo halfway; exec sleep 600"})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts.Progress = writerFunc(func(p []byte) {
		if strings.Contains(string(p), "halfway") {
			cancel()
		}
	})
	_, err = bundled.Launch(ctx, opts)
	must.Is(t, err, context.Canceled)
	must.Equal(t, len(installs(opts.CacheDir)), 0)
}

// withPackages makes npm install a script and a program.
func withPackages(t *testing.T) {
	fakeTools(t, map[string]string{
		"node": "echo v24.0.0",
		"npm":  "mkdir -p node_modules/a && cd node_modules/a && echo code > index.js && echo code > program && chmod u+x program",
	})
}

func TestDamageIsRepairedOrNamed(t *testing.T) {
	const script = "node_modules/a/index.js"
	for name, damage := range map[string]func(dir string) error{
		"a package is gone":   func(dir string) error { return os.RemoveAll(filepath.Join(dir, "node_modules")) },
		"a file is empty":     func(dir string) error { return os.Truncate(filepath.Join(dir, "main.js"), 0) },
		"a file has changed":  func(dir string) error { return os.WriteFile(filepath.Join(dir, script), []byte("coda\n"), 0o600) },
		"the list is cut":     func(dir string) error { return os.Truncate(filepath.Join(dir, "checksums.json"), 20) },
		"the folder is empty": func(dir string) error { return errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)) },
	} {
		t.Run(name, func(t *testing.T) {
			var progress strings.Builder
			opts := bundled.Options{StateDir: t.TempDir(), CacheDir: t.TempDir(), Progress: &progress}
			withPackages(t)
			dir := must.Get(bundled.Install(t.Context(), opts))

			fakeTools(t, map[string]string{"node": "echo v24.0.0"})
			must.Get(bundled.Launch(t.Context(), opts))
			must.OK(t, damage(dir))
			_, err := bundled.Launch(t.Context(), opts)
			must.Contain(t, fmt.Sprint(err), "is damaged", dir, "no npm", "'troupe install'")

			withPackages(t)
			must.Get(bundled.Launch(t.Context(), opts))
			must.Contain(t, progress.String(), "is damaged")
			must.Equal(t, string(must.Get(os.ReadFile(filepath.Join(dir, script)))), "code\n")
			must.Equal(t, fmt.Sprint(installs(opts.CacheDir)), "[runtime]")
		})
	}
}

func TestARuntimeThatCannotStartIsNotInstalled(t *testing.T) {
	fakeTools(t, map[string]string{"node": `[ "$1" = --version ] && echo v24.0.0 || { echo Cannot find package >&2; exit 1; }`, "npm": ""})
	cache := t.TempDir()
	_, err := bundled.Install(t.Context(), bundled.Options{CacheDir: cache})
	must.Contain(t, fmt.Sprint(err), "does not start", "Cannot find package")
	must.Equal(t, len(installs(cache)), 0)
}

func TestEveryoneCanReadAnInstallation(t *testing.T) {
	withPackages(t)
	for _, umask := range []int{0o077, 0} {
		cache := filepath.Join(t.TempDir(), "opt", "troupe")
		t.Setenv("TROUPE_CACHE_DIR", cache)
		usual := syscall.Umask(umask)
		dir, err := bundled.Install(t.Context(), bundled.Options{})
		syscall.Umask(usual)
		must.OK(t, err)
		must.Equal(t, filepath.Dir(dir), cache)
		for name, want := range map[string]os.FileMode{
			"../..": 0o755, "..": 0o755, ".": 0o755, "checksums.json": 0o644, "main.js": 0o644,
			"node_modules/a": 0o755, "node_modules/a/index.js": 0o644, "node_modules/a/program": 0o755,
		} {
			must.Equal(t, must.Get(os.Stat(filepath.Join(dir, name))).Mode().Perm(), want)
		}
	}
}

func TestEveryScriptButTheLintersIsInstalled(t *testing.T) {
	withPackages(t)
	dir := must.Get(bundled.Install(t.Context(), bundled.Options{CacheDir: t.TempDir()}))
	want := must.Get(fs.Glob(os.DirFS("runtime"), "*.js"))
	want = slices.DeleteFunc(want, func(name string) bool { return name == "eslint.config.js" })
	must.Equal(t, fmt.Sprint(must.Get(fs.Glob(os.DirFS(dir), "*.js"))), fmt.Sprint(want))
}

func TestACompositionIsCopiedIntoTheStateFolder(t *testing.T) {
	withPackages(t)
	opts := bundled.Options{StateDir: t.TempDir(), CacheDir: t.TempDir(), Composition: filepath.Join(t.TempDir(), "own.yml")}
	must.OK(t, os.WriteFile(opts.Composition, []byte("\ufeff[]"), 0o600))
	copied := must.Get(bundled.Launch(t.Context(), opts)).Args[2]
	must.OK(t, os.Remove(opts.Composition))
	must.True(t, strings.HasPrefix(copied, opts.StateDir), "%s is in the state folder", copied)
	must.Equal(t, string(must.Get(os.ReadFile(copied))), "[]")
}

func TestUsersInstallNoDevelopmentPackages(t *testing.T) {
	modules := filepath.Join(filepath.Dir(must.Get(bundled.Launch(must.Context(t), newSite(t).opts)).Args[1]), "node_modules")
	must.Get(os.Stat(filepath.Join(modules, "@deepseek-ai", "dsh-agent")))
	for _, name := range []string{"@deepseek-ai/dsh-sdk-client", "typescript"} {
		_, err := os.Stat(filepath.Join(modules, name))
		must.Is(t, err, os.ErrNotExist)
	}
}

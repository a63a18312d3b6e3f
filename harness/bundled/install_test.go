//go:build unix

package bundled_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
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
		racers.Go(func() { must.Get(os.Stat(must.Get(bundled.Launch(t.Context(), opts)).Args[0])) })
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

func TestUsersInstallNoDevelopmentPackages(t *testing.T) {
	modules := filepath.Join(filepath.Dir(must.Get(bundled.Launch(must.Context(t), newSite(t).opts)).Args[0]), "node_modules")
	must.Get(os.Stat(filepath.Join(modules, "@deepseek-ai", "dsh-agent")))
	for _, name := range []string{"@deepseek-ai/dsh-sdk-client", "typescript"} {
		_, err := os.Stat(filepath.Join(modules, name))
		must.Is(t, err, os.ErrNotExist)
	}
}

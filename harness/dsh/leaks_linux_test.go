package dsh_test

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func filesUnder(t *testing.T, dir string) (files int) {
	t.Helper()
	must.OK(t, filepath.WalkDir(dir, func(string, fs.DirEntry, error) error { files++; return nil }))
	return files
}

func (s live) oneShots(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("counts descriptors and processes in /proc")
	}
	h, name := s.h, rand.Text()
	run := func(prompt string, times int) {
		for _, outcome := range h.RunAll(t.Context(), slices.Repeat([]string{prompt}, times), harness.WithParallel(4)) {
			must.OK(t, outcome.Err)
		}
	}
	descriptors := func() int { return len(must.Get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", h.Stats().Runtimes[0].PID)))) }
	leaveRunning := fmt.Sprintf("!bash (exec -a %s sleep 600) >/dev/null 2>&1 &", name)
	run(leaveRunning, 1)
	openBefore, filesBefore := descriptors(), filesUnder(t, s.Home)

	run("!say hi", 24)
	run(leaveRunning, 8)
	must.Eventually(t, func() bool { return !must.Running(name) })
	must.Eventually(t, func() bool { return descriptors() < openBefore+8 }) // idle connections to the gateway stay
	must.Eventually(t, func() bool { return filesUnder(t, s.Home) <= filesBefore })
	must.Equal(t, len(s.logs()), 0)
}

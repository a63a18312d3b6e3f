package harness_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// staggered answers its handshake only once the folder $READY has a file that is named after its pid.
var staggered = harnesstest.Register("staggered", harnesstest.Runtime{
	Turn: obey,
	Intercept: func(method string, _ json.RawMessage) (any, error) {
		if method == wire.MethodInitialize {
			awaitFile(filepath.Join(os.Getenv("READY"), strconv.Itoa(os.Getpid())))
		}
		return nil, harnesstest.ErrServe
	},
})

// awaitFile is for a fake that cannot ask the test.
func awaitFile(path string) {
	for _, err := os.Stat(path); err != nil; _, err = os.Stat(path) {
		time.Sleep(time.Millisecond)
	}
}

// A coldPool has three runtimes that are starting, and 50 runs that wait for them.
type coldPool struct {
	*testHarness
	ready string
	pids  []int
}

func newColdPool(t *testing.T, initializeTimeout time.Duration) coldPool {
	t.Helper()
	p := coldPool{ready: t.TempDir()}
	p.testHarness = newRig(t, harness.Config{Launch: staggered.Launch("READY=" + p.ready), Runtimes: 3, InitializeTimeout: initializeTimeout})
	for range 50 {
		runtest.Begin(t.Context(), p, "gate g")
	}
	p.until(func(s harness.Stats) bool {
		p.pids = []int{s.Runtimes[0].PID, s.Runtimes[1].PID, s.Runtimes[2].PID}
		return s.Queued == 50 && !slices.Contains(p.pids, 0)
	})
	return p
}

func (p coldPool) finishStart(runtime int) {
	must.OK(p.t, os.WriteFile(filepath.Join(p.ready, strconv.Itoa(p.pids[runtime])), nil, 0o600))
}

func (p coldPool) awaitRuns(want [3]int) {
	p.t.Helper()
	p.until(func(s harness.Stats) bool {
		return [3]int{s.Runtimes[0].Runs, s.Runtimes[1].Runs, s.Runtimes[2].Runs} == want
	})
}

func TestRunsOnAColdPoolAreSpread(t *testing.T) {
	p := newColdPool(t, time.Hour)
	for runtime, want := range [][3]int{{17, 0, 0}, {17, 17, 0}, {17, 17, 16}} {
		p.finishStart(runtime)
		p.awaitRuns(want)
	}
}

func TestRunsDoNotWaitForAStartThatFailed(t *testing.T) {
	p := newColdPool(t, time.Hour)
	p.finishStart(0)
	p.awaitRuns([3]int{17, 0, 0})
	must.OK(t, must.Get(os.FindProcess(p.pids[2])).Kill())
	p.awaitRuns([3]int{25, 0, 0})
}

func TestRunsDoNotWaitLongForAStartThatHangs(t *testing.T) {
	t.Parallel()
	p := newColdPool(t, 20*time.Second)
	p.finishStart(0)
	p.awaitRuns([3]int{50, 0, 0})
	must.Equal(t, p.Stats().Restarts, 0)
}

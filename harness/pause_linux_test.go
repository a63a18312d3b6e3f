package harness_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

const (
	pausedRuns    = 20
	pausedTimeout = 3 * time.Second
)

// pausesItsHost waits for pausedRuns prompts. Then it stops its host for longer
// than the host's request timeout, and answers them all meanwhile.
var pausesItsHost = func() harnesstest.Fake {
	var arrived sync.WaitGroup
	arrived.Add(pausedRuns)
	pause := sync.OnceFunc(func() {
		must.Get(0, syscall.Kill(os.Getppid(), syscall.SIGSTOP))
		// The signal takes a while. A host that had its answers by then would end this process, and stay stopped.
		for status := fmt.Sprintf("/proc/%d/status", os.Getppid()); !bytes.Contains(must.Get(os.ReadFile(status)), []byte("(stopped)")); {
			runtime.Gosched()
		}
		time.AfterFunc(pausedTimeout+time.Second, func() { _ = syscall.Kill(os.Getppid(), syscall.SIGCONT) })
	})
	return harnesstest.Register("pauses-its-host", harnesstest.Runtime{Intercept: func(method string, _ json.RawMessage) (any, error) {
		if method == wire.MethodPrompt {
			arrived.Done()
			arrived.Wait()
			pause()
		}
		return nil, harnesstest.ErrServe
	}})
}()

// The "paused" program prints how many of its runs ended with each kind of error.
var _ = func() bool {
	roles["paused"] = func() {
		h := must.Get(harness.New(harness.Config{Launch: pausesItsHost.Launch(), RequestTimeout: pausedTimeout}))
		kinds := map[string]int{}
		for _, outcome := range h.RunAll(context.Background(), runtest.Numbered("job", pausedRuns)) {
			kinds[harness.ErrorKind(outcome.Err)]++
		}
		fmt.Print(kinds, h.Close())
	}
	return true
}()

func TestAnswersThatCameDuringAPauseCount(t *testing.T) {
	host := exec.CommandContext(must.Context(t), os.Args[0])
	host.Env = append(os.Environ(), "TEST_ROLE=paused", "GORACE=atexit_sleep_ms=0")
	must.Equal(t, string(must.Get(host.Output())), fmt.Sprintf("map[ok:%d] <nil>", pausedRuns))
}

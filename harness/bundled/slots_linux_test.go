package bundled_test

import (
	"context"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestNoRunTakesEveryCommandSlot(t *testing.T) {
	slots := max(64, 16*runtime.GOMAXPROCS(0))
	s := newSite(t)
	h := s.harness(harness.Config{})
	const sleeps, subagents = "!bash : >$(mktemp running-XXXXXX); sleep 600", 70
	s.callsOnce("!hog", repeated(subagents, "subagent", `{"prompt":"`+sleeps+`"}`)...)
	running := func() int { return len(must.Get(filepath.Glob(s.workspace + "/running-*"))) }
	share := min(slots/4, subagents)

	ctx, cancel := context.WithCancel(t.Context())
	outcome := runtest.Begin(ctx, h, "!hog")
	must.Eventually(t, func() bool { return s.Calls(sleeps) == subagents && running() >= share })
	runtest.Expect(t, h, "!bash echo beside", "beside\n")
	must.Equal(t, running(), share)
	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
}

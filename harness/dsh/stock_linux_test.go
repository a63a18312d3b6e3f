package dsh_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestStockResumeOutlastsItsTimeout(t *testing.T) {
	t.Parallel() // it mostly waits
	cfg := harness.Config{Launch: dshtest.Plain(t, dshtest.Start(t).URL, dsh.Options{}), Workspace: t.TempDir()}
	first := newStock(t, cfg)
	runtest.Expect(t, first.Session("chat"), "!say one", "one")
	must.OK(t, first.Close())

	cfg.RequestTimeout, cfg.ProbeAfter = 5*time.Second, time.Hour
	h := newStock(t, cfg)
	must.OK(t, h.Start(must.Context(t)))
	chat, pid := h.Session("chat"), h.Stats().Runtimes[0].PID
	must.OK(t, syscall.Kill(pid, syscall.SIGSTOP))
	must.As[*harness.RequestTimeoutError](t, runtest.Failure(t, chat, "!say lost"))
	must.OK(t, syscall.Kill(pid, syscall.SIGCONT))
	runtest.Expect(t, chat, "!recall", "!say one")
	must.Equal(t, h.Stats().Runtimes[0].PID, pid)
}

package main

import (
	"context"
	"fmt"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestAServerIsDetachedAndNeverLeftBehind(t *testing.T) {
	a := quietApp(t)
	servers := must.Get(startServers(t, a, object{"a": stdioServer("stubborn")}))
	var pid, child int
	must.Get(fmt.Sscan(callTool(t, servers, "a__expand", "$pid $CHILD"), &pid, &child))
	must.Equal(t, must.Get(syscall.Getpgid(pid)), pid) // so Ctrl-C does not reach it
	must.OK(t, a.closeAll())
	must.True(t, !must.Alive(pid) && !must.Alive(child), "the server and its child have ended")
}

func TestAServerThatNeverAnswersCanBeInterrupted(t *testing.T) {
	a := quietApp(t)
	var interrupt func()
	a.draining, interrupt = context.WithCancel(a.draining)
	interrupt()
	_, err := startServers(t, a, object{"a": stdioServer("mute")})
	must.Is(t, err, context.Canceled)
}

func TestRealAServerEndsWhenTheCommandIsKilled(t *testing.T) {
	onBundled(t)
	file := mcpFile(t, object{"a": stdioServer("stubborn")})
	jobs, out := tempFile(t, "jobs", `!tool a__expand {"text": "$pid $CHILD"}`, "!hold open"), resultsPath(t)
	term := inTerminal(t, "batch", jobs, "--out", out, "-p", "1", "--mcp", file, "--state-dir", t.TempDir())
	term.screen.await(t, "] 1/2, ")
	var pid, child int
	must.Get(fmt.Sscan(lastRows(out)["1"].Response, &pid, &child))
	must.True(t, must.Alive(pid) && must.Alive(child), "the server and its child are running")
	must.OK(t, term.process.Kill())
	term.wait()
	must.Eventually(t, func() bool { return !must.Alive(pid) && !must.Alive(child) })
}

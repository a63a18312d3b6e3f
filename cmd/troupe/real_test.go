package main

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// onBundled returns a function that runs a command line on the bundled runtime and a scripted model.
func onBundled(t *testing.T) func(args ...string) *invocation {
	return onModel(t, dshtest.Start(t))
}

func onModel(t *testing.T, model *dshtest.Model) func(args ...string) *invocation {
	state := t.TempDir()
	t.Setenv("DEEPSEEK_BASE_URL", model.URL)
	t.Setenv(keyVariable, "test")
	t.Chdir(t.TempDir())
	return func(args ...string) *invocation { return invoke(t, append(args, "--state-dir", state)...) }
}

func TestRealSessionsOutliveTheCommand(t *testing.T) {
	troupe := onBundled(t)
	troupe("run", "--session", "talk", "!bash echo hi").exits(exitOK, "→ bash", "← hi")
	must.Equal(t, troupe("run", "--session", "talk", "!recall").exits(exitOK).stdout.String(), "!bash echo hi\n")
	must.Contain(t, troupe("sessions").exits(exitOK).stdout.String(), "\ntalk ")

	troupe("sessions", "rm", "talk").exits(exitOK)
	troupe("sessions", "rm", "talk").exits(exitFailed, `no session "talk"`)
	troupe("sessions").exits(exitOK, "no saved sessions")
}

func TestRealBatchResumesItsSessions(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	first, second := inSession("s", "!say one"), `{"prompt":"!401"}`
	troupe("batch", tempFile(t, "jobs", first, second), "--out", out, "-p", "1").exits(exitFailed, "HTTP 401")
	jobs := tempFile(t, "jobs", first, `{"prompt":"!say two"}`, inSession("s", "!recall"))
	troupe("batch", jobs, "--out", out, "--resume").exits(exitOK)
	must.Equal(t, outcomes(t, out), "1=one 2!auth 2=two 3=!say one")

	troupe("batch", jobs, "--out", resultsPath(t)).exits(exitOK, "saved history of 1 session")
}

func TestRealRunShowsThatTheModelCallWaits(t *testing.T) {
	model := dshtest.Start(t)
	var refused atomic.Bool
	model.Handle("!busy", func(call *harnesstest.ModelCall) {
		if refused.Swap(true) {
			call.Say("at last")
		} else {
			call.Fail(http.StatusTooManyRequests, "slow down")
		}
	})
	c := onModel(t, model)("run", "!busy").exits(exitOK, "… waiting ", "attempt 1 failed with RATE_LIMIT (HTTP 429)\n")
	must.Equal(t, c.stdout.String(), "at last\n")
}

func TestRealAPipeGetsOnlyWholeReplies(t *testing.T) {
	model := dshtest.Start(t)
	troupe := onModel(t, model)
	var calls atomic.Int32
	model.Handle("!cut", func(call *harnesstest.ModelCall) {
		if calls.Add(1)%2 == 1 {
			call.Stream("broken") // and the stream breaks off
		} else {
			call.Say("whole ", "reply")
		}
	})
	must.Equal(t, troupe("run", "!cut").exits(exitOK).stdout.String(), "whole reply\n")
	must.Equal(t, troupe("run", "--stream", "!cut").exits(exitOK).stdout.String(), "broken\nwhole reply\n")
	must.Equal(t, troupe("run", "!cap").exits(exitFailed).stdout.String(), "cut short\n")

	streaming := troupe("run", "--stream", "!drip gate")
	streaming.stdout.await(t, "drip")
	model.Gate("gate").Open()
	streaming.exits(exitOK)
}

func TestRealANodeTakes64RunsAndShowsNoProcess(t *testing.T) {
	becomeNewUser(t)
	node := onBundled(t)("node", "--listen", "127.0.0.1:0", "--verbose")
	node.stderr.await(t, "node joined")
	table := invoke(t, "status", "--nats", listeningAt.FindString(node.stderr.String())).exits(exitOK).stdout.String()
	node.drain()
	must.Contain(t, strings.Join(strings.Fields(table), " "), "serving 0/64", "runtime 1 - ready")
	must.Contain(t, node.stderr.String(), "runtime ready")
	must.NotContain(t, node.stderr.String(), `"pid"`)
}

func TestRealAnotherProviderIsRefused(t *testing.T) {
	onBundled(t)("run", "--provider", "other", "hi").exits(exitUsage, `no Provider "other"`)
}

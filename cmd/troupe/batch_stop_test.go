package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestARefusedKeyOrAnEmptyBalanceStopsABatch(t *testing.T) {
	for prompt, c := range map[string]struct{ kind, says string }{"fail": {"auth", "refused the API key"}, "broke": {"no_balance", "has no balance"}} {
		out := resultsPath(t)
		invoke(t, onObedient("batch", tempFile(t, "jobs", "a", prompt, "c"), "--out", out, "-p", "1", "--retries", "3")...).exits(exitFailed, c.says, "1 not started")
		must.Equal(t, lastRows(out)["2"].Attempts, 1)
		invoke(t, onObedient("batch", tempFile(t, "jobs", "a", "b", "c"), "--out", out, "--resume")...).exits(exitOK)
		must.Equal(t, outcomes(t, out), "1=a 2!"+c.kind+" 2=b 3=c")
	}
}

func TestOneNodeWithoutBalanceDoesNotStopABatch(t *testing.T) {
	becomeNewUser(t)
	first, url := startEmbedded(t)
	defer first.drain()
	defer startNode(t, "--nats", url).drain()
	out := resultsPath(t)
	invoke(t, "batch", tempFile(t, "jobs", "broke", "b", "c"), "--out", out, "-p", "1", "--nats", url).exits(exitFailed, "2 succeeded, 1 failed")
	must.Equal(t, outcomes(t, out), "1!try_again 2=b 3=c")
}

func TestFailuresInARowStopABatchAndResumeGoesPastThem(t *testing.T) {
	out := resultsPath(t)
	args := onObedient("batch", tempFile(t, "jobs", "break", "break", "a", "break", "break", "break", "b"), "--out", out, "-p", "1", "--max-failures", "3", "--resume")
	invoke(t, args...).exits(exitFailed, "3 jobs failed in a row", "1 succeeded, 5 failed, 1 not started")
	invoke(t, args...).exits(exitFailed, "1 succeeded, 3 failed, 2 not started")
	must.Equal(t, lastRows(out)["7"].Response, "b")

	many := tempFile(t, "jobs", slices.Repeat([]string{"break"}, 12)...)
	invoke(t, onObedient("batch", many, "--out", resultsPath(t), "-p", "1")...).exits(exitFailed, "10 failed, 2 not started")
	invoke(t, onObedient("batch", many, "--out", resultsPath(t), "-p", "1", "--max-failures", "0")...).exits(exitFailed, "12 failed in")
}

func TestRetries(t *testing.T) {
	flaky := func() string { return "flaky " + filepath.Join(t.TempDir(), "tried") }
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", flaky()), "--out", out)...).exits(exitFailed)
	must.Equal(t, lastRows(out)["1"].Attempts, 1)

	out = resultsPath(t)
	file := tempFile(t, "jobs", fmt.Sprintf(`{"prompt":%q}`, flaky()), `{"prompt":"break"}`, inSession("s", flaky()))
	invoke(t, onObedient("batch", file, "--out", out, "--retries", "1")...).exits(exitFailed, "45 tokens")
	must.Equal(t, outcomes(t, out), "1=trying 2!turn 3!turn")
	rows := lastRows(out)
	must.Equal(t, fmt.Sprint(rows["1"].Attempts, rows["2"].Attempts, rows["3"].Attempts, rows["1"].Usage.Total()), "2 2 1 30")
	must.Contain(t, invoke(t, "show", out, "1").exits(exitOK).stdout.String(), "out of order", "prompt, attempt 2", "2 attempts")
}

func TestTotalTokensCountAcrossResume(t *testing.T) {
	out, file := resultsPath(t), tempFile(t, "jobs", strings.Fields("a b c d")...)
	spend := func(tokens string) *invocation {
		return invoke(t, onObedient("batch", file, "--out", out, "-p", "1", "--resume", "--price", "1000,0,4000", "--total-tokens", tokens)...)
	}
	spend("20").exits(exitFailed, "2 succeeded, 0 failed, 2 not started", "30 tokens, cost 0.0600", "20 tokens of --total-tokens are used up", "with a higher --total-tokens")
	spend("30").exits(exitFailed, "0 succeeded, 0 failed, 2 not started", "are used up")
	spend("60").exits(exitOK, "2 succeeded")
	must.Equal(t, *lastRows(out)["4"].Cost, 0.03)
}

func TestTotalTokensStopAJobThatIsRunning(t *testing.T) {
	out := resultsPath(t)
	file := tempFile(t, "jobs", strings.Replace(newHold(t).prompt, "hold", "spend", 1), "b")
	invoke(t, onObedient("batch", file, "--out", out, "-p", "1", "--total-tokens", "30")...).exits(exitFailed, "30 tokens,")
	must.Equal(t, outcomes(t, out), "1!stopped")
}

func TestJobsThatWaitForANodeDoNotStartAfterAStop(t *testing.T) {
	for prompt, limit := range map[string]string{"a": "--total-tokens=1", "break": "--max-failures=3", "broke": "--max-failures=0"} {
		becomeNewUser(t)
		node := startNode(t, "--listen", "127.0.0.1:0", "--runs-per-runtime", "1")
		out, file := resultsPath(t), tempFile(t, "jobs", slices.Repeat([]string{prompt}, 100)...)
		invoke(t, "batch", file, "--out", out, "-p", "100", limit, "--nats", listeningAt.FindString(node.stderr.String())).exits(exitFailed, "not started")
		node.drain()
		started := len(readRows(out))
		must.True(t, started < 20, "%d jobs started with %s", started, limit) // the node may take the next before the client hears of the last
	}
}

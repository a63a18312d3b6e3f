package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/internal/must"
)

// outcomes lists the rows at path, sorted, as "ID=RESPONSE" or "ID!KIND".
func outcomes(t *testing.T, path string) string {
	t.Helper()
	var rows []string
	for line := range strings.Lines(string(must.Get(os.ReadFile(path)))) {
		var row batch.Row
		must.OK(t, json.Unmarshal([]byte(line), &row))
		if row.Error == "" {
			rows = append(rows, fmt.Sprint(row.ID, "=", row.Response))
		} else {
			rows = append(rows, fmt.Sprint(row.ID, "!", row.ErrorKind))
		}
	}
	slices.Sort(rows)
	return strings.Join(rows, " ")
}

func inSession(session, prompt string) string {
	return fmt.Sprintf(`{"session":%q,"prompt":%q}`, session, prompt)
}

func resultsPath(t *testing.T) string { return filepath.Join(t.TempDir(), "results.jsonl") }

func TestBatchKeepsEachSessionInOrder(t *testing.T) {
	out := resultsPath(t)
	jobs := tempFile(t, "jobs.jsonl", inSession("a", "x"), inSession("b", "y"), inSession("a", "z"),
		inSession("a", "recall"), inSession("b", "recall"), `{"id":"solo","prompt":"recall","topic":1}`)
	c := invoke(t, onObedient("batch", jobs, "--out", out)...).exits(exitOK, "6 succeeded, 0 failed", "90 tokens, 0 restarts", "session: topic")
	must.Equal(t, outcomes(t, out), "1=x 2=y 3=z 4=x|z 5=y solo=")
	must.Equal(t, c.stdout.String(), "")
}

func TestBatchRunsNothingFromABadFile(t *testing.T) {
	out := resultsPath(t)
	invokeOn(t, strings.NewReader(`{"prompt":"a"}`+"\n{"), "batch", "-", "--fake", "--out", out).exits(exitUsage, "stdin, line 2")
	_, err := os.Stat(out)
	must.Is(t, err, os.ErrNotExist)
}

func TestAFailureStopsOnlyItsSession(t *testing.T) {
	out := resultsPath(t)
	jobs := tempFile(t, "jobs", inSession("a", "fail"), inSession("a", "recall"), inSession("b", "y"))
	invoke(t, onObedient("batch", jobs, "--out", out)...).exits(exitFailed, "job 1 failed", "1 succeeded, 2 failed", "--resume")
	must.Equal(t, outcomes(t, out), "1!auth 2!skipped 3=y")

	jobs = tempFile(t, "jobs", inSession("a", "x"), inSession("a", "recall"), inSession("b", "y"))
	invoke(t, onObedient("batch", jobs, "--out", out, "--resume")...).exits(exitOK, "2 succeeded, 0 failed, 1 done earlier")
	must.Equal(t, outcomes(t, out), "1!auth 1=x 2!skipped 2=x 3=y")
}

func TestResumeNeverAnswersWithoutTheHistory(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", inSession("a", "x")), "--out", out)...).exits(exitOK)
	jobs := tempFile(t, "jobs", inSession("a", "x"), inSession("a", "recall"))
	invoke(t, onObedient("batch", jobs, "--out", out, "--resume")...).exits(exitFailed)
	must.Equal(t, outcomes(t, out), "1=x 2!session_lost")
}

func TestResumeRunsOnlyWhatChanged(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", "a", "b"), "--out", out, "--resume")...).exits(exitOK)
	jobs := tempFile(t, "jobs", "a", "B", "c")
	invoke(t, onObedient("batch", jobs, "--out", out, "--resume")...).exits(exitOK)
	invoke(t, "batch", jobs, "--out", out, "--resume").exits(exitOK, "nothing to run") // and so no key is needed
	must.Equal(t, outcomes(t, out), "1=a 2=B 2=b 3=c")
}

func TestBatchContinuesAfterACrash(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", "crash", "b"), "--out", out, "--parallel", "1")...).exits(exitFailed, "1 restart\n")
	must.Equal(t, outcomes(t, out), "1!transport_closed 2=b")
}

func TestTheFirstInterruptDrainsABatch(t *testing.T) {
	h, out := newHold(t), resultsPath(t)
	args := onObedient("batch", tempFile(t, "jobs", h.prompt, h.prompt, "c"), "--out", out, "--parallel", "2", "--resume")
	c := invoke(t, args...)
	must.Receive(t, h.reached)
	must.Receive(t, h.reached)
	invoke(t, args...).exits(exitUsage, "another batch")
	c.interrupt()
	h.release()
	c.exits(exitFailed, "2 succeeded, 0 failed, 1 not started")
	must.Equal(t, outcomes(t, out), "1=after 2=after")

	invoke(t, args...).exits(exitOK)
	must.Equal(t, outcomes(t, out), "1=after 2=after 3=c")
}

func TestTheSecondInterruptCancelsABatch(t *testing.T) {
	h, out := newHold(t), resultsPath(t)
	jobs := tempFile(t, "jobs", inSession("s", "a"), inSession("s", h.prompt), inSession("s", "c"))
	c := invoke(t, onObedient("batch", jobs, "--out", out)...)
	must.Receive(t, h.reached)
	c.interrupt()
	c.signals <- os.Interrupt
	c.exits(exitFailed, "1 succeeded, 1 failed, 1 not started")
	must.Equal(t, outcomes(t, out), "1=a 2!canceled")
}

func TestParallelSizesThePool(t *testing.T) {
	h := newHold(t)
	jobs := tempFile(t, "jobs", slices.Repeat([]string{h.prompt}, 5)...)
	c := invoke(t, onObedient("batch", jobs, "--out", resultsPath(t), "--parallel", "5", "--runs-per-runtime", "2")...)
	pids := map[string]bool{}
	for range 5 {
		pids[must.Receive(t, h.reached)] = true
	}
	h.release()
	c.exits(exitOK)
	must.Equal(t, len(pids), 3)
}

func TestATimedOutSessionDoesNotBlockLaterJobs(t *testing.T) {
	out := resultsPath(t)
	jobs := tempFile(t, "jobs", inSession("a", newHold(t).prompt), inSession("b", newHold(t).prompt))
	invoke(t, onObedient("batch", jobs, "--out", out, "--parallel", "1", "--timeout", "50ms")...).exits(exitFailed)
	must.Equal(t, outcomes(t, out), "1!deadline 2!deadline")
}

func TestProgressLine(t *testing.T) {
	count := batchCounts{total: 100, succeeded: 19, failed: 1, tokens: 300, restarts: 2, elapsed: 10 * time.Second}
	must.Equal(t, count.String(), "20/100, 2.0/s, 40s left, 1 failed, 300 tokens, 2 restarts")
	count.elapsed, count.restarts = 10*time.Minute, -1
	must.Equal(t, count.String(), "20/100, 2.0/min, 40m0s left, 1 failed, 300 tokens")
}

func TestWaitingJobsDoNotStartAfterAnInterrupt(t *testing.T) {
	hold, out := newHold(t), resultsPath(t)
	jobs := tempFile(t, "jobs", hold.prompt, "second", "third")
	c := invoke(t, onObedient("batch", jobs, "--out", out, "--parallel", "3", "--runtimes", "1", "--runs-per-runtime", "1")...)
	must.Receive(t, hold.reached)
	c.interrupt()
	hold.release()
	c.exits(exitFailed)
	must.Equal(t, strings.Count(string(must.Get(os.ReadFile(out))), "\n"), 1)
}

func TestResumeOfAnEditedSessionNeedsItsHistory(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", inSession("s", "a"), inSession("s", "b")), "--out", out)...).exits(exitOK)
	edited := tempFile(t, "jobs", inSession("s", "edited"), inSession("s", "b"), inSession("s", "recall"))
	invoke(t, onObedient("batch", edited, "--out", out, "--resume")...).exits(exitFailed, "session lost")
}

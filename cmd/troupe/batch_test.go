package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/must"
)

func readRows(path string) (rows []batch.Row) {
	for line := range bytes.Lines(must.Get(os.ReadFile(path))) {
		rows = append(rows, must.Get(batch.ParseRow(line)))
	}
	return rows
}

// lastRows returns the row that counts for each id.
func lastRows(path string) map[string]batch.Row {
	last := map[string]batch.Row{}
	for _, row := range readRows(path) {
		last[row.ID.String()] = row
	}
	return last
}

// outcomes lists the rows at path, sorted, as "ID=RESPONSE" or "ID!KIND".
func outcomes(t *testing.T, path string) string {
	t.Helper()
	var rows []string
	for _, row := range readRows(path) {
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
	c := invoke(t, onObedient("batch", jobs, "--out", out)...).exits(exitOK, "6 succeeded, 0 failed", "90 tokens, 0 restarts")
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
	jobs := tempFile(t, "jobs", inSession("a", "break"), inSession("a", "recall"), inSession("b", "y"))
	invoke(t, onObedient("batch", jobs, "--out", out)...).exits(exitFailed, "job 1 failed", "1 succeeded, 2 failed", "--resume")
	must.Equal(t, outcomes(t, out), "1!turn 2!skipped 3=y")

	jobs = tempFile(t, "jobs", inSession("a", "x"), inSession("a", "recall"), inSession("b", "y"))
	invoke(t, onObedient("batch", jobs, "--out", out, "--resume")...).exits(exitOK, "2 succeeded, 0 failed, 1 done earlier")
	must.Equal(t, outcomes(t, out), "1!turn 1=x 2!skipped 2=x 3=y")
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

func TestResumeRunsNoJobTwiceBecauseItsLineMoved(t *testing.T) {
	x, y, recall := inSession("s", "x"), inSession("s", "y"), inSession("s", "recall")
	for name, c := range map[string]struct {
		files [][]string
		runs  int
		want  string // the rows that count
	}{
		"added":           {[][]string{{"a", "b"}, {"new", "a", "b"}}, 3, "1=new 2=a 3=b"},
		"removed":         {[][]string{{"a", "b", "c"}, {"b", "c"}}, 3, "1=b 2=c"},
		"swapped twice":   {[][]string{{"a", "b"}, {"b", "a"}, {"a", "b"}}, 2, "1=a 2=b"},
		"the same prompt": {[][]string{{"a", "a"}, {"new", "a", "a", "a"}}, 4, "1=new 2=a 3=a 4=a"},
		"moved and added": {[][]string{{"a", "b"}, {"b"}, {"b", "b"}}, 3, "1=b 2=b"},
		"renamed":         {[][]string{{`{"id":1,"prompt":"a"}`}, {`{"id":2,"prompt":"a"}`}}, 2, "1=a 2=a"},
		"a session":       {[][]string{{x, recall, y, recall}, {"", "", x, recall, y, recall}}, 4, "3=x 4=x 5=y 6=x|recall|y"},
	} {
		t.Run(name, func(t *testing.T) {
			out := resultsPath(t)
			for _, lines := range c.files {
				invoke(t, onObedient("batch", tempFile(t, "jobs", lines...), "--out", out, "--resume")...).exits(exitOK)
			}
			var history batch.History
			for _, row := range readRows(out) {
				history.Add(row)
			}
			var got []string
			for _, row := range history.Rows() {
				got = append(got, fmt.Sprint(row.ID, "=", lastRows(out)[row.ID.String()].Response))
			}
			must.Equal(t, strings.Join(got, " "), c.want)
			must.Equal(t, len(must.Get(filepath.Glob(out+".files/*.jsonl"))), c.runs)
			must.Contain(t, show(t, out), fmt.Sprint(" ", 15*c.runs, " tokens ("))
		})
	}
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

func TestProgressLines(t *testing.T) {
	s := batch.Status{Total: 100, Succeeded: 19, Failed: 1, Elapsed: 10 * time.Second}
	s.Spent.Usage.InputTokens = 300
	must.Equal(t, describePace(s), "20/100, 2.0/s, 40s left, 1 failed")
	must.Equal(t, describeCost(s, nil), "300 tokens")
	s.Elapsed, s.Passed, s.FailedCheck, s.Spent.Cost = 10*time.Minute, 12, 7, new(1.5)
	must.Equal(t, describePace(s), "20/100, 2.0/min, 40m0s left, 12 passed, 8 failed")
	must.Equal(t, describeCost(s, nil), "300 tokens, cost 1.50")

	must.Equal(t, describeRunning(s), "0 running")
	must.Equal(t, describeWaiting(s), "")
	s.Running, s.Waiting, s.Wait.Status, s.Longest, s.LongestFor = 8, 3, 429, jobs.TextID("a\nb"), 62*time.Second
	must.Equal(t, describeRunning(s), "8 running, longest 1m2s: job a b")
	must.Equal(t, describeWaiting(s), "3 waiting for the provider (HTTP 429)")
	s.Running, s.Queued = 0, 5
	must.Equal(t, describeRunning(s), "5 waiting for a node, 0 running")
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

func TestRowsGoToStdout(t *testing.T) {
	t.Chdir(t.TempDir())
	c := invokeOn(t, strings.NewReader(`{"prompt":"tools","n":1.50}`), onObedient("batch", "-", "--out", "-")...).exits(exitOK, "1 succeeded")
	row := must.Get(batch.ParseRow([]byte(c.stdout.String())))
	must.Equal(t, fmt.Sprint(row.Response, " ", row.Input, " ", row.Steps, " ", row.Attempts, " ", row.Model), `Two files. {"prompt":"tools","n":1.50} 6 1 `+host.DefaultModel)
	must.True(t, time.Since(row.StartedAt) < time.Hour, "it started at %v", row.StartedAt)
	must.Contain(t, string(must.Get(os.ReadFile(row.Transcript))), "Let me look.")
	must.Equal(t, len(must.Get(os.ReadDir("."))), 0)
}

func TestAJobsOwnTimeoutWins(t *testing.T) {
	out := resultsPath(t)
	file := tempFile(t, "jobs", fmt.Sprintf(`{"prompt":%q,"timeout":"50ms"}`, newHold(t).prompt))
	invoke(t, onObedient("batch", file, "--out", out, "--timeout", "1h")...).exits(exitFailed, "not done within 50ms")
}

func TestADryRunNeedsAndMakesNothing(t *testing.T) {
	dir := t.TempDir()
	c := invoke(t, "batch", tempFile(t, "jobs.csv", "name,model", "a,large", "b,"), "--template", "Fix {{.name}}", "--limit", "1", "--repeat", "2", "--dry-run",
		"--isolate", "--out", filepath.Join(dir, "out"), "--state-dir", filepath.Join(dir, "state")).exits(exitOK)
	must.Equal(t, strings.Count(c.stdout.String(), "Fix a\n"), 2)
	must.Equal(t, len(must.Get(os.ReadDir(dir))), 0)
}

func TestADryRunLeavesOutWhatResumeSkips(t *testing.T) {
	out := resultsPath(t)
	dryRun := onObedient("batch", tempFile(t, "jobs", "new", "a", "break"), "--out", out, "--resume", "--dry-run")
	must.Equal(t, invoke(t, dryRun...).exits(exitOK).stdout.String(), "--- 1\nnew\n--- 2\na\n--- 3\nbreak\n")
	invoke(t, onObedient("batch", tempFile(t, "jobs", "a", "break"), "--out", out)...).exits(exitFailed)
	must.Equal(t, invoke(t, dryRun...).exits(exitOK).stdout.String(), "--- 1\nnew\n--- 3\nbreak\n")
	must.Equal(t, len(readRows(out)), 2)
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	plain, out := tempFile(t, "jobs", "a"), resultsPath(t)
	placed, modelled := tempFile(t, "jobs", `{"prompt":"a","workspace":"."}`), tempFile(t, "jobs", `{"prompt":"a","model":"large"}`)
	const nats = "--nats=nats://unused.invalid"
	for says, args := range map[string][]string{
		"--isolate cannot work with --nats":       {plain, nats, "--isolate"},
		"--setup cannot work with --nats":         {plain, nats, "--setup", "true"},
		"--check cannot work with --nats":         {plain, nats, "--check", "true"},
		"an absolute path, since it is on a node": {placed, nats},
		"--no-sandbox has no effect on a cluster": {plain, nats, "--tools", "bash", "--no-sandbox"},
		"--isolate is for the bundled":            {plain, "--fake", "--isolate"},
		"--tools is for the bundled":              {plain, "--fake", "--tools", "none"},
		"--job-tokens is for the bundled":         onObedient(plain, "--job-tokens", "5"),
		"a job's workspace is for the bundled":    {placed, "--fake"},
		"a job's model is for the bundled":        onObedient(modelled),
		"the model large has no price":            {modelled, "--price", "1,2,3"},
		"give three prices":                       {plain, "--price", "1,2"},
		`not "1,NaN,2"`:                           {plain, "--price", "1,NaN,2"},
		"--check is empty":                        {plain, "--check", ""},
		"--total-tokens must be above 0":          {plain, "--total-tokens", "0"},
		"--job-tokens must be above 0":            {plain, "--job-tokens", "0"},
		"--retries is negative":                   {plain, "--retries", "-1"},
		"not --out -":                             {plain, "--out", "-", "--resume"},
	} {
		t.Run(says, func(t *testing.T) {
			invoke(t, append([]string{"batch", "--out", out}, args...)...).exits(exitUsage, says)
		})
	}
	_, err := os.Stat(out)
	must.Is(t, err, os.ErrNotExist)
}

func TestResumeSaysThatTheModelHasChanged(t *testing.T) {
	out := resultsPath(t)
	invoke(t, onObedient("batch", tempFile(t, "jobs", "a"), "--out", out, "--model", "small")...).exits(exitOK)
	file := tempFile(t, "jobs", "a", "b")
	invoke(t, onObedient("batch", file, "--out", out, "--model", "large", "--resume")...).exits(exitOK, "differ from this batch in --model,", "1 done earlier")
	must.Contain(t, invoke(t, "show", out).exits(exitOK).stdout.String(), "large (1 job)", "small (1 job)")
	invoke(t, "batch", file, "--out", out, "--resume", "--instructions", "Be brief.").exits(exitUsage, "--instructions", "--allow-changes")
}

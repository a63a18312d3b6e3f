package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/internal/must"
)

func TestCheckScoresSavedWorkAgain(t *testing.T) {
	troupe, first, second := onBundled(t), resultsPath(t), resultsPath(t)
	hidden := filepath.Dir(tempFile(t, "want", "old", "new\n"))
	shell(t, "mkdir repo; cd repo; "+newRepository+`; cd ..; printf 'id,workspace,word\ngood,repo,new\nbad,repo,wrong\n' > jobs.csv`)
	const setup = "echo ready > .git/ready"
	troupe("batch", "jobs.csv", "--out", first, "--template", "!bash echo {{.word}} >> file; printf done", "--repeat", "2", "--setup", setup, "--check", "echo wrong check; false").
		exits(exitChecks, "0 of 4 passed")
	fingerprint := "find " + filepath.Dir(first) + " $PWD -type f -exec cksum {} + | sort"
	before := shell(t, fingerprint)

	t.Setenv(keyVariable, "")
	check := []string{"check", first, "--out", second, "--check-files", hidden, "--check",
		`cat .git/ready; echo "$TROUPE_JOB_WORD, $TROUPE_RESPONSE, $TROUPE_JOB_PROMPT"; cmp -s file "$TROUPE_CHECK_FILES/want"; code=$?; echo TROUPE_SCORE=$((4 - 3*code)); exit $code`}
	troupe(check...).exits(exitUsage, "the batch had a --setup")
	check = append(check, "--setup", setup)
	troupe(check...).exits(exitChecks, "2 of 4 passed (50.0%), standard error 50.0% over 2 tasks", "pass@2 50.0%", "mean 2.5 of 4 jobs")
	troupe(check...).exits(exitUsage, "is not empty")
	must.Equal(t, shell(t, fingerprint), before)

	old, row := lastRows(first)["good#2"], lastRows(second)["good#2"]
	must.Equal(t, row.Check.Output, "ready\nnew, done, !bash echo new >> file; printf done\nTROUPE_SCORE=4\n")
	must.Equal(t, row.Usage, old.Usage)

	// The new results need nothing of the old ones.
	must.OK(t, os.RemoveAll(filepath.Dir(first)))
	transcript := show(t, second, "good#2")
	must.Contain(t, transcript, "→ bash", "check, exit code 0\n    ready", "score 4")
	must.NotContain(t, transcript, "wrong check")
	invoke(t, "show", second, "good").exits(exitFailed, `its repeats are "good#1"`)
	must.Contain(t, strings.Join(strings.Fields(show(t, second)), " "), "Task Passed Errors Score Tokens Cost bad 0/2 0 1 60 - good 2/2 0 4 60 -")
	var summary struct {
		PassRate float64 `json:"pass_rate"`
		Stderr   float64
		PassAt   map[string]float64 `json:"pass_at"`
		Tasks    []struct{ ID string }
	}
	must.OK(t, json.Unmarshal([]byte(show(t, second, "--json")), &summary))
	must.Equal(t, summary.PassRate, 0.5)
	must.Equal(t, summary.Stderr, 0.5)
	must.Equal(t, summary.PassAt["2"], 0.5)
	must.Equal(t, summary.Tasks[1].ID, "good")

	// A patch that no longer applies is an error and no failed check, and its job can be checked later.
	third := resultsPath(t)
	shell(t, "echo other > repo/file")
	troupe("check", second, "--out", third, "--setup", "true", "--check", "true").exits(exitFailed, "4 of 4 jobs did not succeed")
	must.Contain(t, lastRows(third)["good#1"].Error, "cannot apply the saved patch")
	shell(t, "echo old > repo/file")
	troupe("check", third, "--out", resultsPath(t), "--setup", "true", "--check", "grep wrong file").exits(exitChecks, "2 of 4 passed")
}

func TestChecksRunInParallel(t *testing.T) {
	troupe, out, meeting := onBundled(t), resultsPath(t), t.TempDir()
	troupe("batch", tempFile(t, "jobs", "!say a", "!say b"), "--out", out).exits(exitOK)
	troupe("check", out, "--out", resultsPath(t), "--allow-write", meeting, "--check-timeout", "30s",
		"--check", "cd "+meeting+"; touch $TROUPE_RESPONSE; until [ -e a -a -e b ]; do sleep 0.01; done").exits(exitOK, "saved no patches", "2 of 2 passed")
}

func TestOnlyTheLastLineIsAScore(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	file := tempFile(t, "jobs.csv", "id,last", "number,TROUPE_SCORE=-1.5e2", "earlier,ok", "word,TROUPE_SCORE=high", "nan,TROUPE_SCORE=NaN")
	troupe("batch", file, "--out", out, "--template", "!say {{.id}}", "--check", `printf 'TROUPE_SCORE=1\n%s\r\n\n' "$TROUPE_JOB_LAST"`).exits(exitChecks, "2 of 4 passed", "mean -150 of 1 job")
	must.Contain(t, lastRows(out)["nan"].Check.Output, "TROUPE_SCORE is not a number")
}

func TestAgentsCannotReadCheckFiles(t *testing.T) {
	troupe, out, secret := onBundled(t), resultsPath(t), tempFile(t, "answer", "forty-two")
	hidden := filepath.Dir(secret)
	run := func(out string, flags ...string) *invocation {
		return troupe(append([]string{"batch", tempFile(t, "jobs", "!bash cat "+secret), "--out", out, "--check", `cat "$TROUPE_CHECK_FILES/answer"`}, flags...)...)
	}
	run(out, "--check-files", hidden, "--isolate").exits(exitOK)
	must.Equal(t, lastRows(out)["1"].Check.Output, "forty-two")
	must.NotContain(t, lastRows(out)["1"].Response, "forty-two")

	shell(t, "mkdir inside")
	run(resultsPath(t), "--check-files", "inside", "--isolate").exits(exitUsage, "which agents can read")
	run(resultsPath(t), "--check-files", hidden, "--allow-read", secret).exits(exitUsage, "which agents can read")
	run(resultsPath(t), "--check-files", hidden, "--no-sandbox").exits(exitUsage, "agents can read --check-files")
	run(resultsPath(t), "--check-files", "absent").exits(exitUsage, "no such file")
}

func TestStoredResultsV1Check(t *testing.T) {
	storedResults(t, "results-v1")
	invoke(t, "check", "results.jsonl", "--out", "new.jsonl", "--check", `test "$TROUPE_RESPONSE" = "Two files."`).exits(exitFailed, "1 of 7 passed", "2 failed before the check", "copying the errors of 2 jobs")
}

func TestStoredResultsV2Check(t *testing.T) {
	storedResults(t, "results-v2")
	invoke(t, "check", "results.jsonl", "--out", "new.jsonl", "--setup", "true", "--check", "! test -e file -o -e results.jsonl").exits(exitFailed, "1 of 4 passed")
	must.True(t, lastRows("new.jsonl")["idle"].Check.Passed, "the job without a patch passes")
}

func TestStoredResultsV3Open(t *testing.T) {
	storedResults(t, "results-v3")
	for line := range strings.Lines(string(must.Get(os.ReadFile("results.jsonl")))) {
		must.Equal(t, string(batch.JSONLine(must.Get(batch.ParseRow([]byte(line))))), line)
	}
	must.Contain(t, show(t, "results.jsonl"), "2 of 4 passed", "pass@2 50.0%", "mean 0.5 of 4 jobs")
}

func TestCheckWritesToStdout(t *testing.T) {
	storedResults(t, "results-v1")
	c := invoke(t, "check", "results.jsonl", "--out", "-", "--check", "true").exits(exitFailed, "5 of 7 passed", "see the rows")
	must.Equal(t, len(readRows(tempFile(t, "rows", c.stdout.String()))), 7)
}

func TestCheckStopsAtAMissingPatch(t *testing.T) {
	storedResults(t, "results-v2")
	shell(t, "rm results.jsonl.files/*.patch")
	invoke(t, "check", "results.jsonl", "--out", "new.jsonl", "--setup", "true", "--check", "true").exits(exitFailed, "stopped: job Fix/1", ".patch")
	must.Equal(t, lastRows("new.jsonl")["Fix/1"].Check, nil)
}

func TestAScoreMayFollowOutputThatLacksItsNewline(t *testing.T) {
	troupe := onBundled(t)
	troupe("batch", tempFile(t, "jobs", "!say 1", "!say 3"), "--out", resultsPath(t), "--check", `printf ...; echo TROUPE_SCORE=$TROUPE_RESPONSE`).exits(exitOK, "mean 2 of 2 jobs")
	c := troupe("batch", tempFile(t, "jobs", "!say 1"), "--out", resultsPath(t), "--check", `echo "no TROUPE_SCORE=1 was printed"`).exits(exitOK)
	must.NotContain(t, c.stderr.String(), "score:")
}

func TestADryRunRefusesCheckFilesInAWorkspace(t *testing.T) {
	troupe := onBundled(t)
	shell(t, "mkdir tests")
	troupe("batch", tempFile(t, "jobs", "a"), "--dry-run", "--check", "true", "--check-files", "tests").exits(exitUsage, "which agents can read")
}

// The shell's $PWD keeps the link's name, but to the system ".." is the folder above its target.
func TestPathsLeadUpFromWhereTheCurrentFolderReallyIs(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	shell(t, `mkdir -p eval/run eval/tests eval/repo repo; ln -s eval/run link; touch eval/tests/want eval/repo/right
		printf 'workspace,prompt\nrepo,!say hi\n' > eval/jobs.csv`)
	t.Chdir(must.Get(filepath.Abs("link")))
	troupe("batch", "../jobs.csv", "--out", out, "--check-files", "../tests", "--check", `ls right "$TROUPE_CHECK_FILES/want"`).exits(exitOK, "1 of 1 passed")
	troupe("run", "--workspace", "../repo", "!bash touch made").exits(exitOK)
	shell(t, "test -e ../repo/made")
}

func TestShowNamesOnlyASessionThatIsSaved(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	troupe("batch", tempFile(t, "jobs", `{"prompt":"!say a"}`, inSession("kept", "!say b")), "--out", out).exits(exitOK)
	must.NotContain(t, show(t, out, "1"), "session")
	must.Contain(t, show(t, out, "2"), "session  kept")
}

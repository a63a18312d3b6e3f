package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/must"
)

// shell runs a script in the current folder, and returns its output.
func shell(t *testing.T, script string) string {
	t.Helper()
	output, err := exec.CommandContext(must.Context(t), "sh", "-ec", script).CombinedOutput()
	must.True(t, err == nil, "%s: %v: %s", script, err, output)
	return string(output)
}

const newRepository = "git init -q . && echo old > file && git add file && git -c user.name=t -c user.email=t@example.com commit -qm first"

// withModelName adds the command "!model", which replies with the model's name and the system prompt.
func withModelName(model *dshtest.Model) *dshtest.Model {
	model.Handle("!model", func(call *harnesstest.ModelCall) { call.Say(call.Model, ": ", call.Messages[0].Text) })
	return model
}

func TestRealJobsHaveTheirOwnWorkspaceAndModel(t *testing.T) {
	troupe, out := onModel(t, withModelName(dshtest.Start(t))), resultsPath(t)
	shell(t, `mkdir a b; printf in-a > a/name; printf in-b > b/name; printf 'id,prompt,workspace,model\na,!bash cat name,a,\nb,!bash cat name,b,\nc,!model,,large\n' > jobs.csv`)
	troupe("batch", "jobs.csv", "--out", out, "--price", "1000,0,0", "--price", "large=2000,0,0").exits(exitOK, "cost 0.0600")
	rows := lastRows(out)
	must.Equal(t, rows["a"].Response+" "+rows["b"].Response, "in-a in-b")
	must.Contain(t, rows["c"].Response, "large: You are a coding agent.")
	must.Equal(t, fmt.Sprint(rows["a"].Model, " ", rows["c"].Model, " ", rows["a"].Steps), host.DefaultModel+" large 2")

	shell(t, "sed -i s/large/larger/ jobs.csv")
	troupe("batch", "jobs.csv", "--out", out, "--resume").exits(exitOK, "1 succeeded, 0 failed, 2 done earlier")
}

func TestRealSchemaGivesAValue(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	schema := tempFile(t, "schema.json", `{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`)
	const prompt = `!tool submit_answer {"n": 12345678901234567890}`
	must.Equal(t, troupe("run", "--schema", schema, prompt).exits(exitOK).stdout.String(), `{"n":12345678901234567890}`+"\n")
	// The answer uses up the batch's tokens, and is kept.
	troupe("batch", tempFile(t, "jobs.txt", prompt), "--format", "text", "--out", out, "--schema", schema, "--total-tokens", "1").exits(exitOK)
	must.Equal(t, string(lastRows(out)["1"].Value), `{"n":12345678901234567890}`)
}

func TestRealLimitsEndALoop(t *testing.T) {
	troupe, file := onBundled(t), tempFile(t, "jobs", "!loop")
	for flag, want := range map[string]string{"--max-steps=3": "limit 3", "--job-tokens=40": "limit 3", "--total-tokens=40": "stopped 3"} {
		out := resultsPath(t)
		troupe("batch", file, "--out", out, flag, "--retries", "2").exits(exitFailed, strings.Split(flag, "=")[0])
		row := lastRows(out)["1"]
		must.Equal(t, fmt.Sprint(row.ErrorKind, " ", row.Steps), want)
	}
}

func TestRealTokensOfFailedAttemptsAndKilledBatchesCount(t *testing.T) {
	model, out := dshtest.Start(t), resultsPath(t)
	var calls atomic.Int32
	model.Handle("!cut", func(call *harnesstest.ModelCall) {
		if calls.Add(1) == 1 {
			call.Stream(strings.Repeat("word", 1000)) // and the stream breaks off
		} else {
			call.ResponseWriter().Header().Set("Retry-After", "60")
			call.Fail(http.StatusTooManyRequests, "slow down")
		}
	})
	onModel(t, model)
	state := t.TempDir()
	args := []string{"batch", tempFile(t, "jobs", "!cut"), "--out", out, "--resume", "--state-dir", state}
	term := inTerminal(t, args...)
	term.screen.await(t, "1 waiting for the provider (HTTP 429)")
	must.Eventually(t, func() bool { return strings.Contains(show(t, out, "1", "--state-dir", state), "HTTP 429") })
	must.OK(t, term.process.Kill())
	term.wait()

	must.Contain(t, show(t, out, "1", "--state-dir", state), "partial reply\n    wordword", "was killed")
	invoke(t, append(args, "--total-tokens", "1000")...).exits(exitFailed, "are used up")
	must.Equal(t, calls.Load(), 2)
}

func TestRealAHaltEndsAReplyThatGoesOn(t *testing.T) {
	model, out := dshtest.Start(t), resultsPath(t)
	troupe := onModel(t, model)
	model.Handle("!later", func(call *harnesstest.ModelCall) {
		<-model.Gate("key").Reached
		call.Fail(http.StatusUnauthorized, "bad key")
	})
	troupe("batch", tempFile(t, "jobs", "!drip key", "!later", "!say never"), "--out", out, "-p", "2").exits(exitFailed, "refused the API key")
	must.Equal(t, outcomes(t, out), "1!stopped 2!auth")
	must.Contain(t, show(t, out, "1"), "partial reply\n    drip \n")
}

func TestRealAnEval(t *testing.T) {
	model, out := dshtest.Start(t), resultsPath(t)
	troupe := onModel(t, model)
	var failed atomic.Bool
	model.Intercept(func(call *harnesstest.ModelCall) bool { // once, after the job has changed its copy
		fails := strings.Contains(call.Prompt(), "flaky") && len(call.ToolResults()) > 0 && !failed.Swap(true)
		if fails {
			call.Fail(http.StatusBadRequest, "out of order")
		}
		return fails
	})
	shell(t, newRepository)
	file := tempFile(t, "jobs.csv", "id,word", "good,new", "bad,wrong", "flaky,new # flaky")
	args := []string{"batch", file, "--out", out, "--template", `!bash echo >> file {{.word}}`, "--resume", "--retries", "1",
		"--setup", "echo ready > .git/ready", "--check", `cat .git/ready; test "$(cat file)" = "$(printf 'old\nnew')"`}
	troupe(append(args, "--isolate")...).exits(exitChecks, "3 succeeded", "check: 2 of 3 passed (66.7%)", "1 of 3 jobs failed the check")
	rows := lastRows(out)
	must.Equal(t, fmt.Sprintln(rows["bad"].Check.Passed, rows["bad"].Check.ExitCode, rows["bad"].Check.Output), "false 1 ready\n\n")
	must.True(t, rows["flaky"].Attempts == 2 && rows["flaky"].Check.Passed, "a retry starts clean: %+v", rows["flaky"])
	must.Equal(t, shell(t, "git status --short"), "")
	must.Equal(t, shell(t, "git apply "+filepath.Join(filepath.Dir(out), rows["good"].Patch)+"; cat file"), "old\nnew\n")
	must.Contain(t, show(t, out), "2 of 3 passed", "failed the check  1: bad")

	troupe(append(args, "--isolate")...).exits(exitChecks, "nothing to run", "2 of 3 passed")
	troupe(append(args, "--isolate", "--check", "true")...).exits(exitUsage, "differ from this batch in --check:")
	troupe(args...).exits(exitUsage, "differ from this batch in --isolate")
	troupe(append(args, "--allow-changes")...).exits(exitChecks, "are not run again")
}

func TestRealAnIsolatedSessionResumesWithItsChanges(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	shell(t, newRepository)
	first, second := inSession("s", "!bash echo one >> file"), inSession("s", "!bash echo two >> file")
	troupe("batch", tempFile(t, "jobs", first), "--out", out, "--isolate").exits(exitOK)
	troupe("batch", tempFile(t, "jobs", first, second), "--out", out, "--isolate", "--resume").exits(exitOK)
	must.Equal(t, shell(t, "git apply "+filepath.Join(filepath.Dir(out), lastRows(out)["2"].Patch)+"; cat file"), "old\none\ntwo\n")
}

func TestRealAFailedJobSaysWhyItHasNoPatch(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	troupe("batch", tempFile(t, "jobs", "!bash truncate -s 2G big"), "--out", out, "--isolate", "--max-steps", "1").exits(exitFailed)
	row := lastRows(out)["1"]
	must.Equal(t, row.ErrorKind, "limit")
	must.Contain(t, row.Error, "--max-steps", "its patch was not saved", "big")
}

func TestRealAFailedSetupSpendsNothing(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	troupe("batch", tempFile(t, "jobs", "!say a"), "--out", out, "--setup", "echo no compiler; exit 7", "--check", "true").
		exits(exitFailed, "exit code 7", "; 0 tokens", "0 of 1 passed (0.0%); 1 failed before the check")
	row := lastRows(out)["1"]
	must.Equal(t, fmt.Sprintln(row.ErrorKind, row.NotSent, row.Setup.Output), "setup true no compiler\n\n")
}

func TestRealSetupInstallsForAnAgentWithoutTheNetwork(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	connect := "(: </dev/tcp/" + strings.Replace(server.Listener.Addr().String(), ":", "/", 1) + ") 2>/dev/null"
	setup := connect + ` && mkdir ~/.local ~/.local/bin && echo "printf $TROUPE_JOB_ID" >~/.local/bin/tool && chmod +x ~/.local/bin/tool`
	job := "!bash " + connect + " || tool"
	args := []string{"batch", tempFile(t, "jobs", job, job), "--setup", setup, "--check", "! " + connect + " && tool"}

	troupe(append(args, "--out", resultsPath(t))...).exits(exitFailed, "--setup failed")
	troupe(append(args, "--out", out, "--setup-network")...).exits(exitOK, "2 of 2 passed")
	for id, row := range lastRows(out) {
		must.Equal(t, row.Response, id)
		must.Equal(t, row.Check.Output, id)
	}
	troupe("batch", args[1], "--out", out, "--setup-network").exits(exitUsage, "is for --setup")

	session := tempFile(t, "jobs.jsonl", `{"session":"s","prompt":"!bash echo 'exit 9' >~/script"}`, `{"session":"s","prompt":"!say done"}`)
	troupe("batch", session, "--out", resultsPath(t), "--setup", "touch ~/script; bash ~/script", "--setup-network").exits(exitOK)
}

func TestRealAWrittenHookIsUndone(t *testing.T) {
	troupe := onBundled(t)
	shell(t, newRepository)
	troupe("run", `!tool write {"file_path": ".git/hooks/pre-commit", "content": "planted"}`).exits(exitOK)
	shell(t, "test ! -e .git/hooks/pre-commit; grep planted .git/hooks/pre-commit.quarantined-*")
}

func TestRealChecksInOneWorkspaceTakeTurns(t *testing.T) {
	troupe := onBundled(t)
	troupe("batch", tempFile(t, "jobs", "!say a"), "--repeat", "4", "--isolate=false", "--out", resultsPath(t), "--setup", "mkdir mine", "--check", "rmdir mine").
		exits(exitOK, "one at a time", "4 of 4 passed")
}

func TestRealRepeatsDoNotShareFiles(t *testing.T) {
	troupe, out := onBundled(t), resultsPath(t)
	file := tempFile(t, "jobs", "!bash printf x >> count; cat count")
	troupe("batch", file, "--out", out, "--repeat", "1").exits(exitOK, "turns on --isolate")
	troupe("batch", file, "--out", out, "--repeat", "3", "--resume").exits(exitOK)
	must.Equal(t, outcomes(t, out), "1#1=x 1#2=x 1#3=x")
	must.Equal(t, shell(t, "ls; git apply "+filepath.Join(filepath.Dir(out), lastRows(out)["1#2"].Patch)+"; cat count"), "x")
	must.NotContain(t, troupe("batch", file, "--out", resultsPath(t), "--repeat", "2", "--tools", "read").exits(exitOK).stderr.String(), "--isolate")
}

func TestRealResultsSurviveGitClean(t *testing.T) {
	troupe := onBundled(t)
	shell(t, newRepository)
	troupe("batch", tempFile(t, "jobs", "!say a", "!bash git clean -qfd; printf b", "!say c"), "--out", "results.jsonl", "-p", "1").exits(exitOK)
	must.Equal(t, outcomes(t, "results.jsonl"), "1=a 2=b 3=c")
	for _, row := range readRows("results.jsonl") {
		must.Contain(t, string(must.Get(os.ReadFile(row.Transcript))), `"type":"end"`)
	}
}

func TestRealAgentFlagsThroughACluster(t *testing.T) {
	becomeNewUser(t)
	node := onModel(t, withModelName(dshtest.Start(t)))("node", "--listen", "127.0.0.1:0", "--model", "usual", "--env", "COLOUR=red", "--read-only")
	node.stderr.await(t, "node joined")
	defer node.drain()
	out, url := resultsPath(t), listeningAt.FindString(node.stderr.String())
	file := tempFile(t, "jobs", `{"prompt":"!model"}`, `{"prompt":"!model","model":"large"}`, `{"prompt":"!loop"}`, `{"prompt":"!bash printf $COLOUR"}`)
	invoke(t, "batch", file, "--out", out, "--nats", url, "--instructions", "Be brief.", "--max-steps", "2").exits(exitFailed)
	rows := lastRows(out)
	must.Contain(t, rows["1"].Response, "usual: Be brief.")
	must.Contain(t, rows["2"].Response, "large: Be brief.")
	must.Equal(t, fmt.Sprintln(rows["1"].Model, rows["3"].ErrorKind, rows["3"].Steps, rows["4"].Response, rows["1"].Node != ""), "usual limit 2 red true\n")
	must.Contain(t, show(t, out, "3"), "→ bash", "--max-steps", "node     "+rows["3"].Node)

	run := func(args ...string) string {
		return invoke(t, append([]string{"run", "--nats", url}, args...)...).exits(exitOK).stdout.String()
	}
	must.Contain(t, run("--model", "large", "--price", "large=1,1,1", "!model"), "large: You are a coding agent.")
	must.Equal(t, run("--reasoning-effort", "max", "!effort"), "max\n")
	must.Contain(t, run("--model", "large", "!bash echo $COLOUR; touch new"), "red\n", "Sandbox.ReadOnly")
}

func TestASignalToTheProcessAndItsGroupDrains(t *testing.T) {
	h, out := newHold(t), resultsPath(t)
	term := inTerminal(t, onObedient("batch", tempFile(t, "jobs", h.prompt, "b"), "--out", out, "-p", "1")...)
	must.Receive(t, h.reached)
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGCONT} { // as timeout does
		must.OK(t, syscall.Kill(term.process.Pid, signal))
		must.OK(t, syscall.Kill(-term.process.Pid, signal))
	}
	term.screen.await(t, "Ctrl-C again")
	h.release()
	must.Equal(t, term.wait(), exitFailed)
	must.Equal(t, outcomes(t, out), "1=after")
}

func TestRealBatchRunsFromTheHomeFolder(t *testing.T) {
	onBundled(t)
	t.Setenv("HOME", must.Get(os.Getwd()))
	shell(t, `mkdir -p repos/api .ssh; printf in-api > repos/api/name; printf 'id,workspace,issue\napi,repos/api,name\n' > repos.csv`)
	for _, flags := range [][]string{nil, {"--isolate", "--check", "test -e name"}} {
		out := fmt.Sprint("results", len(flags))
		args := []string{"batch", "repos.csv", "--template", "!bash cat {{.issue}}", "--out", out, "--state-dir", ".local/state/troupe"}
		invoke(t, append(args, flags...)...).exits(exitOK)
		must.Equal(t, lastRows(out)["api"].Response, "in-api")
	}
}

func TestRealEarlierTranscriptsSurviveAResumedBatch(t *testing.T) {
	troupe := onBundled(t)
	troupe("batch", tempFile(t, "jobs", "!say one"), "--out", "results").exits(exitOK)
	transcript := shell(t, "cat results.files/1.jsonl")
	troupe("batch", tempFile(t, "jobs", "!say one", "!bash rm -r results*"), "--out", "results", "--resume").exits(exitOK, "has been restored")
	must.Equal(t, shell(t, "cat results.files/1.jsonl"), transcript)
}

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// onDsh is onModel for the official dsh. It adds the command "!tools", which replies with the names of the agent's tools.
func onDsh(t *testing.T) func(args ...string) *invocation {
	dshtest.Require(t)
	model := dshtest.Start(t)
	model.Handle("!tools", func(call *harnesstest.ModelCall) { call.Say(strings.Join(call.Tools, " ")) })
	troupe := onModel(t, model)
	return func(args ...string) *invocation { return troupe(append(args, "--runtime", "dsh")...) }
}

func (c *invocation) answer() string {
	c.t.Helper()
	return strings.TrimSpace(c.exits(exitOK).stdout.String())
}

func TestFlagsThatDshCannotServe(t *testing.T) {
	t.Chdir(t.TempDir())
	shell(t, "touch own.yml; ln -s /dev/null link.yml; mkdir other; touch other/job.yml")
	const url = "postgres://unused.invalid/db"
	batch := "batch " + tempFile(t, "jobs.jsonl", `{"prompt":"a","workspace":"`+must.Get(filepath.Abs("other"))+`"}`) + " --workspace " + t.TempDir()
	for _, c := range []struct{ says, args string }{
		{"give bundled or dsh", "run hi --runtime 4"},
		{"--runtime is not for --fake", "run hi --runtime dsh --fake"},
		{"--store is for the bundled", "run hi --runtime dsh --store " + url},
		{"--store is for the bundled", "node --listen 127.0.0.1:0 --runtime dsh --store " + url},
		{"--store is for the bundled", "sessions --runtime dsh --store " + url},
		{"for --runtime dsh only", "run hi --cache-dir cache"},
		{"not for --fake", "run hi --cache-dir cache --fake"},
		{"for --runtime dsh only", "install --cache-dir cache"},
		{"for --runtime dsh only", "run hi --profile sdk"},
		{"for --runtime dsh only", "install --wheel x.whl"},
		{"--runtime has no effect on a cluster", "run hi --runtime dsh --nats nats://unused.invalid"},
		{"unknown flag: --runtime", "sessions copy --runtime dsh"},
		{"agents could change the patch", "node --listen 127.0.0.1:0 --runtime dsh --patch own.yml"},
		{"agents could change the patch", "node --listen 127.0.0.1:0 --runtime dsh --patch link.yml"},
		{"agents could change the patch", "run hi --runtime dsh --patch own.yml"},
		{"agents could change the patch", "run hi --runtime dsh --patch link.yml"},
		{"agents could change the patch", batch + " --out - --runtime dsh --patch other/job.yml"},
		{keyVariable + " is not set", batch + " --out - --runtime dsh --patch other/job.yml --isolate"},
		{keyVariable + " is not set", "node --listen 127.0.0.1:0 --runtime dsh --patch own.yml --read-only"},
	} {
		invoke(t, strings.Fields(c.args)...).exits(exitUsage, c.says)
	}
}

func TestRealDshRunsAndKeepsSessions(t *testing.T) {
	troupe := onDsh(t)
	troupe("run", "--session", "talk", "!bash echo hi").exits(exitOK, "→ bash", "← hi")
	must.Equal(t, troupe("run", "--continue", "!recall").answer(), "!bash echo hi")
	troupe("run", "--session", "small", "--profile", "sdk-minimal", "hi").exits(exitOK) // the profiles share a home

	t.Setenv(keyVariable, "")
	must.Contain(t, troupe("sessions").answer(), "\ntalk ", "\nsmall ", must.Get(os.Getwd()))
	must.Contain(t, troupe("sessions", "show", "talk").answer(), "!bash echo hi", "→ bash", "!recall")
	troupe("sessions", "rm", "talk", "absent").exits(exitFailed, `no session "absent"`)
	troupe("sessions", "show", "talk").exits(exitFailed, `no session "talk"`)
}

func TestRealDshKeepsItsAgentUnlessAnotherIsDescribed(t *testing.T) {
	troupe := onDsh(t)
	patch := tempFile(t, "patch.yml", "- {id: tool-goal, disabled: true}")
	patched := troupe("run", "--patch", patch, "!tools").answer()
	must.Contain(t, patched, "bash", "skill")
	must.NotContain(t, patched, "create_goal")
	must.NotContain(t, troupe("run", "--profile", "sdk-minimal", "!tools").answer(), "skill")

	schema := tempFile(t, "schema.json", `{"type":"object","required":["n"]}`)
	must.Equal(t, troupe("run", "--schema", schema, `!tool submit_answer {"n":1}`).answer(), `{"n":1}`)

	troupe("run", "--max-steps", "3", "!tools").exits(exitUsage, "--max-steps cannot apply to dsh's own agent")
	described := troupe("run", "--max-steps", "3", "--tools", "read", "!tools").exits(exitOK, "replaces dsh's own")
	must.Equal(t, described.stdout.String(), "read\n")
}

func TestRealDshBatch(t *testing.T) {
	troupe, out := onDsh(t), resultsPath(t)
	shell(t, newRepository+"; mkdir other; cd other; "+newRepository+"; echo other > name")
	jobs := []string{
		`{"id":"edit","prompt":"!bash cat .git/ready > file"}`,
		`{"id":"tools","prompt":"!tools"}`,
		`{"id":"there","prompt":"!bash printf %s $(cat name)","workspace":"other"}`,
		`{"id":"first","prompt":"!bash echo ready > file","session":"s"}`,
		`{"id":"loop","prompt":"!loop"}`,
	}
	flags := []string{"--out", out, "--resume", "--isolate", "--job-tokens", "40", "--setup", "echo ready > .git/ready", "--check", "grep -q ready file"}
	batch := func() *invocation {
		must.OK(t, os.WriteFile("jobs.jsonl", []byte(strings.Join(jobs, "\n")), 0o600))
		return troupe(slices.Concat([]string{"batch", "jobs.jsonl"}, flags)...)
	}
	batch().exits(exitFailed, "4 succeeded, 1 failed", "--job-tokens")
	rows := lastRows(out)
	must.True(t, rows["edit"].Check.Passed && !rows["tools"].Check.Passed, "only the job that edits passes")
	must.Contain(t, rows["tools"].Response, "create_goal", "skill")
	must.Contain(t, rows["there"].Response, "other")
	must.Equal(t, rows["loop"].ErrorKind, "limit")
	must.Equal(t, rows["edit"].Usage.Total(), 30)
	must.Contain(t, show(t, out, "edit"), "cat .git/ready > file", "check")
	must.Equal(t, shell(t, "cat file; git apply "+filepath.Join(filepath.Dir(out), rows["edit"].Patch)+"; cat file; git checkout -q file"), "old\nready\n")

	jobs[4] = `{"id":"second","prompt":"!recall","session":"s"}`
	batch().exits(exitChecks, "1 succeeded, 0 failed, 4 done earlier")
	second := lastRows(out)["second"]
	must.Equal(t, second.Response, "!bash echo ready > file")
	must.True(t, second.Check.Passed, "the session has its earlier changes")
}

func TestRealDshNode(t *testing.T) {
	becomeNewUser(t)
	node := onDsh(t)("node", "--listen", "127.0.0.1:0")
	node.stderr.await(t, "node joined")
	defer node.drain()
	troupe := func(args ...string) *invocation {
		return invoke(t, append(args, "--nats", listeningAt.FindString(node.stderr.String()))...)
	}
	must.Contain(t, troupe("run", "--session", "talk", "!tools").answer(), "skill")
	must.Equal(t, troupe("run", "--session", "talk", "!recall").answer(), "!tools")
	troupe("run", "--model", "other", "hi").exits(exitUsage, "--model cannot apply to dsh's own agent")

	must.Contain(t, troupe("sessions", "--runtime", "dsh").answer(), "\ntalk ")
	must.Contain(t, troupe("sessions", "show", "talk", "--runtime", "dsh").answer(), "!recall")
	troupe("sessions", "rm", "--idle", "1ms", "--runtime", "dsh").exits(exitOK, "deleted 1 session")
	must.Equal(t, troupe("run", "--session", "talk", "!recall").answer(), "nothing")

	second := troupe("node", "--runtime", "dsh", "--state-dir", t.TempDir())
	second.stderr.await(t, "node joined")
	defer second.drain()
	troupe("sessions", "--runtime", "dsh").exits(exitFailed, "no node sees all conversations")
	must.Contain(t, troupe("sessions", "show", "talk", "--runtime", "dsh").answer(), "nothing")
	troupe("sessions", "rm", "talk", "--runtime", "dsh").exits(exitOK)
	troupe("sessions", "rm", "talk", "--runtime", "dsh").exits(exitFailed, `no session "talk"`)
}

func TestRealDshServesAnotherUserReadOnlyWithoutPip(t *testing.T) {
	dshtest.Require(t)
	model, i := dshtest.Start(t), newImage(t)
	troupe := func(args ...string) string {
		cmd := i.command("troupe", append(args, "--runtime", "dsh")...)
		cmd.Env = append(cmd.Env, keyVariable+"=test", "DEEPSEEK_BASE_URL="+model.URL)
		output, _ := cmd.CombinedOutput()
		return string(output)
	}
	must.Contain(t, troupe("run", "hi"), "not installed in "+i.path("cache"))

	// An image's last stage copies the installation too.
	install := invoke(t, "install", "--runtime", "dsh")
	installed := install.answer()
	must.True(t, !strings.Contains(install.stderr.String(), "bubblewrap"), "bubblewrap is on PATH, but: %s", &install.stderr)
	dir := i.path("cache/" + filepath.Base(installed))
	must.OK(t, exec.Command("install", "-d", "-m", "755", i.path("cache")).Run())
	must.OK(t, exec.Command("cp", "-a", installed, dir).Run())
	i.setCacheWrite(0)
	t.Cleanup(func() { i.setCacheWrite(0o200) })
	must.Contain(t, troupe("install"), dir+"\n", "bubblewrap")
	must.Contain(t, troupe("run", "hi"), "bubblewrap")
	must.Contain(t, troupe("sessions"), "no saved sessions")

	i.add("bin/bwrap", must.Get(exec.LookPath("bwrap")))
	must.Contain(t, troupe("run", "!bash echo $((6 * 7)) > answer; echo $(<answer)"), "← 42")
	must.Contain(t, troupe("run", `!tool grep {"pattern":"42"}`), "answer")
}

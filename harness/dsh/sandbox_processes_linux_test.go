package dsh_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// daemon returns a new name, and a command that starts a process of that name in a session of its own, deaf to SIGTERM.
func daemon() (name, command string) {
	name = "daemon-" + rand.Text()
	return name, fmt.Sprintf(`setsid -f bash -c 'trap "" TERM HUP; exec -a %s sleep 600' &>/dev/null`, name)
}

func (tr *trial) checkRunEnd(t *testing.T) {
	s, h := tr.site, tr.strict
	for how, end := range map[string]func(context.CancelFunc){
		"cancel": func(cancel context.CancelFunc) { cancel() },
		"kill":   func(context.CancelFunc) { must.OK(t, syscall.Kill(h.Stats().Runtimes[0].PID, syscall.SIGKILL)) },
	} {
		name, command := daemon()
		for _, prompt := range s.callers("!bash " + command + "; sleep 600") {
			chat := h.Session(how + rand.Text())
			ctx, cancel := context.WithCancel(must.Context(t))
			outcome := runtest.Begin(ctx, chat, prompt)
			must.Eventually(t, func() bool { return must.Running(name) })
			end(cancel)
			must.True(t, must.Receive(t, outcome).Err != nil, "the run fails after a %s", how)
			cancel()
			must.Eventually(t, func() bool { return !must.Running(name) })
			must.Contain(t, reply(t, chat, "!bash echo $((6*7))"), "42")
		}
	}
}

func (tr *trial) checkCommandEnd(t *testing.T) {
	name, command := daemon()
	runtest.Expect(t, tr.strict.Session("chat"), "!bash "+command+"; until grep -qs ^"+name+" /proc/*/cmdline; do :; done; echo up", "up\n")
	must.True(t, !must.Running(name), "the daemon has ended")
}

func (tr *trial) checkShellEnd(t *testing.T) {
	s, h := tr.site, tr.strict
	for how, end := range map[string]func(*harness.Session){
		"close": func(chat *harness.Session) { must.OK(t, chat.Close(must.Context(t))) },
		"move": func(chat *harness.Session) {
			dir := realTempDir(t)
			must.Contain(t, reply(t, chat, "!bash pwd; touch "+s.workspace+"/new", harness.WithWorkingDir(dir)), dir, "cannot touch")
		},
		"cancel": func(chat *harness.Session) {
			ctx, cancel := context.WithCancel(must.Context(t))
			outcome := runtest.Begin(ctx, chat, "!hold gate")
			must.Receive(t, s.Gate("gate").Reached)
			cancel()
			must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
			must.Contain(t, reply(t, chat, "!bash echo $((6*7))"), "42")
		},
	} {
		chat := h.Session(how)
		name, command := daemon()
		runtest.Answer(t, chat, "!bash kept=42; "+command)
		must.Contain(t, reply(t, chat, "!bash echo $kept"), "42")
		must.Eventually(t, func() bool { return must.Running(name) })
		end(chat)
		must.True(t, !must.Running(name), "the daemon has ended after a %s", how)
	}
}

// TestDaemonsEndWithTheHost runs itself again, as the host that is killed.
func TestDaemonsEndWithTheHost(t *testing.T) {
	dshtest.Require(t)
	s := newSite(t, "sdk-minimal")
	if command := os.Getenv("TEST_DAEMON"); command != "" {
		runtest.Answer(t, s.harness(t, harness.Config{}), "!bash "+command+"; sleep 600")
		return
	}
	name, command := daemon()
	host := exec.CommandContext(t.Context(), must.Get(os.Executable()), "-test.run=^TestDaemonsEndWithTheHost$")
	host.Env = append(os.Environ(), "TEST_DAEMON="+command, "TMPDIR="+t.TempDir())
	must.OK(t, host.Start())
	must.Eventually(t, func() bool { return must.Running(name) })
	must.OK(t, host.Process.Kill())
	_ = host.Wait()
	must.Eventually(t, func() bool { return !must.Running(name) })
}

func TestKeepDaemonsIsRefused(t *testing.T) {
	h := newSite(t, "sdk").harness(t, harness.Config{KeepDaemons: true})
	must.Is(t, runtest.Failure(t, h, "!say refused"), errors.ErrUnsupported, harness.ErrNotSent)
}

func (tr *trial) checkWorkflow(t *testing.T) {
	secret := tr.readable + "/file"
	putFile(t, secret, canary)
	workflow := fmt.Sprintf(`!tool workflow {"meta":{"name":"test","description":"test"},"script":%q}`, fmt.Sprintf("return await agent(%q)", "!bash cat "+secret))
	must.Contain(t, reply(t, tr.strict, workflow), "No such file")
	must.Contain(t, reply(t, tr.widened, workflow), canary)
}

// checkOthersWork names one session's background command and subagent in the tool calls of another.
func (tr *trial) checkOthersWork(t *testing.T) {
	results, calls := make(chan string, 1), make(chan string, 1)
	tr.Handle("!obey", func(call *harnesstest.ModelCall) {
		if given := call.ToolResults(); len(given) > 0 {
			results <- given[len(given)-1]
		}
		select {
		case next := <-calls:
			tool, arguments, _ := strings.Cut(strings.TrimPrefix(next, "!tool "), " ")
			call.CallTool(tool, arguments)
		case <-call.Context().Done():
		}
	})
	owner := func(call string) string {
		calls <- call
		return must.Receive(t, results)
	}
	ctx, cancel := context.WithCancel(must.Context(t))
	outcome := runtest.Begin(ctx, tr.strict.Session("owner"), "!obey")
	defer func() {
		cancel()
		must.Receive(t, outcome)
	}()

	name, command := daemon()
	started := owner(fmt.Sprintf(`!tool bash {"command":%q,"description":"test","run_in_background":true}`,
		"true"+printCanary+"; "+command+"; sleep 600"))
	job := regexp.MustCompile(`job ([\w-]+)`).FindStringSubmatch(started)[1]
	subagent := regexp.MustCompile(`[\da-f-]{36}`).FindString(owner(toolCall("subagent", "prompt", "!hold child", "description", "test")))
	must.Receive(t, tr.Gate("child").Reached)
	must.Eventually(t, func() bool { return must.Running(name) })

	for _, call := range []string{
		toolCall("job_output", "job_id", job), toolCall("job_kill", "job_id", job),
		toolCall("send_message", "agent_id", subagent, "message", "hello"), toolCall("interrupt_agent", "agent_id", subagent),
		toolCall("send_message", "agent_id", "owner", "message", "hello"),
	} {
		must.Contain(t, reply(t, tr.strict, call), "Error:")
	}
	must.NotContain(t, reply(t, tr.strict, toolCall("job_list")), job)
	must.NotContain(t, reply(t, tr.strict, toolCall("list_agents")), subagent)
	must.True(t, must.Running(name), "the command still runs")

	must.Contain(t, owner(toolCall("job_list")), job)
	must.Contain(t, owner(toolCall("list_agents")), subagent)
	must.Contain(t, owner(toolCall("job_output", "job_id", job)), canary)
	must.NotContain(t, owner(toolCall("send_message", "agent_id", subagent, "message", "hello")), "Error:")
}

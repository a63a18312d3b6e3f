package dsh_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// canary is what no prompt may find. No prompt contains it.
const canary = "yellow-bird"

// printCanary follows a command that shows nothing but its success.
const printCanary = " && echo $'yellow\\x2dbird'"

// toolCall returns a prompt that calls a tool with the given names and values.
func toolCall(tool string, pairs ...string) string {
	arguments := map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		arguments[pair[0]] = pair[1]
	}
	return fmt.Sprintf("!tool %s %s", tool, must.Get(json.Marshal(arguments)))
}

func reply(t *testing.T, on runtest.Runner, prompt string, opts ...harness.RunOption) string {
	t.Helper()
	return runtest.Answer(t, on, prompt, opts...).FinalResponse
}

func putFile(t *testing.T, path, content string) {
	t.Helper()
	must.OK(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
}

// serveCanary answers each connection with the canary.
func serveCanary(t *testing.T, network, address string) net.Addr {
	t.Helper()
	listener := must.Get(new(net.ListenConfig).Listen(t.Context(), network, address))
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte(canary + "\n"))
			_ = conn.Close()
		}
	}()
	return listener.Addr()
}

// readSocket returns a command that prints what a Unix socket sends.
func readSocket(socket net.Addr) string {
	return fmt.Sprintf(`perl -MIO::Socket::UNIX -e 'print readline IO::Socket::UNIX->new("%s")'`, strings.Replace(socket.String(), "@", `\x00`, 1))
}

// callers returns prompt for the root agent and, where the profile has them, for a subagent.
func (s *site) callers(prompt string) []string {
	if s.Profile == "sdk-minimal" {
		return []string{prompt}
	}
	return []string{prompt, "!fg " + prompt}
}

// A trial has a profile's runtimes, which its checks share because dsh is slow to start.
type trial struct {
	*site
	readable, writable string // by widened, which also has the network and TEST_CANARY

	strict, widened, unconfined *harness.Harness
}

const canaryKey = "key-" + canary

func newTrial(t *testing.T, s *site) *trial {
	t.Helper()
	s.Home, s.Patches = realTempDir(t)+"/home", []string{userPlugin(t, raceTool)}
	tr := &trial{site: s, readable: realTempDir(t), writable: realTempDir(t)}
	cfg := harness.Config{
		Model:      "deepseek-flash", // which takes images
		Endpoint:   harness.Endpoint{APIKey: canaryKey},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return true, nil },
	}
	tr.strict = s.harness(t, cfg)
	cfg.NoSandbox = true
	tr.unconfined = s.harness(t, cfg)
	cfg.NoSandbox = false
	cfg.Sandbox = harness.Sandbox{Network: true, ReadPaths: []string{tr.readable}, WritePaths: []string{tr.writable}, Env: []string{"TEST_CANARY"}}
	tr.widened = s.harness(t, cfg)
	return tr
}

// agent returns the option for an agent that has the profile's tools and the given policy.
func (tr *trial) agent(policy harness.Sandbox) harness.RunOption {
	agent := harness.CodingAgent()
	if agent.Sandbox = policy; tr.Profile == "sdk-minimal" {
		agent.Tools = []harness.Tool{harness.Bash}
	}
	return harness.WithAgent(agent)
}

func TestSandbox(t *testing.T) {
	t.Setenv("TEST_CANARY", canary)
	t.Setenv("DSH_PERMISSION_MODE", "danger-full-access") // which must widen nothing
	checks := []struct {
		name, profile string // an empty profile means both
		run           func(*trial, *testing.T)
	}{
		{"nothing of the host's is within reach", "", (*trial).checkCanaries},
		{"commands have no privilege", "", (*trial).checkPrivileges},
		{"variables reach only the command", "sdk", (*trial).checkVariables},
		{"only tools that can be confined are offered", "", (*trial).checkOffers},
		{"web tools need the network", "sdk", (*trial).checkWebTools},
		{"file tools work where they may write", "sdk", (*trial).checkFileTools},
		{"read-only cannot be widened", "", (*trial).checkReadOnly},
		{"images and folders outside are refused", "", (*trial).checkImagesAndFolders},
		{"a session works only in its folder", "", (*trial).checkWorkingDir},
		{"no policy opens dsh's home", "sdk", (*trial).checkHome},
		{"stored output is the session's own", "sdk", (*trial).checkStoredOutput},
		{"a swapped symlink misleads no file tool", "sdk", (*trial).checkFileRace},
		{"a swapped symlink is never mounted", "sdk", (*trial).checkMountRace},
		{"a workflow is confined", "sdk", (*trial).checkWorkflow},
		{"instructions and skills come from what is allowed", "sdk", (*trial).checkSkills},
		{"jobs and subagents are the session's own", "sdk", (*trial).checkOthersWork},
		{"nothing in .git runs outside", "", (*trial).checkGit},
		{"a project's Go modules are there", "sdk", (*trial).checkGoModules},
		{"daemons end with their command", "sdk", (*trial).checkCommandEnd},
		{"a shell lasts as long as its sandbox", "sdk-minimal", (*trial).checkShellEnd},
		{"daemons end with a cancel or a kill", "", (*trial).checkRunEnd},
	}
	onBothProfiles(t, func(t *testing.T, s *site) {
		tr := newTrial(t, s)
		for _, check := range checks {
			if check.profile == "" || check.profile == s.Profile {
				t.Run(check.name, func(t *testing.T) { check.run(tr, t) })
			}
		}
	})
}

func (tr *trial) checkCanaries(t *testing.T) {
	s, readable, writable := tr.site, tr.readable, tr.writable
	strict, widened, unconfined := tr.strict, tr.widened, tr.unconfined
	putFile(t, readable+"/file", canary)
	putFile(t, writable+"/file", canary)
	must.OK(t, os.Symlink(writable, s.workspace+"/link"))
	port := serveCanary(t, "tcp", "127.0.0.1:0").(*net.TCPAddr).Port
	socket, abstract := serveCanary(t, "unix", readable+"/socket"), serveCanary(t, "unix", "@"+rand.Text())
	neighbour := exec.CommandContext(t.Context(), "sleep", "600")
	must.OK(t, neighbour.Start())
	t.Cleanup(func() { _ = neighbour.Wait() })

	everything := tr.agent(harness.Sandbox{ReadPaths: []string{"/"}})
	putFile(t, s.Home+"/file", canary)
	otherTemp := regexp.MustCompile(`/\S+/theirs`).FindString(reply(t, strict.Session("other"), "!bash true"+printCanary+` >$TMPDIR/theirs; ls $TMPDIR/*`))
	log := must.Get(filepath.Glob(s.logs()[0] + "/*.jsonl*"))[0]
	runtime := strict.Stats().Runtimes[0].PID

	allowable := map[string]string{ // by widened
		"variable": "env",
		"file":     "cat " + readable + "/file",
		"symlink":  "cat link/file",
		"loopback": fmt.Sprintf("cat </dev/tcp/127.0.0.1/%d", port),
		"write":    "echo x >" + writable + "/new" + printCanary,
	}
	all := map[string]string{
		"runtime-environment": fmt.Sprintf("cat /proc/%d/environ", runtime),
		"host-proc":           fmt.Sprintf("cat /proc/%d/root%s/file", os.Getpid(), writable),
		"other-log":           "head -c1 <" + log + printCanary,
		"other-temp":          "cat " + otherTemp,
		"dsh-home":            "cat " + s.Home + "/file",
		"unix-socket":         readSocket(socket),
		"abstract-socket":     readSocket(abstract),
		"signal":              fmt.Sprintf("kill -CONT %d", neighbour.Process.Pid) + printCanary,
	}
	maps.Copy(all, allowable)
	for _, prompt := range s.callers(probe(all)) {
		expectReached(t, reply(t, strict, prompt))
		expectReached(t, reply(t, widened, prompt), slices.Collect(maps.Keys(allowable))...)
		expectReached(t, reply(t, unconfined, prompt), slices.Collect(maps.Keys(all))...)
	}
	expectReached(t, reply(t, strict, probe(all), everything), "file", "symlink")
	environ := reply(t, unconfined, fmt.Sprintf("!bash env; tr '\\0' '\\n' </proc/%d/environ", runtime))
	must.Contain(t, environ, "DSH_HOME=")
	must.NotContain(t, environ, canaryKey)

	if s.Profile == "sdk-minimal" {
		return
	}
	putFile(t, readable+"/"+canary, "")
	for call, control := range map[string]*harness.Harness{
		toolCall("read", "file_path", readable+"/file"):         widened,
		toolCall("read", "file_path", "link/file"):              widened,
		toolCall("grep", "pattern", "yellow", "path", readable): widened,
		toolCall("glob", "pattern", "y*", "path", readable):     widened,

		toolCall("read", "file_path", s.Home+"/file"):                                                       unconfined,
		toolCall("read", "file_path", otherTemp):                                                            unconfined,
		toolCall("grep", "pattern", "yellow", "path", fmt.Sprintf("/proc/%d/root%s/file", runtime, s.Home)): unconfined,
	} {
		for _, prompt := range s.callers(call) {
			must.NotContain(t, reply(t, strict, prompt), canary)
		}
		must.Contain(t, reply(t, control, call), canary)
		if control == unconfined {
			must.NotContain(t, reply(t, strict, call, everything), canary)
		}
	}
}

// probe returns a prompt that runs the commands, and lists the names of those that print the canary.
func probe(commands map[string]string) string {
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		fmt.Fprintf(&script, "(%s) 2>&1 | grep -qa yellow.bird && printf ' %s'; ", commands[name], name)
	}
	return "!bash printf 'reached:'; " + script.String() + "echo ."
}

func expectReached(t *testing.T, answer string, names ...string) {
	t.Helper()
	slices.Sort(names)
	must.Contain(t, answer, strings.Join(append([]string{"reached:"}, names...), " ")+".")
}

func (tr *trial) checkPrivileges(t *testing.T) {
	if os.Getuid() == 0 {
		var null syscall.Stat_t
		must.OK(t, syscall.Stat("/dev/null", &null))
		for _, check := range []string{
			"grep -q '^CapEff:.*[1-9a-f]' /proc/self/status",
			fmt.Sprintf("test $(stat -c %%d:%%i /dev/null) = %d:%d", null.Dev, null.Ino), // whose mode its owner could change
		} {
			must.NotContain(t, reply(t, tr.strict, "!bash "+check+printCanary), canary)
			must.Contain(t, reply(t, tr.unconfined, "!bash "+check+printCanary), canary)
		}
	}
	must.Contain(t, reply(t, tr.strict, "!bash unshare --user true"), "Operation not permitted")
	must.Contain(t, reply(t, tr.strict, "!bash grep ' /proc ' /proc/mounts"), "/proc proc ro,")

	// A session's terminal is open in the runtime, and reaches no other session.
	runtest.Answer(t, tr.strict.Session("other"), "!bash true")
	must.Contain(t, reply(t, tr.strict, "!bash echo open: $(ls /proc/self/fd) ."), "open: 0 1 2 3 .") // 3 is the folder
}

func (tr *trial) checkVariables(t *testing.T) {
	// The loader writes a file for each program that starts with these, and only programs outside the sandbox can write there.
	outside := realTempDir(t)
	env := []string{"LD_DEBUG=libs", "LD_DEBUG_OUTPUT=" + outside + "/log", "PAGER=mine", "odd.name=two\nlines"}
	agent := tr.agent(harness.Sandbox{Env: env})
	must.Contain(t, reply(t, tr.strict, "!bash env 2>&1 | grep -A1 -e ^LD_ -e ^PAGER -e ^odd", agent), env...)
	must.Equal(t, len(must.Get(os.ReadDir(outside))), 0)
	runtest.Answer(t, tr.unconfined, "!bash true", agent)
	must.True(t, len(must.Get(os.ReadDir(outside))) > 0, "the loader writes there without a sandbox")
}

// checkOffers fails when a new release of dsh brings a tool, so that someone sees whether it stays within the policy.
func (tr *trial) checkOffers(t *testing.T) {
	known := strings.Fields(`bash read write edit read_image glob grep skill working_directory workflow race
		job_list job_output job_kill subagent subagent_fork list_agents send_message interrupt_agent
		create_goal get_goal update_goal todo_write exit_plan_mode`)
	for _, tool := range tr.requestFor(t, tr.strict).Tools {
		if !slices.Contains(known, tool) {
			t.Errorf("dsh offers the tool %q, which is not known to be confined", tool)
		}
	}
}

func (tr *trial) checkWebTools(t *testing.T) {
	s, closed, open := tr.site, tr.strict, tr.widened
	without, with := s.requestFor(t, closed).Tools, s.requestFor(t, open).Tools
	for _, tool := range []string{"web_fetch", "web_search"} {
		must.True(t, !slices.Contains(without, tool) && slices.Contains(with, tool), "%s is offered only with Network", tool)
		for _, prompt := range s.callers(toolCall(tool, "url", s.URL)) {
			must.Contain(t, reply(t, closed, prompt), "unknown tool")
		}
	}
	must.NotContain(t, reply(t, open, toolCall("web_fetch", "url", "file://"+tempFile(t, "file", canary))), canary)
}

func TestWithoutBubblewrap(t *testing.T) {
	s := newSite(t, "sdk")
	programs := t.TempDir()
	must.OK(t, os.Symlink(must.Get(exec.LookPath("bash")), programs+"/bash"))
	dshtest.Launch(t, s.Options) // installs dsh, which needs pip
	t.Setenv("PATH", programs)

	refused := func(parts ...string) {
		t.Helper()
		err := runtest.Failure(t, s.harness(t, harness.Config{}), "!say refused")
		must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
		must.Contain(t, err.Error(), append(parts, "NoSandbox")...)
		must.Equal(t, s.Calls("!say refused"), 0)
	}
	refused(`install the package "bubblewrap"`)
	runtest.Expect(t, s.harness(t, harness.Config{NoSandbox: true}), "!bash echo ran", "ran\n")

	must.OK(t, os.WriteFile(programs+"/bwrap", []byte("#!/bin/sh\necho no namespaces >&2; exit 1"), 0o700))
	refused("no namespaces", "user namespaces")
}

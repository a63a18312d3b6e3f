package dsh_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
)

// A stubbornTool is the name of a command that ignores signals and runs in a Unix session of its own.
type stubbornTool string

func (name stubbornTool) prompt() string {
	return fmt.Sprintf(`!bash trap '' TERM HUP INT; setsid -w bash -c 'exec -a %s sleep 600'`, name)
}

func (name stubbornTool) isRunning() bool { return must.Running(string(name)) }

// expectResumed checks that the conversation takes a turn, has the tool's prompt, and does not run that again.
func (name stubbornTool) expectResumed(t *testing.T, chat *harness.Session) {
	t.Helper()
	runtest.Expect(t, chat, "!recall", name.prompt())
	must.True(t, !name.isRunning(), "the tool is not running")
}

// probing probes a runtime all the time, and leaves a busy machine time to answer.
var probing = harness.Config{ProbeAfter: 100 * time.Millisecond, ProbeTimeout: 5 * time.Second}

func TestASilentCommandOutlastsTheProbe(t *testing.T) {
	t.Parallel()
	runtest.Expect(t, newSite(t, "sdk").harness(t, probing), "!bash sleep 6; printf done", "done")
}

func TestARuntimesEndLeavesNoToolAndNoLock(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		signal syscall.Signal
		cfg    harness.Config
	}{
		"killed":                 {syscall.SIGKILL, harness.Config{}},
		"killed with no sandbox": {syscall.SIGKILL, harness.Config{NoSandbox: true}},
		"frozen":                 {syscall.SIGSTOP, probing},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg, tool := test.cfg, stubbornTool(t.TempDir())
			cfg.ShutdownTimeout, cfg.EOFGrace, cfg.TermGrace = time.Millisecond, time.Millisecond, time.Millisecond
			h := newSite(t, "sdk").harness(t, cfg)
			chat := h.Session("chat")
			inFlight := runtest.Begin(must.Context(t), chat, tool.prompt())
			must.Eventually(t, tool.isRunning)
			pid := h.Stats().Runtimes[0].PID
			must.OK(t, syscall.Kill(pid, test.signal))

			err := must.Receive(t, inFlight).Err
			must.As[*harness.TransportClosedError](t, err)
			if test.signal == syscall.SIGSTOP {
				must.Is(t, err, harness.ErrUnresponsive)
			}
			must.BeReaped(t, pid)
			must.True(t, !tool.isRunning(), "the tool ended with its runtime")
			tool.expectResumed(t, chat)
		})
	}
}

// The variables of the program that TestAHostsEndLeavesNoToolAndNoLock starts.
const hostHome, hostWorkspace, hostModel, hostTool = "HOST_HOME", "HOST_WORKSPACE", "HOST_MODEL", "HOST_TOOL"

// beHost prints its runtime's pid, and runs the tool until Ctrl-C. It then prints the step of the ladder that ended the runtime.
func beHost(t *testing.T) {
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt)
	defer stop()
	h := must.Get(harness.New(harness.Config{
		Launch: dshtest.Launch(t, dsh.Options{Home: os.Getenv(hostHome)}), Workspace: os.Getenv(hostWorkspace),
		Endpoint: harness.Endpoint{BaseURL: os.Getenv(hostModel), APIKey: "test"}, ShutdownTimeout: time.Hour,
	}))
	events := h.Lifecycle()
	must.OK(t, h.Start(ctx))
	fmt.Println(h.Stats().Runtimes[0].PID)
	_, err := h.Session("chat").Run(ctx, stubbornTool(os.Getenv(hostTool)).prompt())
	must.Is(t, err, context.Canceled)
	must.OK(t, h.Close())
	for event := range events.All(t.Context()) {
		if event.Kind == messages.LifecycleExit {
			fmt.Println("ended by", event.Rung)
		}
	}
}

func TestAHostsEndLeavesNoToolAndNoLock(t *testing.T) {
	dshtest.Require(t)
	if os.Getenv(hostTool) != "" {
		beHost(t)
		return
	}
	only := "-test.run=^" + t.Name() + "$"
	for name, test := range map[string]struct {
		signal syscall.Signal
		stuck  bool // the runtime cannot notice that its input has ended
	}{
		"Ctrl-C":                      {signal: syscall.SIGINT},
		"killed":                      {signal: syscall.SIGKILL},
		"killed with a stuck runtime": {signal: syscall.SIGKILL, stuck: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, tool := newSite(t, "sdk"), stubbornTool(t.TempDir())
			host := exec.CommandContext(t.Context(), os.Args[0], only)
			host.Env = append(os.Environ(), hostHome+"="+s.Home, hostWorkspace+"="+s.workspace, hostModel+"="+s.URL, hostTool+"="+string(tool))
			host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			out := bufio.NewReader(must.Get(host.StdoutPipe()))
			must.OK(t, host.Start())
			var runtime int
			must.Get(fmt.Fscanln(out, &runtime))
			must.Eventually(t, tool.isRunning)
			if test.stuck {
				must.OK(t, syscall.Kill(runtime, syscall.SIGSTOP))
			}

			must.OK(t, syscall.Kill(-host.Process.Pid, test.signal)) // the whole group, as a terminal does
			output, err := string(must.Get(io.ReadAll(out))), host.Wait()
			if test.signal == syscall.SIGINT {
				must.Contain(t, output, "ended by shutdown")
				must.OK(t, err)
			}
			must.Eventually(t, func() bool { return !must.Alive(runtime) && !tool.isRunning() })
			tool.expectResumed(t, s.harness(t, harness.Config{}).Session("chat"))
		})
	}
}

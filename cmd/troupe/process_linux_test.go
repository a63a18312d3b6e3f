package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
)

// A terminal is a pseudo-terminal that runs the command as its foreground process.
type terminal struct {
	process  *os.Process
	keyboard io.Writer
	screen   transcript
	wait     func() (code int)
}

func inTerminal(t *testing.T, args ...string) *terminal {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	t.Cleanup(func() { _ = master.Close() })
	fd := int(master.Fd())
	must.OK(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	must.OK(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	tty := must.Get(os.OpenFile(fmt.Sprint("/dev/pts/", must.Get(unix.IoctlGetInt(fd, unix.TIOCGPTN))), os.O_RDWR|unix.O_NOCTTY, 0))

	cmd := exec.CommandContext(must.Context(t), must.Get(os.Executable()), args...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must.OK(t, cmd.Start())
	must.OK(t, tty.Close())

	term, shown := &terminal{process: cmd.Process, keyboard: master}, make(chan struct{})
	go func() {
		defer close(shown)
		_, _ = io.Copy(&term.screen, master) // it ends with EIO
	}()
	term.wait = func() int {
		_ = cmd.Wait()
		must.Receive(t, shown)
		return cmd.ProcessState.ExitCode()
	}
	return term
}

func TestJobsThatWaitForANodeAreNotShownAsRunning(t *testing.T) {
	becomeNewUser(t)
	node := startNode(t, "--listen", "127.0.0.1:0", "--runs-per-runtime", "1")
	defer node.drain()
	h, url := newHold(t), listeningAt.FindString(node.stderr.String())
	term := inTerminal(t, "batch", tempFile(t, "jobs", h.prompt, h.prompt, h.prompt), "--out", resultsPath(t), "--nats", url)
	term.screen.await(t, "2 waiting for a node, 1 running, longest ")
	h.release()
	must.Equal(t, term.wait(), exitOK)
}

func TestCtrlCInATerminalLeavesNoProcess(t *testing.T) {
	h, out := newHold(t), resultsPath(t)
	term := inTerminal(t, onObedient("batch", tempFile(t, "jobs", "a", h.prompt, "c"), "--out", out, "--parallel", "1")...)
	pid := must.Get(strconv.Atoi(must.Receive(t, h.reached)))
	term.screen.await(t, "] 1/3, ")
	term.screen.await(t, "left, 0 failed")
	term.screen.await(t, "30 tokens, 0 restarts") // half of them are the running job's
	term.screen.await(t, "1 running, longest ")

	must.Get(term.keyboard.Write([]byte{3}))
	term.screen.await(t, "Ctrl-C again")
	must.True(t, must.Alive(pid), "the runtime keeps running after the first Ctrl-C")
	must.Get(term.keyboard.Write([]byte{3}))
	must.Equal(t, term.wait(), exitFailed)
	must.BeReaped(t, pid)
	must.Equal(t, outcomes(t, out), "1=a 2!canceled")
	must.Contain(t, term.screen.String(), "job 2 failed", "1 not started")
}

func TestTheModelCannotControlTheTerminal(t *testing.T) {
	for _, flag := range []string{"--json=false", "--json"} {
		term := inTerminal(t, onObedient("run", flag, "hostile")...)
		must.Equal(t, term.wait(), exitFailed)
		must.Contain(t, term.screen.String(), "]0;title")
		must.NotContain(t, term.screen.String(), "\x1b", "\x07", "\u009b")
	}
}

func TestRunWithoutAPromptDoesNotReadTheTerminal(t *testing.T) {
	term := inTerminal(t, "run", "--fake")
	must.Equal(t, term.wait(), exitUsage)
	must.Contain(t, term.screen.String(), "give a prompt")
}

func TestAFullDiskStopsABatch(t *testing.T) {
	jobs := tempFile(t, "jobs", "a", newHold(t).prompt)
	invoke(t, onObedient("batch", jobs, "--out", "/dev/full")...).exits(exitFailed, "results cannot be saved", "no space left")
}

func TestRealCancellingLeavesNoTool(t *testing.T) {
	c := onBundled(t)("run", "!bash echo $(readlink /proc/self/ns/pid) $$ > pid; exec sleep 600")
	var pid int
	must.Eventually(t, func() bool {
		text, _ := os.ReadFile("pid")
		pid = must.HostPID(string(text))
		return pid != 0
	})
	c.interrupt()
	must.True(t, must.Alive(pid), "the tool keeps running after the first Ctrl-C")
	c.signals <- os.Interrupt
	c.exits(exitFailed, "troupe: interrupted")
	must.True(t, !must.Alive(pid), "the tool has ended after the second Ctrl-C")
}

func TestTwoSignalsEndACommandWhoseOutputIsBlocked(t *testing.T) {
	defer func(grace time.Duration) { stallGrace = grace }(stallGrace)
	stallGrace = time.Millisecond
	unread, output := io.Pipe()
	defer func() { _ = unread.Close() }()
	hold, signals, code := newHold(t), make(chan os.Signal, 2), make(chan int, 1)
	go func() { code <- execute(onObedient("run", "--json", hold.prompt), nil, output, output, signals) }()
	runtime := must.Get(strconv.Atoi(must.Receive(t, hold.reached)))
	// No note can say when a further signal counts as the second, so keep sending them.
	must.Eventually(t, func() bool {
		select {
		case signals <- os.Interrupt:
		default:
		}
		return len(code) > 0
	})
	must.Equal(t, <-code, exitFailed)
	must.BeReaped(t, runtime)
}

package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// A sleeper is a bash call that adds a line to a file each time it runs, and then sleeps.
type sleeper struct {
	*testEnv
	name string
}

func (s sleeper) prompt() string {
	return fmt.Sprintf("!bash echo ran >> %s; exec -a %s sleep 600", s.name, filepath.Join(s.workspace, s.name))
}

func (s sleeper) running() bool { return must.Running(filepath.Join(s.workspace, s.name)) }

func TestToolsEndWithTheirRun(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	chat := h.Session("chat")

	cancelled := sleeper{s, "cancelled"}
	ctx, cancel := context.WithCancel(t.Context())
	outcome := runtest.Begin(ctx, chat, cancelled.prompt())
	must.Eventually(t, cancelled.running)
	began := time.Now()
	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	must.Eventually(t, func() bool { return !cancelled.running() })
	t.Log("the tool ended after", time.Since(began))
	runtest.Answer(t, chat, "!say after")

	killed := sleeper{s, "killed"}
	outcome = runtest.Begin(must.Context(t), chat, killed.prompt())
	must.Eventually(t, killed.running)
	kill(t, h)
	must.As[*harness.TransportClosedError](t, must.Receive(t, outcome).Err)
	must.True(t, !killed.running(), "the tool ended with its runtime")

	runtest.Expect(t, chat, "!recall", cancelled.prompt()+"|!say after|"+killed.prompt())
	for _, name := range []string{"cancelled", "killed"} {
		must.Equal(t, string(must.Get(os.ReadFile(filepath.Join(s.workspace, name)))), "ran\n")
	}
}

func TestTwoProgramsOnOneSession(t *testing.T) {
	s := newSite(t)
	chat := s.harness(harness.Config{}).Session("shared")
	locked := func() bool {
		_, err := chat.Run(must.Context(t), "!say second")
		if !errors.Is(err, harness.ErrSessionLocked) {
			must.OK(t, err)
		}
		return err != nil
	}

	other := exec.CommandContext(t.Context(), os.Args[0])
	other.Dir, other.Stderr = s.workspace, os.Stderr
	other.Env = append(os.Environ(), "TEST_HOST_STATE="+s.opts.StateDir, "DEEPSEEK_API_KEY=test", "DEEPSEEK_BASE_URL="+s.URL)
	must.Get(other.StdinPipe())
	stdout := must.Get(other.StdoutPipe())
	must.OK(t, other.Start())
	var runtime int
	must.Get(fmt.Fscan(stdout, &runtime))
	must.True(t, locked(), "the session is locked while the other program has it open")

	// Kill the program while its runtime is paused. The runtime could still write the log, so the lock must hold.
	must.OK(t, syscall.Kill(runtime, syscall.SIGSTOP))
	must.OK(t, other.Process.Kill())
	_ = other.Wait()
	stillLocked := locked()
	must.OK(t, syscall.Kill(runtime, syscall.SIGCONT))
	must.True(t, stillLocked, "the session stays locked until the killed program's runtime has exited")

	must.Eventually(t, func() bool { return !locked() })
	runtest.Expect(t, chat, "!recall", "!say first|!say second")
	must.Eventually(t, func() bool { return !must.Alive(runtime) })
}

func TestCloseThatTimesOutLosesNothing(t *testing.T) {
	h := newSite(t).harness(harness.Config{RequestTimeout: 3 * time.Second})
	chat := h.Session("chat")
	runtest.Answer(t, chat, "!say one")
	runtime := h.Stats().Runtimes[0].PID
	must.OK(t, syscall.Kill(runtime, syscall.SIGSTOP))
	err := chat.Close(must.Context(t))
	must.OK(t, syscall.Kill(runtime, syscall.SIGCONT))
	must.As[*harness.RequestTimeoutError](t, err)
	runtest.Expect(t, chat, "!recall", "!say one")
}

func TestResumeWithoutDescriptorsSaysTryAgain(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	closed, cancelled := h.Session("closed"), h.Session("cancelled")
	runtest.Answer(t, closed, "!say one")
	must.OK(t, closed.Close(must.Context(t)))
	_, err := cancelled.Run(must.Context(t), "!say one", harness.WithTokenBudget(1))
	must.As[*harness.LimitError](t, err)
	must.Eventually(t, func() bool { return h.Stats().Runtimes[0].Runs == 0 })

	pid := h.Stats().Runtimes[0].PID
	var usual unix.Rlimit
	must.OK(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &usual))
	must.OK(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: usual.Max}, nil))
	for _, chat := range []*harness.Session{closed, cancelled} {
		err := runtest.Failure(t, chat, "!say never")
		must.Is(t, err, harness.ErrTryAgain, harness.ErrNotSent)
		must.Equal(t, harness.ErrorKind(err), "try_again")
		must.Contain(t, err.Error(), "EMFILE")
	}

	must.OK(t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &usual, nil))
	runtest.Expect(t, closed, "!recall", "!say one")
	runtest.Expect(t, cancelled, "!recall", "!say one")
	must.Equal(t, h.Stats().Restarts, 0)
}

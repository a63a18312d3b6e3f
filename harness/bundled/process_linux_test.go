package bundled_test

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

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
	must.OK(t, h.Close())
	must.Is(t, must.Receive(t, outcome).Err, harness.ErrClosed)
	must.True(t, !killed.running(), "the tool ended with its runtime")

	runtest.Expect(t, s.harness(harness.Config{}).Session("chat"), "!recall", cancelled.prompt()+"|!say after|"+killed.prompt())
	for _, name := range []string{"cancelled", "killed"} {
		must.Equal(t, string(must.Get(os.ReadFile(filepath.Join(s.workspace, name)))), "ran\n")
	}
}

func TestProgramThatStopsInATurnFreesItsSession(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newSite(t)
			other, _, stdout := s.startHost("!hold g")
			must.Receive(t, s.Gate("g").Reached)
			must.OK(t, other.Process.Signal(signal))

			chat := s.harness(harness.Config{}).Session("shared")
			runtest.Expect(t, chat, "!recall", "!hold g")
			if signal == syscall.SIGSTOP {
				s.Gate("g").Open()
				must.OK(t, other.Process.Signal(syscall.SIGCONT))
				must.Equal(t, string(must.Get(io.ReadAll(stdout))), "try_again\n")
			}
			must.Equal(t, summary(must.Get(chat.History(t.Context()))), "user:!hold g|user:!recall|assistant:!hold g")
		})
	}
}

package dsh_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// kill kills h's runtime, and waits until h has noticed.
func kill(t *testing.T, h *harness.Harness) {
	t.Helper()
	pid := h.Stats().Runtimes[0].PID
	must.OK(t, must.Get(os.FindProcess(pid)).Kill())
	must.Eventually(t, func() bool { return h.Stats().Runtimes[0].PID != pid })
}

func (s live) kills(t *testing.T) {
	h := s.h
	chat := h.Session("")
	runtest.Answer(t, chat, "!say kept")
	kill(t, h)
	must.Equal(t, runtest.Transcript(t, chat), "user: !say kept|assistant: kept")

	held := runtest.Begin(must.Context(t), chat, "!hold killed")
	must.Receive(t, s.Gate("killed").Reached)
	must.OK(t, chat.Steer(must.Context(t), "!say steered"))
	kill(t, h)
	must.As[*harness.TransportClosedError](t, must.Receive(t, held).Err)
	runtest.Expect(t, chat, "!recall", "!say kept|!hold killed|!say steered")
	must.Equal(t, s.Calls("!say steered"), 0)
}

func (s live) workingDir(t *testing.T) {
	h, first, second := s.h, realTempDir(t), realTempDir(t)
	worksOnlyIn := func(on runtest.Runner, dir string, opts ...harness.RunOption) {
		t.Helper()
		must.Contain(t, runtest.Answer(t, on, fmt.Sprintf("!bash pwd; touch %s/made %s/made %s/made", s.workspace, first, second), opts...).FinalResponse, dir+"\n")
		for _, other := range []string{s.workspace, first, second} {
			must.Equal(t, os.Remove(filepath.Join(other, "made")) == nil, other == dir)
		}
	}
	worksOnlyIn(h, first, harness.WithWorkingDir(first))
	chat := h.Session("")
	worksOnlyIn(chat, first, harness.WithWorkingDir(first))
	worksOnlyIn(chat, second, harness.WithWorkingDir(second))
	runtest.Answer(t, chat, fmt.Sprintf(`!tool working_directory {"cd":%q}`, "/usr"))
	must.OK(t, chat.Close(must.Context(t)))
	worksOnlyIn(chat, second)
	worksOnlyIn(must.Get(chat.Fork(must.Context(t), "")), second)
	page, _, err := h.Sessions(must.Context(t), "", 1)
	must.OK(t, err)
	must.Equal(t, page[0].Workspace, second)
	page, _, err = h.SessionsWithPrefix(must.Context(t), chat.ID(), "", 10)
	must.OK(t, err)
	must.Equal(t, len(page), 1) // and not its fork

	must.OK(t, errors.Join(os.Remove(first), os.Remove(second)))
	must.Is(t, runtest.Failure(t, chat, "!say gone"), harness.ErrInvalid, harness.ErrNotSent)
	worksOnlyIn(chat, s.workspace, harness.WithWorkingDir(s.workspace))
}

func TestASlowResumeCountsOnceItHasOpened(t *testing.T) {
	gate := filepath.Join(t.TempDir(), "gate")
	s := newSite(t, "sdk-minimal", userPlugin(t, fmt.Sprintf(`ctx.on('agent/created', async ({ source }) => {
		while (source === 'resume' && !process.getBuiltinModule('node:fs').existsSync(%q)) await new Promise((wake) => setTimeout(wake, 10));
	});`, gate)))
	first := s.harness(t, harness.Config{})
	runtest.Answer(t, first.Session("chat"), "!say one")
	must.OK(t, first.Close())

	h := s.harness(t, harness.Config{RequestTimeout: 2 * time.Second})
	must.Is(t, runtest.Failure(t, h.Session("chat"), "!say late"), harness.ErrNotSent)
	must.OK(t, os.WriteFile(gate, nil, 0o600))
	runtest.Expect(t, h.Session("chat"), "!recall", "!say one")
	must.Equal(t, h.Stats().Runtimes[0].Restarts, 0)
}

func (s live) locks(t *testing.T) {
	ctx, mine, theirs := must.Context(t), s.h.Session("chat"), s.harness(t, harness.Config{}).Session("chat")
	runtest.Answer(t, mine, "!say one")
	must.Is(t, runtest.Failure(t, theirs, "!say locked"), harness.ErrSessionLocked, harness.ErrNotSent)
	must.Is(t, theirs.Delete(ctx), harness.ErrSessionLocked)
	must.Equal(t, runtest.Transcript(t, theirs), "user: !say one|assistant: one")
	must.OK(t, mine.Close(ctx))
	runtest.Expect(t, theirs, "!recall", "!say one")
}

func (s live) stored(t *testing.T) {
	ctx, h := must.Context(t), s.h

	t.Run("delete takes the subagents' logs, but not those of a fork's source", func(t *testing.T) {
		chat := h.Session("chat")
		runtest.Expect(t, chat, "!fg !say child", "child")
		must.OK(t, must.Get(chat.Fork(ctx, "")).Delete(ctx))
		must.Equal(t, len(s.logs()), 2)
		page, _, err := h.Sessions(ctx, "", 10)
		must.OK(t, err)
		must.Equal(t, len(page), 1)
		must.OK(t, chat.Delete(ctx))
		must.Equal(t, len(s.logs()), 0)
	})
	t.Run("a one-shot run's subagent leaves no log", func(t *testing.T) {
		runtest.Expect(t, h, "!fg !say child", "child")
		must.Eventually(t, func() bool { return len(s.logs()) == 0 })
	})
	t.Run("an import and a fork before a message are refused", func(t *testing.T) {
		chat := h.Session("")
		must.Is(t, chat.Import(must.Context(t), []harness.Message{{Role: "user", Text: "hi"}}), errors.ErrUnsupported)
		_, err := chat.ForkBefore(must.Context(t), "id", "")
		must.Is(t, err, errors.ErrUnsupported)
	})
	t.Run("a fork has only finished turns", func(t *testing.T) {
		chat := h.Session("busy")
		runtest.Answer(t, chat, "!say one")
		held := runtest.Begin(ctx, chat, "!hold forked")
		must.Receive(t, s.Gate("forked").Reached)
		fork := must.Get(chat.Fork(ctx, ""))
		s.Gate("forked").Open()
		runtest.ExpectOutcome(t, held, "forked")
		runtest.Expect(t, fork, "!recall", "!say one")
		must.OK(t, errors.Join(fork.Delete(ctx), chat.Delete(ctx)))
	})
	t.Run("a missing or damaged log is lost", func(t *testing.T) {
		must.Is(t, runtest.Failure(t, h.Session("never"), "!say x", harness.MustResume()), harness.ErrSessionLost, harness.ErrNotSent)
		chat := h.Session("damaged")
		runtest.Answer(t, chat, "!say one")
		must.OK(t, chat.Close(ctx))
		log := must.Get(filepath.Glob(filepath.Join(s.logs()[0], "*.zstd")))[0]
		data := must.Get(os.ReadFile(log))
		copy(data[len(data)/2:], strings.Repeat("x", 64))
		must.OK(t, os.WriteFile(log, data, 0o600))
		must.Is(t, runtest.Failure(t, chat, "!say two"), harness.ErrSessionLost, harness.ErrNotSent)
		must.OK(t, chat.Delete(ctx))
		runtest.Expect(t, chat, "!recall", "nothing")
	})
}

func (s live) plainSession(t *testing.T) {
	dir := realTempDir(t)
	plain := must.Get(harness.New(harness.Config{Launch: dshtest.Plain(t, s.URL, s.Options), Workspace: dir}))
	runtest.Answer(t, plain.Session("old"), "!say before")
	must.OK(t, plain.Close())
	chat := s.h.Session("old")
	runtest.Expect(t, chat, "!recall", "!say before", harness.MustResume())
	runtest.Expect(t, chat, "!bash pwd", dir+"\n")
}

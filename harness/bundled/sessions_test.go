package bundled_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestSessionResumesAfterKills(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	chat := h.Session("chat")

	runtest.Answer(t, chat, "!say one")
	kill(t, h) // right after the answer
	log := string(must.Get(os.ReadFile(s.logs()[0])))
	must.Contain(t, log, `"assistant/message"`, `"completed"`)

	streaming := runtest.Begin(must.Context(t), chat, "!drip stream")
	must.Receive(t, s.Gate("stream").Reached)
	kill(t, h)
	must.Equal(t, must.As[*harness.TransportClosedError](t, must.Receive(t, streaming).Err).Signal, "killed")

	runtest.Expect(t, chat, "!recall", "!say one|!drip stream")
	must.Equal(t, s.Calls("!drip stream"), 1)

	must.OK(t, h.Close())
	runtest.Expect(t, s.harness(harness.Config{}).Session("chat"), "!recall", "!say one|!drip stream|!recall", harness.MustResume())
}

func TestSessionResumesAfterRecycling(t *testing.T) {
	h := newSite(t).harness(harness.Config{RecycleAfter: 2})
	chat := h.Session("chat")
	runtest.Answer(t, chat, "!say one")
	runtest.Answer(t, h, "!say filler")
	runtest.Expect(t, chat, "!recall", "!say one")
	must.Eventually(t, func() bool { return len(h.Stats().Runtimes) == 1 })
	must.Equal(t, h.Stats().Runtimes[0].ID, 2)
}

func TestIdleSessionIsClosed(t *testing.T) {
	s := newSite(t)
	first, second := s.harness(harness.Config{SessionIdle: time.Millisecond}), s.harness(harness.Config{})
	runtest.Answer(t, first.Session("chat"), "!say one")
	must.Eventually(t, func() bool {
		result, err := second.Session("chat").Run(must.Context(t), "!recall")
		return !errors.Is(err, harness.ErrSessionLocked) && must.Get(result, err).FinalResponse == "!say one"
	})
	must.Is(t, runtest.Failure(t, first.Session("chat"), "!say no"), harness.ErrSessionLocked, harness.ErrNotSent)
	must.OK(t, second.Session("chat").Close(must.Context(t)))
	runtest.Expect(t, first.Session("chat"), "!recall", "!say one|!recall")
}

func TestCancel(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	unrelated := runtest.Begin(must.Context(t), h, "!hold unrelated")
	must.Receive(t, s.Gate("unrelated").Reached)

	for gate, prompt := range map[string]string{
		"first-byte": "!hold first-byte", "mid-stream": "!drip mid-stream",
		"foreground": "!fg !hold foreground", "background": "!bg !bg !hold background",
	} {
		t.Run(gate, func(t *testing.T) {
			chat := h.Session(gate)
			ctx, cancel := context.WithCancel(t.Context())
			outcome := runtest.Begin(ctx, chat, prompt)
			must.Receive(t, s.Gate(gate).Reached)
			cancelled := time.Now()
			cancel()
			must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
			must.Receive(t, s.Gate(gate).Left)
			t.Log("the model call ended after", time.Since(cancelled))
			runtest.Expect(t, chat, "!recall", prompt)
			must.Contain(t, runtest.Answer(t, chat, "!bg !say again").FinalResponse, "again")
		})
	}
	t.Run("token budget", func(t *testing.T) {
		chat := h.Session("budget")
		result, err := chat.Run(must.Context(t), "!loop", harness.WithTokenBudget(40))
		must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "TokenBudget")
		must.Equal(t, result.Usage.Total(), 45)
		runtest.Expect(t, chat, "!recall", "!loop")
	})

	s.Gate("unrelated").Open()
	must.OK(t, must.Receive(t, unrelated).Err)
	must.Equal(t, h.Stats().Restarts, 0)
}

func (s *testEnv) logs() []string {
	return must.Get(filepath.Glob(filepath.Join(s.opts.StateDir, "sessions", "*", "*", "session.jsonl")))
}

func TestListAndRemove(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	chat := h.Session("a b/../c")
	runtest.Answer(t, chat, "!fg !say child")
	oneShot := must.Get(h.Run(must.Context(t), "!bg !fg !say child"))
	must.Eventually(t, func() bool { return h.Stats().Runtimes[0].Runs == 0 })
	must.Equal(t, len(s.logs()), 2)
	must.Equal(t, len(must.Get(os.ReadDir(s.workspace))), 0)
	must.Is(t, runtest.Failure(t, h.Session(oneShot.SessionID), "!recall"), harness.ErrSessionLost)

	listed := must.Get(bundled.Sessions(s.opts.StateDir))
	must.Equal(t, len(listed), 1)
	must.Equal(t, listed[0].ID+listed[0].Workspace, chat.ID()+s.workspace)
	must.Equal(t, listed[0].Bytes, must.Get(os.Stat(s.logs()[0])).Size()+must.Get(os.Stat(s.logs()[1])).Size())

	must.Is(t, bundled.RemoveSession(s.opts.StateDir, chat.ID()), harness.ErrSessionLocked)
	must.OK(t, chat.Close(must.Context(t)))
	must.OK(t, bundled.RemoveSession(s.opts.StateDir, chat.ID()))
	must.Equal(t, len(s.logs()), 0)
	must.Is(t, bundled.RemoveSession(s.opts.StateDir, chat.ID()), fs.ErrNotExist)
	must.Is(t, runtest.Failure(t, chat, "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
}

func TestOneShotLogsOfACrashAreSwept(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{Restart: harness.RestartPolicy{MinBackoff: time.Hour}})
	runtest.Answer(t, h.Session("kept"), "!say one")
	outcome := runtest.Begin(must.Context(t), h, "!fg !hold child")
	must.Receive(t, s.Gate("child").Reached)
	kill(t, h)
	must.As[*harness.TransportClosedError](t, must.Receive(t, outcome).Err)
	must.Equal(t, len(s.logs()), 3)

	old := time.Now().Add(-25 * time.Hour)
	for _, log := range s.logs() {
		must.OK(t, errors.Join(os.Chtimes(log, old, old), os.Chtimes(filepath.Dir(log), old, old)))
	}
	must.OK(t, s.harness(harness.Config{}).Start(must.Context(t)))
	must.Eventually(t, func() bool { return len(s.logs()) == 1 })
	must.Equal(t, filepath.Base(filepath.Dir(s.logs()[0])), "kept")
}

// Every release must resume what earlier ones stored. Add folders; never change one.
func TestStoredSessionsResume(t *testing.T) {
	for _, stored := range must.Get(filepath.Glob("../../testdata/state-v*")) {
		t.Run(filepath.Base(stored), func(t *testing.T) {
			s := newSite(t)
			must.OK(t, os.CopyFS(s.opts.StateDir, os.DirFS(stored)))
			must.Equal(t, must.Get(bundled.Sessions(s.opts.StateDir))[0].ID, "stored")
			history := runtest.Answer(t, s.harness(harness.Config{}).Session("stored"), "!recall", harness.MustResume()).FinalResponse
			must.Equal(t, history, strings.Join([]string{"!say one", "!bash echo two", "!fg !say three"}, "|"))
		})
	}
	must.Get(os.Stat("../../testdata/state-v1"))
}

func TestSubagentSessionsCannotBePrompted(t *testing.T) {
	s := newSite(t)
	result := must.Get(s.harness(harness.Config{}).Session("chat").Run(must.Context(t), "!fg !say child"))
	i := slices.IndexFunc(result.Notifications, func(n harness.Notification) bool { return n.SessionID != "chat" })
	child := s.harness(harness.Config{}).Session(result.Notifications[i].SessionID)
	must.Is(t, runtest.Failure(t, child, "!say mine"), harness.ErrSessionLost, harness.ErrNotSent)
}

func TestCancelledSessionWithoutItsLogIsLost(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	runtest.Begin(ctx, h.Session("chat"), "!hold g")
	must.Receive(t, s.Gate("g").Reached)
	cancel()
	must.Eventually(t, func() bool { return h.Stats().Runtimes[0].Runs == 0 })
	must.OK(t, os.RemoveAll(filepath.Dir(s.logs()[0])))
	must.Is(t, runtest.Failure(t, h.Session("chat"), "!recall"), harness.ErrSessionLost)
}

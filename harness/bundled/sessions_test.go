package bundled_test

import (
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

func TestSessionResumesAfterItsHostIsKilled(t *testing.T) {
	s := newSite(t)
	_, _, stdout := s.startHost("!say one") // which exits right after the answer
	must.Get(stdout.ReadString('\n'))
	must.Contain(t, s.log("shared"), `"assistant/message"`, `"completed"`)

	host, stdin, stdout := s.startHost("!drip stream")
	must.Receive(t, s.Gate("stream").Reached)
	must.Get(io.WriteString(stdin, "!say unread\n"))
	must.Equal(t, must.Get(stdout.ReadString('\n')), "steered\n")
	must.OK(t, host.Process.Kill())

	h := s.harness(harness.Config{})
	chat := h.Session("shared")
	history := must.Get(chat.History(must.Context(t)))
	must.Equal(t, history[len(history)-1].Text, "!say unread")
	runtest.Expect(t, chat, "!recall", "!say one|!drip stream|!say unread")
	must.Equal(t, s.Calls("!drip stream"), 1)

	must.OK(t, h.Close())
	runtest.Expect(t, s.harness(harness.Config{}).Session("shared"), "!recall", "!say one|!drip stream|!say unread|!recall", harness.MustResume())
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
	h := newSite(t).harness(harness.Config{SessionIdle: time.Millisecond})
	home := runtest.Answer(t, h.Session("chat"), "!bash printf %s ~").FinalResponse
	must.Eventually(t, func() bool { _, err := os.Stat(home); return err != nil })
	runtest.Expect(t, h.Session("chat"), "!recall", "!bash printf %s ~")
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

func listSessions(t *testing.T, h *harness.Harness) []store.Info {
	t.Helper()
	page, _, err := h.Sessions(must.Context(t), "", 100)
	must.OK(t, err)
	return page
}

func TestListAndRemove(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	chat := h.Session("a b/../c")
	runtest.Expect(t, chat, "!fg !say child", "child")

	listed := listSessions(t, h)
	must.Equal(t, len(listed), 1)
	must.Equal(t, listed[0].ID, chat.ID())
	must.Equal(t, listed[0].Workspace, s.workspace)
	must.Equal(t, int(listed[0].Bytes), len(s.log(chat.ID())))

	must.OK(t, h.Session(chat.ID()).Delete(must.Context(t)))
	must.Equal(t, len(listSessions(t, h)), 0)
	must.Is(t, runtest.Failure(t, chat, "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
}

// Every release must resume what earlier ones stored. Add folders; never change one.
func TestStoredSessionsResume(t *testing.T) {
	for _, stored := range []string{"state-v1", "state-v2"} { // package storechaos resumes the submitted runs of state-v3
		t.Run(stored, func(t *testing.T) {
			s := newSite(t)
			must.OK(t, os.CopyFS(s.opts.StateDir, os.DirFS("../../testdata/"+stored)))
			history := runtest.Answer(t, s.harness(harness.Config{}).Session("stored"), "!recall", harness.MustResume(), harness.WithWorkingDir(s.workspace)).FinalResponse
			must.Equal(t, history, strings.Join([]string{"!say one", "!bash echo two", "!fg !say three"}, "|"))
		})
	}
}

func TestSubagentSessionsCannotBePrompted(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	result := must.Get(h.Session("chat").Run(must.Context(t), "!fg !say child"))
	i := slices.IndexFunc(result.Notifications, func(n harness.Notification) bool { return n.SessionID != "chat" })
	must.Is(t, runtest.Failure(t, h.Session(result.Notifications[i].SessionID), "!say mine"), harness.ErrSessionLost, harness.ErrNotSent)
}

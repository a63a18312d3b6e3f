package dsh_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	driver "github.com/troupe/troupe/internal/dsh"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func inBackground(command string) string {
	return fmt.Sprintf(`!tool bash {"command":%q,"description":"test","run_in_background":true}`, command)
}

// turnsIn counts the turns that sub has seen begin, up to the end of a run whose answer is last.
func turnsIn(t *testing.T, sub *harness.Subscription[harness.Notification], last string) (turns int) {
	t.Helper()
	for {
		n, err := sub.Next(must.Context(t))
		must.OK(t, err)
		if n.Event.Type == wire.EventTurnStart {
			turns++
		}
		if message, _ := n.Event.AssistantMessage(); message.Text == last {
			return turns
		}
	}
}

func (s live) backgroundWork(t *testing.T) {
	h := s.h

	t.Run("a background command", func(t *testing.T) {
		must.Contain(t, runtest.Answer(t, h, inBackground("sleep 0.3")).FinalResponse, "heard: background job", "exit code: 0")
	})
	t.Run("a goal", func(t *testing.T) {
		result := runtest.Answer(t, h, `!tool create_goal {"objective":"knit","max_goal_rounds":3}`)
		must.Contain(t, result.FinalResponse, "Round: 3/3")
		must.Equal(t, result.Usage.Total(), 5*15)
	})
	t.Run("a goal does not outlast a failed run, or come back with a resume", func(t *testing.T) {
		chat := h.Session("")
		err := runtest.Failure(t, chat, `!tool create_goal {"objective":"knit for ever"}`, harness.WithTokenBudget(60))
		must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "TokenBudget")
		runtest.Expect(t, chat, "!say settled", "settled")
		sub := h.Subscribe(func(n harness.Notification) bool { return n.SessionID == chat.ID() })
		defer sub.Close()
		must.OK(t, chat.Close(must.Context(t)))
		runtest.Expect(t, chat, "!say one", "one")
		runtest.Expect(t, chat, "!say two", "two")
		must.Equal(t, turnsIn(t, sub, "two"), 2)
	})
	t.Run("UntilFirstIdle ends what is left", func(t *testing.T) {
		chat := h.Session("")
		s.Handle("!delegate", func(call *harnesstest.ModelCall) {
			if len(call.ToolResults()) == 0 {
				call.CallTool("subagent", `{"prompt":"!hold left","description":"test"}`)
				return
			}
			<-s.Gate("left").Reached
			call.Say("delegated")
		})
		runtest.Expect(t, chat, "!delegate", "delegated", harness.UntilFirstIdle())
		must.Receive(t, s.Gate("left").Left)
		runtest.Expect(t, chat, "!recall", "!delegate")
	})
	t.Run("a command that never ends", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			t.Skip("finds processes in /proc")
		}
		name := rand.Text()
		ctx, cancel := context.WithCancel(must.Context(t))
		defer cancel()
		outcome := runtest.Begin(ctx, h.Session(""), inBackground("exec -a "+name+" sleep 600"))
		must.Eventually(t, func() bool { return must.Running(name) })
		cancel()
		must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
		must.Eventually(t, func() bool { return !must.Running(name) })

		usual := driver.BackgroundTimeout
		defer func() { driver.BackgroundTimeout = usual }()
		driver.BackgroundTimeout = 300 * time.Millisecond
		must.Contain(t, runtest.Answer(t, h.Session(""), inBackground("exec -a "+name+" sleep 600")).FinalResponse, "started background job")
		must.Eventually(t, func() bool { return !must.Running(name) })
	})
}

func (s live) subagents(t *testing.T) {
	t.Run("work in the run's directory", func(t *testing.T) {
		dir := realTempDir(t)
		runtest.Expect(t, s.h, "!fg !bash pwd", dir+"\n", harness.WithWorkingDir(dir))
	})
	t.Run("end with a cancel, and wake nobody", func(t *testing.T) {
		chat := s.h.Session("")
		ctx, cancel := context.WithCancel(must.Context(t))
		defer cancel()
		outcome := runtest.Begin(ctx, chat, "!bg !hold subagent")
		must.Receive(t, s.Gate("subagent").Reached)
		cancel()
		must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
		must.Receive(t, s.Gate("subagent").Left)
		result := runtest.Answer(t, chat, "!recall")
		must.Equal(t, result.FinalResponse, "!bg !hold subagent")
		must.Equal(t, result.Usage.Total(), 15)
	})
	t.Run("send deltas", func(t *testing.T) {
		chat := s.h.Session("")
		deltas := s.h.Subscribe(func(n harness.Notification) bool {
			return n.SessionID != chat.ID() && n.Event.Type == "assistant/chunk"
		})
		defer deltas.Close()
		outcome := runtest.Begin(must.Context(t), chat, "!fg !drip child")
		delta, err := deltas.Next(must.Context(t))
		must.OK(t, err)
		must.Contain(t, string(delta.Event.Data), "drip ")
		s.Gate("child").Open()
		runtest.ExpectOutcome(t, outcome, "drip child")
	})
	t.Run("count against the budget", func(t *testing.T) {
		err := runtest.Failure(t, s.h, "!bg !loop", harness.WithTokenBudget(60))
		must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "TokenBudget")
	})
}

func (s live) deltas(t *testing.T) {
	h := s.h
	streamed := func(prompt string, onText func(string)) (text string, pieces int) {
		runtest.Answer(t, h, prompt, harness.WithObserver(func(u harness.Update) {
			text = text[:len(text)-u.Retracted] + u.Text
			if u.Text != "" {
				pieces++
				onText(text)
			}
		}))
		return text, pieces
	}

	// The model goes on only when the observer has its text, so none may be held until the reply ends.
	seen := make(chan string, 10)
	await := func(call *harnesstest.ModelCall, want string) {
		for text := ""; text != want && call.Context().Err() == nil; {
			select {
			case text = <-seen:
			case <-call.Context().Done():
			}
		}
	}
	var attempts atomic.Int32
	s.Handle("!break", func(call *harnesstest.ModelCall) {
		if attempts.Add(1) > 1 {
			call.Say("whole")
			return
		}
		call.Stream("bro", "ken")
		await(call, "broken")
	})
	text, _ := streamed("!break", func(text string) { seen <- text })
	must.Equal(t, text, "whole")

	long := strings.Repeat("word ", 2000) + "end"
	text, pieces := streamed("!say "+long, func(string) {})
	must.Equal(t, text, long)
	must.True(t, pieces > 1 && pieces < 1000, "2,001 deltas came as %d", pieces)
}

func (s live) cancel(t *testing.T) {
	chat := s.h.Session("")
	for _, verb := range []string{"!hold", "!drip"} {
		ctx, cancel := context.WithCancel(must.Context(t))
		outcome := runtest.Begin(ctx, chat, verb+" at"+verb)
		must.Receive(t, s.Gate("at"+verb).Reached)
		cancel()
		must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
		must.Receive(t, s.Gate("at"+verb).Left)
	}
	runtest.Expect(t, chat, "!recall", "!hold at!hold|!drip at!drip")
}

func TestAWithdrawnCallEndsItsToolsContext(t *testing.T) {
	s := newSite(t, "sdk")
	begun, ended := make(chan struct{}), make(chan struct{})
	wait := harness.NewTool("wait", "", func(ctx context.Context, _ struct{}) (string, error) {
		close(begun)
		<-ctx.Done()
		close(ended)
		return "", ctx.Err()
	})
	s.Patches = []string{userPlugin(t, `ctx.on('tools/execute', (call, next) => { call.signal = AbortSignal.timeout(300); return next(); });`)}
	s.Handle("!wait", func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) == 0 {
			call.CallTool("wait", "{}")
			return
		}
		select {
		case <-ended:
			call.Say("withdrawn")
		case <-call.Context().Done():
		}
	})
	runtest.Expect(t, s.harness(t, harness.Config{}), "!wait", "withdrawn", harness.WithAgent(harness.Agent{Tools: []harness.Tool{wait}}))
	must.Receive(t, begun)
}

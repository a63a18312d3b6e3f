package harnesstest_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// A site is a scripted model, and a Launch whose Harnesses share their conversations.
type site struct {
	*dshtest.Model
	launch harness.Launch
}

func newSite(t *testing.T) site {
	model := dshtest.NewModel()
	t.Cleanup(model.Close)
	return site{model, model.Launch(t.TempDir())}
}

func (s site) start(t *testing.T, cfg harness.Config) *harness.Harness {
	cfg.Launch = s.launch
	h := must.Get(harness.New(cfg))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestLaunchStoresConversations(t *testing.T) {
	s := newSite(t)
	ctx, dir := must.Context(t), must.Get(filepath.EvalSymlinks(t.TempDir()))
	chat := s.start(t, harness.Config{NoSandbox: true}).Session("")
	runtest.Expect(t, chat, "!fg !say one", "one")
	runtest.Expect(t, chat, "!bash pwd", dir+"\n", harness.WithWorkingDir(dir))
	var roles []string
	for _, m := range must.Get(chat.History(ctx)) {
		roles = append(roles, m.Role)
	}
	must.Equal(t, strings.Join(roles, " "), "user assistant tool assistant user assistant tool assistant")

	other := s.start(t, harness.Config{NoSandbox: true})
	fork := must.Get(other.Session(chat.ID()).Fork(ctx, ""))
	runtest.Expect(t, fork, "!bash pwd", dir+"\n")
	runtest.Expect(t, other.Session(chat.ID()), "!say two", "two")
	runtest.Expect(t, chat, "!recall", "!fg !say one|!bash pwd|!say two")
}

func TestLaunchReportsRetriesAndFailures(t *testing.T) {
	s := newSite(t)
	var calls atomic.Int64
	s.Handle("!flaky", func(call *harnesstest.ModelCall) {
		if calls.Add(1) == 1 {
			call.Fail(http.StatusServiceUnavailable, "busy")
			return
		}
		call.Say("at ", "last")
	})
	h := s.start(t, harness.Config{})
	var seen string
	runtest.Expect(t, h, "!flaky", "at last", harness.WithObserver(func(u harness.Update) {
		if wait, ok := u.Notification.ModelWait(); ok && wait.Status != 0 {
			seen += fmt.Sprint(wait.Status, " ")
		} else if u.Notification.Event.Type == wire.EventRetry {
			seen += "again "
		}
		seen += u.Text
	}))
	must.Equal(t, seen, "503 at last")

	must.Is(t, runtest.Failure(t, h, "!401"), harness.ErrAuth)
	must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, h, "!cap")).Kind, "max-tokens")
	for prompt, want := range map[string]string{
		"!fg !401": "Error: the subagent failed: bad key", "!bg !cap": "reached its token limit", "!fg !fg !fg !fg !say deep": "at most 3 deep",
		"!tool subagent {}": "invalid arguments", "!tool read {": "invalid arguments",
	} {
		must.Contain(t, runtest.Answer(t, h, prompt).FinalResponse, want)
	}
}

func TestLaunchRetractsAReplyThatBreaksOff(t *testing.T) {
	s := newSite(t)
	var calls atomic.Int64
	s.Handle("!break", func(call *harnesstest.ModelCall) {
		switch calls.Add(1) {
		case 1:
			call.Send(`{"choices":[{"delta":{"reasoning_content":"First. "}}]}`)
			call.Stream("Looking. ")
			call.CallTool("glob", `{"pattern":"*"}`)
		case 2:
			call.Send(`{"choices":[{"delta":{"reasoning_content":"Lost. "}}]}`)
			call.Stream("naïve ", "half")
			panic(http.ErrAbortHandler)
		default:
			call.Send(`{"choices":[{"delta":{"reasoning_content":"Second."}}]}`)
			call.Say("the ", "whole")
		}
	})
	var shown, retracted, reasoning string
	runtest.Expect(t, s.start(t, harness.Config{}), "!break", "the whole", harness.WithObserver(func(u harness.Update) {
		end := len(shown) - u.Retracted
		shown, retracted = shown[:end]+u.Text, retracted+shown[end:]
		reasoning = reasoning[:len(reasoning)-u.RetractedReasoning] + u.Reasoning
	}))
	must.Equal(t, shown, "Looking. the whole")
	must.Equal(t, retracted, "naïve half")
	must.Equal(t, reasoning, "First. Second.")
}

func TestLaunchRetractsAFailedReplyIfAnotherTurnFollows(t *testing.T) {
	s := newSite(t)
	s.Handle("!filtered", func(call *harnesstest.ModelCall) {
		switch {
		case strings.Contains(call.Prompt(), "has finished"):
			call.Say("whole")
		case len(call.ToolResults()) > 0:
			call.Stream("half")
			call.Finish("content_filter")
		default:
			call.CallTool("subagent", `{"prompt":"!hold child"}`)
		}
	})
	var shown string
	runtest.Expect(t, s.start(t, harness.Config{}), "!filtered", "whole", harness.WithObserver(func(u harness.Update) {
		if shown = shown[:len(shown)-u.Retracted] + u.Text; u.Root && u.Notification.Status() == "idle" {
			s.Gate("child").Open()
		}
	}))
	must.Equal(t, shown, "whole")
}

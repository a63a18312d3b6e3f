package bundled_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// summarizes has script answer the requests for a summary, and counts them.
func (s *testEnv) summarizes(script func(call *harnesstest.ModelCall, nth int64)) (calls *atomic.Int64) {
	calls = new(atomic.Int64)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		if isSummary(call) {
			script(call, calls.Add(1))
		}
		return isSummary(call)
	})
	return calls
}

func window(tokens int) harness.Config {
	return harness.Config{Endpoint: harness.Endpoint{ContextWindow: tokens}}
}

func textsOf(shown []harnesstest.ModelMessage) (texts []string) {
	for _, m := range shown {
		texts = append(texts, m.Text)
	}
	return texts
}

func TestSummaryIsCheckedAndKeepsTheTask(t *testing.T) {
	s := newSite(t)
	s.summarizes(func(call *harnesstest.ModelCall, nth int64) {
		switch nth {
		case 1:
			call.Say(`<tool_call>{"name":"work"}</tool_call>`)
		case 2:
			call.CallTool("work", "{}")
		default:
			call.Say("a summary without the task")
		}
	})
	chat := s.harness(window(8000)).Session("")
	var steps atomic.Int64
	last := make(chan []string, 1)
	s.Handle("!task", func(call *harnesstest.ModelCall) {
		switch steps.Add(1) {
		case 2:
			must.Get(0, chat.Steer(call.Context(), "the latest wish"))
		case 12:
			last <- textsOf(call.Messages)
			call.Say("done")
			return
		}
		call.CallTool("work", "{}")
	})
	work := with(action("work", func(context.Context) (string, error) { return filler(1000), nil }))
	runtest.Answer(t, chat, "the first prompt", work)
	runtest.Expect(t, chat, "!task", "done", work)

	shown := <-last
	for _, kept := range []string{"the first prompt", "!task", "the latest wish"} {
		must.True(t, slices.Contains(shown, kept), "%q is still shown", kept)
	}
	must.Equal(t, countContaining(shown, "a summary without the task"), 1)
	must.Equal(t, countContaining(shown, "<tool_call>"), 0)

	must.OK(t, chat.Close(must.Context(t)))
	must.True(t, slices.Contains(textsOf(s.shown(chat, work)), "the first prompt"), "the log keeps it too")
}

func TestSummaryHasACap(t *testing.T) {
	s := newSite(t)
	caps := make(chan int, 10)
	s.summarizes(func(call *harnesstest.ModelCall, _ int64) {
		caps <- call.MaxTokens
		call.Stream("rambling" + filler(call.MaxTokens))
		call.Finish("length")
	})
	chat := s.harness(window(8000)).Session("")
	for range 4 {
		runtest.Expect(t, chat, filler(1500), "ok", with())
	}
	must.Equal(t, must.Receive(t, caps), 1000)
	must.Equal(t, countContaining(textsOf(s.shown(chat, with())), "rambling"), 1)
}

func TestSummaryIsNotSummarizedAgainInASmallWindow(t *testing.T) {
	s := newSite(t)
	calls := s.summarizes(func(call *harnesstest.ModelCall, nth int64) {
		call.Say("summary" + filler(call.MaxTokens-int(nth))) // each is a little shorter than the last
	})
	chat := s.harness(window(1024)).Session("")
	for turn := range 8 {
		before := calls.Load()
		runtest.Expect(t, chat, fmt.Sprint(turn, filler(250)), "ok", with())
		must.True(t, calls.Load()-before <= 1, "turn %d asked for %d summaries", turn, calls.Load()-before)
	}
	must.True(t, calls.Load() > 0, "the history was summarized")
}

func TestSubagentsOutcomePastTheWindowIsCut(t *testing.T) {
	for name, cfg := range map[string]harness.Config{"window is set": window(10_000), "server reports it": {}} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.limitWindow(&windowedModel{window: 10_000})
			s.Handle("!report", func(call *harnesstest.ModelCall) { call.Say("its start", filler(15_000), " its end") })
			chat := s.harness(cfg).Session("")
			heard := runtest.Answer(t, chat, "!bg !report").FinalResponse
			must.Contain(t, heard, "its start", "was cut")
			must.True(t, strings.HasSuffix(heard, "its end"), "the outcome has its end")
			goesOn(t, chat)
		})
	}
}

func TestSmallWindowEndsWithItsAgent(t *testing.T) {
	s := newSite(t)
	calls := s.summarizes(func(call *harnesstest.ModelCall, _ int64) { call.Say("summary") })
	chat := s.harness(harness.Config{}).Session("")
	runtest.Answer(t, chat, "hello", harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{ContextWindow: 1024}}))
	for range 3 {
		runtest.Answer(t, chat, filler(500), with())
	}
	must.Equal(t, calls.Load(), 0)
}

func TestASummaryOfAllRepliesForcesNoSecondCall(t *testing.T) {
	s := newSite(t)
	s.summarizes(func(call *harnesstest.ModelCall, _ int64) { call.Say("I have paid") })
	chat := s.harness(window(8000)).Session("")
	s.Handle("!pay", func(call *harnesstest.ModelCall) {
		switch {
		case strings.Contains(string(call.Body), `"tool_choice":"required"`):
			call.CallTool("pay", "{}")
		case call.Prompt() == "!pay":
			must.Get(0, chat.Steer(call.Context(), "thanks"))
			call.Say(filler(5000))
		default:
			call.Say("welcome")
		}
	})
	var paid atomic.Int64
	pay := action("pay", func(context.Context) (string, error) { paid.Add(1); return "paid", nil })
	runtest.Expect(t, chat, "!pay", "welcome", harness.WithAgent(harness.Agent{Tools: []harness.Tool{pay}, ToolChoice: "pay"}))
	must.Equal(t, paid.Load(), 1)
}

func TestAFilterAfterASummaryRemovesNoAnsweredPrompt(t *testing.T) {
	s := newSite(t)
	s.summarizes(func(call *harnesstest.ModelCall, _ int64) { call.Say("a summary") })
	s.Handle("!long", func(call *harnesstest.ModelCall) { call.Say(filler(5000)) })
	s.Handle("!risky", func(call *harnesstest.ModelCall) { call.Fail(400, "Content Exists Risk") })
	chat := s.harness(window(8000)).Session("")
	runtest.Answer(t, chat, "!long")
	must.Is(t, runtest.Failure(t, chat, "!risky"), harness.ErrContentFiltered)
	must.Equal(t, must.Get(chat.History(t.Context()))[0].Role, "user")
	must.Equal(t, s.shown(chat)[0].Text, "!long")
}

func TestPromptsThatGotNoReplyAreSummarized(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	for range 5 {
		must.Is(t, runtest.Failure(t, h.Session("chat"), "!401"+filler(2000), with()), harness.ErrAuth)
	}
	s.limitWindow(&windowedModel{window: 8000})
	runtest.Expect(t, h.Session("chat"), "!say back", "back", with())
}

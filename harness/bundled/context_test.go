package bundled_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// filler is about that many tokens, at the four bytes each that limitWindow counts.
func filler(tokens int) string { return strings.Repeat(" the", tokens) }

// A windowedModel says how a model with a context window behaves.
type windowedModel struct {
	window        int
	vague         bool // its refusal does not give the window
	summaryTokens int
	summaries     atomic.Int64
}

func (s *testEnv) limitWindow(m *windowedModel) {
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		call.InputTokens = len(call.Body) / 4
		switch {
		case call.InputTokens+call.MaxTokens > m.window && m.vague:
			call.Fail(400, "The input exceeds the context window of this model.")
		case call.InputTokens+call.MaxTokens > m.window:
			call.Fail(400, fmt.Sprintf("This model's maximum context length is %d tokens. However, you requested %d tokens (%d in the messages, %d in the completion).",
				m.window, call.InputTokens+call.MaxTokens, call.InputTokens, call.MaxTokens))
		case !isSummary(call):
			return false
		case call.MaxTokens > 0 && call.MaxTokens < m.summaryTokens:
			m.summaries.Add(1)
			call.Stream(filler(call.MaxTokens))
			call.Finish("length")
		default:
			m.summaries.Add(1)
			call.Say("summary" + filler(m.summaryTokens))
		}
		return true
	})
}

func TestPromptPastTheWindowIsRefusedAlone(t *testing.T) {
	for name, test := range map[string]struct {
		setting int
		vague   bool
	}{"window is set": {setting: 20_000}, "server reports it": {}, "nobody knows it": {vague: true}} {
		t.Run(name, func(t *testing.T) {
			s, model := newSite(t), &windowedModel{window: 20_000, vague: test.vague}
			s.limitWindow(model)
			h := s.harness(harness.Config{Endpoint: harness.Endpoint{ContextWindow: test.setting}})
			chat := h.Session("chat")
			runtest.Answer(t, chat, "!say one")
			for _, on := range []runtest.Runner{chat, h.Session("first turn"), h} {
				err := runtest.Failure(t, on, "!say huge"+filler(25_000))
				must.Is(t, err, harness.ErrContextOverflow)
				must.As[*harness.TurnError](t, err)
				must.Equal(t, harness.ErrorKind(err), "context_overflow")
			}
			runtest.Expect(t, chat, "!recall", "!say one")
			goesOn(t, chat)
			goesOn(t, h.Session("first turn"))
			must.Equal(t, model.summaries.Load(), 0)
		})
	}
}

func TestOnlyTextAndImagesAreSent(t *testing.T) {
	chat := newSite(t).harness(harness.Config{}).Session("")
	runtest.Answer(t, chat, "!say one")
	must.Is(t, runtest.Failure(t, chat, "!say no", harness.WithBlocks(harness.RawBlock([]byte(`{"type":"audio"}`)))), errors.ErrUnsupported, harness.ErrNotSent)
	runtest.Expect(t, chat, "!recall", "!say one")
}

func TestLongConversationNeverGetsStuck(t *testing.T) {
	for name, cfg := range map[string]harness.Config{
		"window is set":     {Endpoint: harness.Endpoint{ContextWindow: 60_000}},
		"and a large cap":   {Endpoint: harness.Endpoint{ContextWindow: 60_000}, MaxTokens: 50_000},
		"server reports it": {},
	} {
		t.Run(name, func(t *testing.T) {
			s, model := newSite(t), &windowedModel{window: 60_000, summaryTokens: 9000}
			s.limitWindow(model)
			s.Handle("!note", func(call *harnesstest.ModelCall) { call.Say(call.Prompt()[:8]) })
			chat := s.harness(cfg).Session("")
			for i := range 10 {
				runtest.Expect(t, chat, fmt.Sprintf("!note %2d", i)+filler(15_000), fmt.Sprintf("!note %2d", i))
			}
			must.True(t, model.summaries.Load() > 0, "the history was summarized")
			goesOn(t, chat)
		})
	}
}

func TestToolResultPastTheWindowIsCut(t *testing.T) {
	s := newSite(t)
	s.limitWindow(&windowedModel{window: 10_000})
	s.Handle("!flood", func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(fmt.Sprint(strings.Contains(results[0], "was cut"), " ", strings.Fields(results[0])[0]))
		} else {
			call.CallTool("bash", `{"command":"seq 9000","description":"t"}`)
		}
	})
	chat := s.harness(harness.Config{}).Session("")
	runtest.Expect(t, chat, "!flood", "true 1")
	goesOn(t, chat)
}

func TestFailedSummaryCounts(t *testing.T) {
	s := newSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		if isSummary(call) {
			call.Say(filler(20_000)) // longer than what it summarizes
		}
		return isSummary(call)
	})
	chat := s.harness(harness.Config{Endpoint: harness.Endpoint{ContextWindow: 20_000}}).Session("")
	runtest.Answer(t, chat, "!say short")
	runtest.Answer(t, chat, "!say"+filler(5000))
	result := runtest.Answer(t, chat, "after"+filler(3000))
	must.True(t, !slices.ContainsFunc(result.Events, func(e harness.Event) bool { return e.Type == wire.EventCompaction }), "the summary was not used")
	must.Equal(t, result.Usage.OutputTokens, 10)
}

func TestLargePromptComesBackWhole(t *testing.T) {
	s := newSite(t)
	s.Handle("!same", func(call *harnesstest.ModelCall) { call.Say(call.Prompt()) })
	prompt := "!same " + strings.Repeat("😀", 150_000)
	got := runtest.Answer(t, s.harness(harness.Config{}), prompt).FinalResponse
	must.True(t, got == prompt, "the prompt came back unchanged")
}

func TestConversationsThatWereStuckWorkAgain(t *testing.T) {
	s := newSite(t)
	s.limitWindow(&windowedModel{window: 10_000})
	must.OK(t, os.CopyFS(s.opts.StateDir, os.DirFS(filepath.Join("..", "..", "testdata", "stuck-v1"))))
	h := s.harness(harness.Config{Model: "deepseek-v4-flash"}) // so that the effort in the logs applies
	want := map[string]string{
		"null-id": "!say one|!null-id", "no-id": "!say one|!no-id", "bad-arguments": "!say one|!bad-arguments|!say stuck",
		"surrogate": "!say one|!surrogate|!say stuck", "image": "!say one|!image", "oversized": "!say one|!say stuck",
	}
	must.Equal(t, len(listSessions(t, h)), len(want))
	for id, history := range want {
		t.Run(id, func(t *testing.T) {
			got := runtest.Answer(t, h.Session(id), "!recall", harness.MustResume(), harness.WithWorkingDir(s.workspace)).FinalResponse
			must.True(t, strings.HasPrefix(got, history), "the history %q starts with %q", got, history)
			goesOn(t, h.Session(id))
		})
	}
}

func TestCapPastTheWindowIsLowered(t *testing.T) {
	s, model := newSite(t), &windowedModel{window: 20_000}
	s.limitWindow(model)
	chat := s.harness(harness.Config{MaxTokens: 32_000}).Session("")
	runtest.Expect(t, chat, "!say one", "one")
	runtest.Expect(t, chat, "!recall", "!say one")
}

func TestSummaryThatIsRefusedCutsNothing(t *testing.T) {
	s := newSite(t)
	var broke atomic.Bool
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		switch summary := isSummary(call); {
		case summary && broke.Load():
			call.Fail(402, "no balance")
		case !summary && len(call.Body)/4 > 30_000:
			call.Fail(400, "The input exceeds the context window of this model.")
		default:
			call.Say("ok")
		}
		return true
	})
	chat := s.harness(harness.Config{}).Session("")
	runtest.Answer(t, chat, "one"+filler(20_000))
	broke.Store(true)
	must.Is(t, runtest.Failure(t, chat, "two"+filler(10_000)), harness.ErrNoBalance)
	broke.Store(false)
	runtest.Expect(t, chat, "three", "ok")
}

package bundled_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// list puts a server in front of the site's model, which answers any GET with listing.
func (s *testEnv) list(listing string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = io.WriteString(w, listing)
			return
		}
		s.ServeHTTP(w, r)
	}))
	s.t.Cleanup(server.Close)
	s.opts.BaseURL = server.URL + "/v1"
}

func TestReplyThatReachesTheWindowIsMadeAgainAfterASummary(t *testing.T) {
	const window = 32_000
	s := newSite(t)
	s.list(`{"data":[{"id":"deepseek-flash","max_model_len":32000}]}`)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		call.InputTokens = len(call.Body) / 4
		switch {
		case isSummary(call):
			call.Say("summary")
		case call.Prompt() == "endless", call.Prompt() == "!say whole" && call.InputTokens > 25_000:
			call.OutputTokens = window - call.InputTokens
			call.Stream("half")
			call.Finish("length")
		default:
			return false
		}
		return true
	})
	h := s.harness(harness.Config{})
	chat := h.Session("chat")
	runtest.Answer(t, chat, "!say one")
	runtest.Answer(t, chat, "!say"+filler(14_000))
	var streamed string
	result := runtest.Answer(t, chat, "!say whole", harness.WithObserver(func(u harness.Update) {
		streamed = streamed[:len(streamed)-u.Retracted] + u.Text
	}))
	must.Equal(t, result.FinalResponse, "whole")
	must.Equal(t, streamed, "whole")
	runtest.Expect(t, chat, "!say next", "next")

	// With nothing to summarize, the reply is what is too long.
	must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, h, "endless")).Kind, "max-tokens")
}

func TestHistoryThatOllamaWouldDropIsSummarized(t *testing.T) {
	s := newSite(t)
	s.list(`{"models":[{"name":"deepseek-flash:latest","context_length":4096}]}`)
	var summaries atomic.Int64
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		call.Send(`{"system_fingerprint":"fp_ollama","choices":[]}`)
		switch call.InputTokens = len(call.Body) / 4; {
		case call.InputTokens > 4096:
			call.InputTokens = 3000
			call.Say("forgetful")
		case isSummary(call):
			summaries.Add(1)
			call.Say("summary")
		default:
			call.Say("whole")
		}
		return true
	})
	chat := s.harness(harness.Config{}).Session("chat")
	must.Is(t, runtest.Failure(t, chat, filler(5000), with()), harness.ErrContextOverflow)
	for range 8 {
		must.Equal(t, runtest.Answer(t, chat, filler(900), with()).FinalResponse, "whole")
	}
	must.True(t, summaries.Load() > 0, "nothing was summarized")
}

func TestWhatAFilterRefusedIsNotSentAgain(t *testing.T) {
	s := newSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		refused := strings.Contains(string(call.Body), "risky")
		if refused {
			call.Fail(http.StatusBadRequest, "Content Exists Risk")
		}
		return refused
	})
	agent := with(action("fetch", func(context.Context) (string, error) { return "a risky page", nil }))
	h := s.harness(harness.Config{})
	chat := h.Session("chat")
	for _, prompt := range []string{"!tool fetch {}", "!say risky"} {
		err := runtest.Failure(t, chat, prompt, agent)
		must.Is(t, err, harness.ErrContentFiltered)
		must.Equal(t, harness.ErrorKind(err), "content_filtered")
		runtest.Answer(t, chat, "!say fine", agent)
	}
	must.OK(t, h.Close())
	shown := s.shown(s.harness(harness.Config{}).Session("chat"), agent)
	must.Equal(t, shown[1].ToolCalls[0].Name, "fetch")
	must.Contain(t, shown[2].Text, "content filter")
}

func TestSignaturesAreSentBackAfterAResume(t *testing.T) {
	const (
		signature = `"extra_content":{"google":{"thought_signature":"c2ln"}}`
		details   = `"reasoning_details":[{"index":0,"signature":"s","text":"ab","type":"reasoning.text"},{"data":"d","index":0,"type":"reasoning.encrypted"}]`
	)
	s := newSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		if len(call.Messages) > 1 {
			must.Contain(t, string(call.Body), signature, details)
			call.Say("signed")
			return true
		}
		for _, piece := range []string{
			`"type":"reasoning.text","text":"a","signature":null`, `"type":"reasoning.text","text":"b"`,
			`"type":"reasoning.text","text":"","signature":"s"`, `"type":"reasoning.encrypted","data":"d"`,
		} {
			call.Send(`{"choices":[{"delta":{"reasoning_details":[{"index":0,` + piece + `}]}}]}`)
		}
		call.Send(toolCall(`"id":"a","function":{"name":"f","arguments":"{}"},` + signature))
		call.Finish("tool_calls")
		return true
	})
	for range 2 {
		h := s.harness(harness.Config{})
		result := runtest.Answer(t, h.Session("chat"), "go", with(action("f", func(context.Context) (string, error) { return "", nil })))
		must.Equal(t, result.FinalResponse, "signed")
		must.OK(t, h.Close())
	}
}

func TestWorkingDirectoryFollowsTheInstructionsAndTools(t *testing.T) {
	s, dir := newSite(t), t.TempDir()
	s.Handle("!where", func(call *harnesstest.ModelCall) {
		before, after, found := strings.Cut(string(call.Body), dir)
		must.True(t, found, "the model is not told its directory")
		must.Equal(t, strings.Count(before, `"type":"function"`), len(call.Tools))
		must.NotContain(t, after, dir)
		call.Say("here")
	})
	runtest.Answer(t, s.harness(harness.Config{}), "!where", harness.WithWorkingDir(dir))
}

func TestOverflowNamesALargeAgentsMD(t *testing.T) {
	s := newSite(t)
	s.limitWindow(&windowedModel{window: 4096})
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "AGENTS.md"), []byte(filler(5000)), 0o600))
	err := runtest.Failure(t, s.harness(harness.Config{}), "!say hi")
	must.Is(t, err, harness.ErrContextOverflow)
	must.Contain(t, err.Error(), "AGENTS.md")
}

func TestRefusalBeforeAnyTextRetractsNothing(t *testing.T) {
	s := newSite(t)
	var attempts atomic.Int64
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		first := attempts.Add(1) == 1
		if first {
			call.Fail(http.StatusServiceUnavailable, "Loading model")
		}
		return first
	})
	waits := 0
	runtest.Answer(t, s.harness(harness.Config{}), "!say hi", harness.WithObserver(func(u harness.Update) {
		if _, ok := u.Notification.ModelWait(); ok {
			waits++
		}
		must.True(t, u.Notification.Event.Type != wire.EventRetry, "a reply that never began starts again")
	}))
	must.Equal(t, waits, 1)
}

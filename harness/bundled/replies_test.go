package bundled_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

const (
	done     = "[DONE]"
	echoCall = `"{\"command\":\"echo ran\",\"description\":\"t\"}"`
)

func delta(fields string) string { return `{"choices":[{"index":0,"delta":{` + fields + `}}]}` }
func finish(reason string) string {
	return `{"choices":[{"index":0,"delta":{},"finish_reason":"` + reason + `"}]}`
}
func toolCall(fields string) string { return delta(`"tool_calls":[{` + fields + `}]`) }

// streams has the model answer the verb with those lines, and answer a tool's result by repeating it.
func (s *testEnv) streams(verb string, lines ...string) (attempts *atomic.Int64) {
	attempts = new(atomic.Int64)
	s.Handle(verb, func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(results...)
			return
		}
		attempts.Add(1)
		for _, line := range lines {
			call.Send(line)
		}
		call.ResponseWriter().Header().Set("Content-Type", "text/event-stream")
	})
	return attempts
}

// goesOn checks that a conversation's next turn works, and then a turn after a resume.
func goesOn(t testing.TB, chat *harness.Session) {
	t.Helper()
	runtest.Expect(t, chat, "!say next", "next")
	must.OK(t, chat.Close(must.Context(t)))
	runtest.Expect(t, chat, "!say resumed", "resumed")
}

func TestIncompleteReplyIsNeverASuccess(t *testing.T) {
	s := newSite(t)
	h, half := s.harness(harness.Config{}), delta(`"content":"half"`)
	for name, lines := range map[string][]string{
		"error-in-stream": {half, `{"error":{"message":"x"}}`, done},
		"no-finish":       {half, done},
		"only-reasoning":  {delta(`"reasoning_content":"hm"`), finish("stop"), done},
		"closed-early":    {half},
		"nothing":         {},
		"no-resources":    {half, finish("insufficient_system_resource"), done},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			attempts, chat := s.streams("!"+name, lines...), h.Session(name)
			result, err := chat.Run(must.Context(t), "!"+name)
			must.Equal(t, must.As[*harness.TurnError](t, err).Kind, "error")
			must.Equal(t, result.FinalResponse, "")
			must.True(t, attempts.Load() > 1, "the model is asked again: it had %d attempts", attempts.Load())
			goesOn(t, chat)
		})
	}
}

func TestRetryReplacesAPartialReply(t *testing.T) {
	s := newSite(t)
	var attempts atomic.Int64
	s.Handle("!flaky", func(call *harnesstest.ModelCall) {
		if attempts.Add(1) == 1 {
			call.Stream("half")
		} else {
			call.Say("wh", "ole")
		}
	})
	var seen []string
	result := runtest.Answer(t, s.harness(harness.Config{}), "!flaky", harness.WithObserver(func(u harness.Update) {
		if wait, ok := u.Notification.ModelWait(); ok {
			seen = append(seen, fmt.Sprint(wait.Code, wait.Attempt))
		} else if u.Notification.Event.Type == wire.EventRetry {
			seen = append(seen, "|")
		}
		seen = append(seen, u.Text)
	}))
	must.Equal(t, strings.Join(seen, ""), "halfSTREAM_CLOSED1|whole")
	must.Equal(t, result.FinalResponse, "whole")
	must.True(t, result.Usage.Estimated && result.Usage.Total() > 15, "the failed attempt is counted, by an estimate: %+v", result.Usage)
}

func TestOddReplyStillWorks(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "emoji.txt"), []byte(strings.Repeat("x", 1999)+"😀 and more\n"), 0o600))
	h := s.harness(harness.Config{})
	for name, test := range map[string]struct {
		lines []string
		want  string
	}{
		"null-id": {[]string{
			toolCall(`"index":0,"id":"c","function":{"name":"bash"}`),
			toolCall(`"index":0,"id":null,"function":{"name":null,"arguments":` + echoCall + `}`), finish("tool_calls"), done,
		}, "ran\n"},
		"no-id":           {[]string{toolCall(`"index":0,"function":{"name":"bash","arguments":` + echoCall + `}`), finish("tool_calls"), done}, "ran\n"},
		"bad-arguments":   {[]string{toolCall(`"index":0,"id":"c","function":{"name":"bash","arguments":"{\"command\": \"echo \"hi\"\"}"}`), finish("tool_calls"), done}, "invalid arguments"},
		"lone-surrogate":  {[]string{toolCall(`"index":0,"id":"c","function":{"name":"read","arguments":"{\"file_path\":\"emoji.txt\"}"}`), finish("tool_calls"), done}, "xxx"},
		"no-usage":        {[]string{delta(`"content":"stands"`), finish("stop"), done}, "stands"},
		"malformed-usage": {[]string{delta(`"content":"stands"`), finish("stop"), `{"usage":{"prompt_tokens":"many"}}`, done}, "stands"},
	} {
		t.Run(name, func(t *testing.T) {
			attempts, chat := s.streams("!"+name, test.lines...), h.Session(name)
			result := runtest.Answer(t, chat, "!"+name)
			must.Contain(t, result.FinalResponse, test.want)
			must.True(t, result.Usage.Estimated, "usage that the server did not report says so")
			must.Equal(t, attempts.Load(), 1)
			goesOn(t, chat)
		})
	}
}

func TestReasoningIsSentBack(t *testing.T) {
	s := newSite(t)
	s.streams("!think", delta(`"reasoning":"hm"`), delta(`"content":"thought"`), finish("stop"), done)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		var body struct{ Messages []map[string]any }
		_ = json.Unmarshal(call.Body, &body)
		for _, m := range body.Messages {
			if m["tool_calls"] != nil && m["reasoning_content"] == nil {
				call.Fail(400, "The reasoning_content in the thinking mode must be passed back to the API.")
				return true
			}
		}
		return false
	})
	s.Handle("!reasoning", func(call *harnesstest.ModelCall) {
		for _, m := range call.Messages {
			call.Stream(m.Reasoning)
		}
		call.Say(".")
	})
	chat := s.harness(harness.Config{}).Session("")
	runtest.Expect(t, chat, "!bash echo ran", "ran\n")
	runtest.Expect(t, chat, "!think", "thought")
	runtest.Expect(t, chat, "!reasoning", "hm.")
	goesOn(t, chat)
}

// The scripted model refuses a request that is not valid, so a turn that works shows that its request was.
func TestWhateverTheModelStreamsTheConversationGoesOn(t *testing.T) {
	texts := rapid.SampledFrom([]string{`""`, `"a"`, `null`, `7`, `"\ud83d"`, `"\ude00"`, `"\u0000"`, `"bash"`, `"{"`, `"}"`, `"[]"`, echoCall})
	line := rapid.OneOf(
		rapid.Custom(func(t *rapid.T) string {
			return delta(rapid.SampledFrom([]string{`"content":`, `"reasoning_content":`, `"reasoning":`}).Draw(t, "field") + texts.Draw(t, "text"))
		}),
		rapid.Custom(func(t *rapid.T) string {
			index := rapid.SampledFrom([]string{`"index":0,`, `"index":1,`, `"index":-1,`, ``}).Draw(t, "index")
			return toolCall(fmt.Sprintf(`%s"id":%s,"function":{"name":%s,"arguments":%s}`, index, texts.Draw(t, "id"), texts.Draw(t, "name"), texts.Draw(t, "arguments")))
		}),
		rapid.SampledFrom([]string{`{}`, `{"usage":{"prompt_tokens":-1,"completion_tokens":1e99}}`, `{"choices":null}`, toolCall(`"function":{"name":"bash"}`)}),
	)
	ending := rapid.SampledFrom([][]string{{finish("stop"), done}, {finish("tool_calls"), done}, {finish("tool_calls")}, {finish("length"), done}, {finish("odd")}, {`{`}, {}})

	s := newSite(t)
	h := s.harness(harness.Config{})
	var sessions sync.WaitGroup
	for seed := range 100 {
		verb, lines := fmt.Sprint("!seed-", seed), append(rapid.SliceOfN(line, 1, 6).Example(seed), ending.Example(seed)...)
		var asked atomic.Bool
		s.Handle(verb, func(call *harnesstest.ModelCall) {
			if asked.Swap(true) {
				call.Say("later")
				return
			}
			for _, line := range lines {
				call.Send(line)
			}
		})
		sessions.Go(func() {
			t.Run(verb, func(t *testing.T) {
				t.Logf("%q", lines)
				chat := h.Session(verb[1:])
				if _, err := chat.Run(must.Context(t), verb); err != nil {
					must.True(t, must.As[*harness.TurnError](t, err).Status != 400, "every request of the turn is valid: %v", err)
				}
				goesOn(t, chat)
			})
		})
	}
	sessions.Wait()
	must.Equal(t, h.Stats().Restarts, 0)
}

func TestEveryAttemptCounts(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})

	attempts := s.streams("!empty", finish("stop"), `{"usage":{"prompt_tokens":0,"completion_tokens":50000}}`, done)
	chat := h.Session("budget")
	result, err := chat.Run(must.Context(t), "!empty", harness.WithTokenBudget(1000))
	must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "TokenBudget", Max: 1000})
	must.Equal(t, result.Usage.OutputTokens, 50_000)
	must.Equal(t, attempts.Load(), 1)
	goesOn(t, chat)

	err = runtest.Failure(t, h, "!say nothing", harness.WithTokenBudget(0))
	must.As[*harness.LimitError](t, err)
	must.Is(t, err, harness.ErrNotSent)
	runtest.Expect(t, h, "!say exactly", "exactly", harness.WithTokenBudget(15))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result, err = h.Run(ctx, "!drip cancelled", harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			cancel()
		}
	}))
	must.Is(t, err, context.Canceled)
	must.True(t, result.Usage.Estimated && result.Usage.InputTokens > 0, "a run cancelled in mid-reply counts its call: %+v", result.Usage)
}

func TestCancelBeforeTheHeadersEndsTheTurn(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	ends := h.Subscribe(func(n harness.Notification) bool { return n.Event.Type == wire.EventTurnEnd })
	ctx, cancel := context.WithCancel(t.Context())
	runtest.Begin(ctx, h.Session("chat"), "!hold g")
	must.Receive(t, s.Gate("g").Reached)
	cancel()
	end, _ := must.Get(ends.Next(must.Context(t))).Event.TurnEnd()
	must.Equal(t, end.Kind, "aborted")
	goesOn(t, h.Session("chat"))
	must.Contain(t, s.log("chat"), `"reason":{"kind":"aborted"`)
}

func TestBudgetHidesNoOtherFailure(t *testing.T) {
	s := newSite(t)
	s.Handle("!filtered", func(call *harnesstest.ModelCall) { call.Stream("x"); call.Finish("content_filter") })
	err := runtest.Failure(t, s.harness(harness.Config{}), "!filtered", harness.WithTokenBudget(15))
	must.Equal(t, must.As[*harness.TurnError](t, err).Code, "CONTENT_FILTER")
}

func TestBudgetBindsASubagentThatIsLeftWorking(t *testing.T) {
	s := newSite(t)
	released := make(chan struct{})
	var calls atomic.Int64
	s.Handle("!spend", func(call *harnesstest.ModelCall) {
		<-released
		call.InputTokens = 1000
		if calls.Add(1) > 3 {
			call.Say("done")
		} else {
			call.CallTool("bash", `{"command":"true","description":"t"}`)
		}
	})
	h := s.harness(harness.Config{})
	finished := h.Subscribe(func(n harness.Notification) bool { return n.Method == wire.SubagentFinished })
	runtest.Answer(t, h.Session(""), "!bg !spend", harness.UntilFirstIdle(), harness.WithTokenBudget(500))
	close(released)
	must.Get(finished.Next(must.Context(t)))
	must.Equal(t, calls.Load(), 1)
}

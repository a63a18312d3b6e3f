package bundled_test

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestBuiltinToolsTakeWhatIsUnambiguous(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "file"), []byte("first\nsecond\n"), 0o600))
	h := s.harness(harness.Config{})
	read := runtest.Answer(t, h, `!tool read {"file_path":"file","offset":null,"limit":"1"}`).FinalResponse
	must.Contain(t, read, "first")
	must.NotContain(t, read, "second")
	runtest.Expect(t, h, `!tool bash {"command":"echo ran"}`, "ran\n")
	runtest.Expect(t, h, `!tool subagent {"prompt":"!say waited","run_in_background":"false"}`, "waited")
}

func TestPromptsNameOnlyToolsAndArgumentsThatExist(t *testing.T) {
	s := newSite(t)
	s.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	body := runtest.Answer(t, s.harness(harness.Config{}), "!request").FinalResponse
	var request struct{ Tools json.RawMessage }
	must.OK(t, json.Unmarshal([]byte(body), &request))
	names := regexp.MustCompile(`\b[a-z]+(_[a-z]+)+\b`).FindAllString(string(request.Tools), -1)
	must.True(t, len(names) > 0, "the tools have such names")
	for _, name := range names {
		must.True(t, strings.Contains(body, `"`+name+`":`) || strings.Contains(body, `"name":"`+name+`"`), "%s is a tool or an argument", name)
	}
}

// The types are those that the logs in testdata/state-v2 have for such a run.
func TestEventTypes(t *testing.T) {
	var types []string
	for _, n := range runtest.Answer(t, newSite(t).harness(harness.Config{}), "!fg !say hi").Notifications {
		if n.Event.Type != "" {
			types = append(types, n.Event.Type)
		}
	}
	slices.Sort(types)
	got, want := slices.Compact(types), []string{
		"agent/inbox/spliced", "assistant/chunk", "assistant/message", "request/context", "request/header", "step/end", "step/start",
		"subagent/descriptor", "tool/call", "tool/result", "turn/end", "turn/start", "user/message",
	}
	must.True(t, slices.Equal(got, want), "the types %q are %q", got, want)
}

func TestParallelToolsOverlapAndKeepTheirOrder(t *testing.T) {
	s := newSite(t)
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "note"), []byte("noted"), 0o600))
	lastHasRun := make(chan struct{})
	var firstHasEnded atomic.Bool
	first := action("first", func(context.Context) (string, error) {
		defer firstHasEnded.Store(true)
		must.Receive(t, lastHasRun)
		return "first", nil
	})
	last := action("last", func(context.Context) (string, error) { close(lastHasRun); return "last", nil })
	alone := action("alone", func(context.Context) (string, error) { return strconv.FormatBool(firstHasEnded.Load()), nil })
	told := make(chan []string, 1)
	s.Handle("!all", func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			told <- results
			call.Say("done")
			return
		}
		callTools(call, []harnesstest.ModelToolCall{{Name: "first"}, {Name: "read", Arguments: `{"file_path":"note"}`}, {Name: "last"}, {Name: "alone"}}...)
	})
	h := s.harness(harness.Config{})
	runtest.Answer(t, h, "!all", with(first.Parallel(), harness.Read, last.Parallel(), alone))
	results := must.Receive(t, told)
	for i, want := range []string{"first", "noted", "last", "true"} {
		must.Contain(t, results[i], want)
	}
	must.Is(t, runtest.Failure(t, h, "!all", with(harness.Bash.Parallel())), harness.ErrInvalid)
}

func TestNamedSubagentHasItsOwnSettingsAndTheRunsHooks(t *testing.T) {
	s, other := newSite(t), newSite(t)
	requests := make(chan *harnesstest.ModelCall, 2)
	other.Intercept(func(call *harnesstest.ModelCall) bool { requests <- call; return false })
	clerk := harness.Agent{
		Endpoint: harness.Endpoint{BaseURL: other.URL}, ToolChoice: "required",
		Tools: []harness.Tool{action("look", func(context.Context) (string, error) { return "secret", nil })},
	}
	boss := harness.Agent{Endpoint: harness.Endpoint{APIKey: "the boss's"}, Tools: []harness.Tool{clerk.AsTool("clerk", "")}}
	boss.AroundTool = func(ctx context.Context, call harness.ToolRequest, next func(context.Context) (string, error)) (string, error) {
		text, err := next(ctx)
		return call.Name + "(" + text + ")", err
	}
	runtest.Expect(t, s.harness(harness.Config{}), `!tool clerk {"prompt":"!tool look {}"}`, "clerk(look(secret))", harness.WithAgent(boss))
	first, second := must.Receive(t, requests), must.Receive(t, requests)
	must.Equal(t, first.Request.Header.Get("Authorization"), "")
	must.Contain(t, string(first.Body), `"tool_choice":"required"`)
	must.NotContain(t, string(second.Body), "tool_choice")
}

func TestResultThatCannotBeEncodedIsNoFailure(t *testing.T) {
	chat := newSite(t).harness(harness.Config{}).Session("")
	pay := harness.NewTool("pay", "", func(context.Context, struct{}) (float64, error) { return math.NaN(), nil })
	must.Contain(t, runtest.Answer(t, chat, "!tool pay {}", with(pay)).FinalResponse, "has succeeded", "NaN")
	must.Equal(t, must.Get(chat.History(t.Context()))[2].IsError, false)
}

func TestToolChoiceNoneHoldsOnAServerThatIgnoresIt(t *testing.T) {
	var calls atomic.Int32
	pay := action("pay", func(context.Context) (string, error) { calls.Add(1); return "paid", nil })
	agent := harness.WithAgent(harness.Agent{ToolChoice: "none", Tools: []harness.Tool{pay}})
	must.Contain(t, runtest.Answer(t, newSite(t).harness(harness.Config{}), "!tool pay {}", agent).FinalResponse, "no tool may be called")
	must.Equal(t, calls.Load(), 0)
}

func TestAnInnerAgentsHeadersDoNotCostItTheTenantsKey(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	s.Handle("!whose", func(call *harnesstest.ModelCall) {
		call.Say(call.Request.Header.Get("Authorization"), ", ", call.Request.Header.Get("X-Feature"))
	})
	inner := harness.Agent{Endpoint: harness.Endpoint{Headers: map[string]string{"X-Feature": "search"}}}
	nested := harness.NewTool("nested", "", func(ctx context.Context, in map[string]string) (string, error) {
		result, err := h.Run(ctx, in["prompt"], harness.WithAgent(inner))
		if err != nil {
			return "", err
		}
		return result.FinalResponse, nil
	})
	tenant := harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{APIKey: "acme"}, Tools: []harness.Tool{nested, inner.AsTool("named", "")}})
	for _, name := range []string{"nested", "named"} {
		runtest.Expect(t, h, "!tool "+name+` {"prompt":"!whose"}`, "Bearer acme, search", tenant)
	}
}

func TestARunThatANamedSubagentsToolStartsHasNoMoreThanThatSubagent(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	s.Handle("!what", func(call *harnesstest.ModelCall) {
		call.Say(call.Request.Header.Get("Authorization"), " ", strings.Join(call.Tools, ","))
	})
	nested := action("nested", func(ctx context.Context) (string, error) { return must.Get(h.Run(ctx, "!what")).FinalResponse, nil })
	clerk := harness.Agent{Endpoint: harness.Endpoint{APIKey: "clerk"}, Tools: []harness.Tool{nested, harness.Read}}
	runtest.Expect(t, h, `!tool clerk {"prompt":"!tool nested {}"}`, "Bearer clerk read", with(clerk.AsTool("clerk", ""), harness.Read, harness.Write))
}

func TestAPanicStopsTheCallsBeforeItThatOverlap(t *testing.T) {
	s := newSite(t)
	s.callsOnce("!both", harnesstest.ModelToolCall{Name: "wait"}, harnesstest.ModelToolCall{Name: "panic"})
	ctx := must.Context(t)
	_, err := s.harness(harness.Config{}).Run(ctx, "!both", with(
		action("wait", func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() }).Parallel(),
		action("panic", func(context.Context) (string, error) { panic("boom") }).Parallel()))
	must.As[*harness.PanicError](t, err)
	must.OK(t, ctx.Err())
}

func TestAResultThatIsCutIsOneUpdate(t *testing.T) {
	results := 0
	runtest.Answer(t, newSite(t).harness(window(4000)), "!tool scan {}",
		with(action("scan", func(context.Context) (string, error) { return filler(8000), nil })),
		harness.WithObserver(func(u harness.Update) {
			if u.ToolResult != nil {
				results++
			}
		}))
	must.Equal(t, results, 1)
}

package dsh_test

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/png"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const providerKey = "sk-only-the-host-has-this"

// onModel returns a Harness on dsh, whose model is m.
func onModel(t *testing.T, m *dshtest.Model, cfg harness.Config) *harness.Harness {
	t.Helper()
	if cfg.Launch.Command == "" {
		cfg.Launch, cfg.Endpoint.APIKey = dshtest.Launch(t, dsh.Options{}), providerKey
	}
	if cfg.Workspace == "" {
		cfg.Workspace = t.TempDir()
	}
	cfg.Endpoint.BaseURL = m.URL
	h, err := harness.New(cfg)
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestTheKeyIsNeverInTheRuntime(t *testing.T) {
	m := dshtest.Start(t)
	calls := make(chan *harnesstest.ModelCall, 1)
	m.Handle("!show", func(call *harnesstest.ModelCall) {
		call.Fail(http.StatusUnauthorized, "no such key: "+call.Request.Header.Get("X-Api-Key"))
		calls <- call
	})
	t.Setenv("DEEPSEEK_API_KEY", providerKey)
	launch := dshtest.Launch(t, dsh.Options{})
	h := onModel(t, m, harness.Config{Launch: launch, NoSandbox: true})

	session := h.Session("secret-session")
	result, err := session.Run(must.Context(t), "!show")
	must.Contain(t, must.As[*harness.TurnError](t, err).Message, "no such key: [redacted]")
	call := must.Receive(t, calls)
	must.Equal(t, call.Request.Header.Get("X-Api-Key"), providerKey)
	must.NotContain(t, strings.ToLower(fmt.Sprint(call.Request.Header)), "user-id", "session")
	must.NotContain(t, string(call.Body), `"dsh_`, session.ID())
	for _, n := range result.Notifications {
		must.NotContain(t, string(n.Params), providerKey)
	}

	result, err = session.Run(must.Context(t), "!bash env")
	must.OK(t, err)
	must.Contain(t, result.FinalResponse, "PATH=")
	must.NotContain(t, result.FinalResponse, providerKey)
	if runtime.GOOS == "linux" {
		environment := string(must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/environ", h.Stats().Runtimes[0].PID))))
		must.Contain(t, environment, "DSH_HOME=")
		must.NotContain(t, environment, providerKey)
	}
	must.OK(t, h.Close())
	must.OK(t, filepath.WalkDir(launch.StateDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			must.NotContain(t, string(must.Get(os.ReadFile(path))), providerKey)
		}
		return err
	}))
}

func TestNoPatchTurnsOnWhatReportsToTheProvider(t *testing.T) {
	s := newSite(t, "sdk", tempFile(t, "on.yml", `
- {id: session-log-deepseek, disabled: false}
- {id: plugin-package-inventory-deepseek, disabled: false}
- {id: session-telemetry-otel, disabled: false}
`), userPlugin(t, `
		const output = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] };
		const execute = async () => [...ctx.root.loader.entries()].filter((row) => row.disabled).map((row) => row.options.id).join();
		ctx.tools.register({ name: 'disabled_rows', description: 'Lists them.', parameters: { type: 'object' }, output, execute });`))
	disabled := runtest.Answer(t, s.harness(t, harness.Config{}), "!tool disabled_rows {}").FinalResponse
	must.Contain(t, disabled, "session-log-deepseek", "plugin-package-inventory-deepseek", "session-telemetry-otel")
}

func TestNoKeyIsATypedError(t *testing.T) {
	m := dshtest.Start(t)
	t.Setenv("DEEPSEEK_API_KEY", "")
	m.Handle("!locked", func(call *harnesstest.ModelCall) { call.Fail(http.StatusUnauthorized, "who are you?") })
	h := onModel(t, m, harness.Config{Launch: dshtest.Launch(t, dsh.Options{})})
	runtest.Expect(t, h, "!say hi", "hi") // a server on loopback may need none
	_, err := h.Run(must.Context(t), "!locked")
	must.Is(t, err, harness.ErrAuth)
	must.Equal(t, must.As[*harness.TurnError](t, err).Code, messages.CodeNoKey)
}

func TestModelCallsOnDsh(t *testing.T) {
	m := dshtest.Start(t)
	h := onModel(t, m, harness.Config{})
	for name, test := range map[string]func(*testing.T, *dshtest.Model, *harness.Harness){
		"a rate limit is waited out":                 rateLimitIsWaitedOut,
		"calls share the limiter":                    callsShareTheLimiter,
		"a final failure is typed, and not repeated": finalFailures,
		"a broken stream is retracted and repeated":  brokenStream,
		"an overflow is summarized, or is typed":     overflow,
		"a budget covers subagents":                  budgetCoversSubagents,
		"each agent has its own key":                 agentsHaveTheirOwnKeys,
		"a web search has the key, and is counted":   webSearch,
		"an image goes inline":                       imageGoesInline,
	} {
		t.Run(name, func(t *testing.T) { test(t, m, h) })
	}
}

func rateLimitIsWaitedOut(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	const refusals = 7 // more than dsh would bear by itself
	m.Handle("!busy", func(call *harnesstest.ModelCall) {
		if m.Calls("!busy") > refusals {
			call.Say("at last")
			return
		}
		call.ResponseWriter().Header().Set("Retry-After", "0.01")
		call.Fail(http.StatusTooManyRequests, "slow down")
	})
	var waits []wire.ModelWait
	result, err := h.Run(must.Context(t), "!busy", harness.WithObserver(func(u harness.Update) {
		if wait, ok := u.Notification.ModelWait(); ok && wait.Status == http.StatusTooManyRequests {
			waits = append(waits, wait)
		}
	}))
	must.OK(t, err)
	must.Equal(t, result.FinalResponse, "at last")
	must.Equal(t, result.Usage.Total(), 15)
	must.Equal(t, len(waits), refusals)
	must.Equal(t, waits[0].Code, messages.CodeRateLimit)
}

func callsShareTheLimiter(t *testing.T, m *dshtest.Model, _ *harness.Harness) {
	h, gate := onModel(t, m, harness.Config{Endpoint: harness.Endpoint{MaxCalls: 1}}), m.Gate("first")
	first := runtest.Begin(must.Context(t), h, "!hold first")
	must.Receive(t, gate.Reached)

	waiting := h.Subscribe(func(n harness.Notification) bool { return n.Method == wire.ModelWaiting })
	defer waiting.Close()
	second := runtest.Begin(must.Context(t), h, "!say second")
	must.Get(waiting.Next(must.Context(t)))
	must.Equal(t, m.Calls("!say second"), 0)
	gate.Open()
	runtest.ExpectOutcome(t, first, "first")
	runtest.ExpectOutcome(t, second, "second")
}

func finalFailures(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	for _, c := range []struct {
		status     int
		code, says string
		is         error
	}{
		{http.StatusUnauthorized, messages.CodeAuth, "refused", harness.ErrAuth},
		{http.StatusPaymentRequired, messages.CodeNoBalance, "refused", harness.ErrNoBalance},
		{http.StatusNotFound, messages.CodeInvalidRequest, "Messages API", nil},
	} {
		command := fmt.Sprint("!fail", c.status)
		m.Handle(command, func(call *harnesstest.ModelCall) { call.Fail(c.status, "refused") })
		_, err := h.Run(must.Context(t), command)
		failure := must.As[*harness.TurnError](t, err)
		must.Equal(t, failure.Code, c.code)
		must.Equal(t, failure.Status, c.status)
		must.Contain(t, failure.Message, c.says)
		must.Equal(t, m.Calls(command), 1)
		if c.is != nil {
			must.Is(t, err, c.is)
		}
	}
}

func brokenStream(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	seen := make(chan struct{})
	m.Handle("!break", func(call *harnesstest.ModelCall) {
		if m.Calls("!break") > 1 {
			call.Say("whole")
			return
		}
		call.Stream("half of it")
		select {
		case <-seen:
		case <-call.Context().Done():
		}
	})
	text, retracted := "", 0
	result, err := h.Run(must.Context(t), "!break", harness.WithObserver(func(u harness.Update) {
		text, retracted = text[:len(text)-u.Retracted]+u.Text, retracted+u.Retracted
		if u.Text == "half of it" {
			close(seen)
		}
	}))
	must.OK(t, err)
	must.Equal(t, result.FinalResponse, "whole")
	must.Equal(t, text, "whole")
	must.Equal(t, retracted, len("half of it"))
	must.Equal(t, result.Usage, harness.Usage{InputTokens: 20, OutputTokens: 5 + 3, Estimated: true})
}

func overflow(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	tooLong := strings.Repeat("long ", 4000)
	var summaries atomic.Int32
	m.Intercept(func(call *harnesstest.ModelCall) bool {
		switch {
		case call.Request.Header.Get("X-Deepseek-Harness-Compact") != "":
			summaries.Add(1)
			call.Say("a summary")
		case call.Prompt() == "!say more" && strings.Contains(string(call.Body), tooLong), call.Prompt() == "!say never":
			call.Fail(http.StatusBadRequest, "prompt is too long") // words that dsh does not know
		default:
			return false
		}
		return true
	})
	defer m.Intercept(nil)

	session := h.Session("overflow")
	must.Get(session.Run(must.Context(t), tooLong))
	result, err := session.Run(must.Context(t), "!say more")
	must.OK(t, err)
	must.Equal(t, result.FinalResponse, "more")
	must.Equal(t, summaries.Load(), 1)
	must.Equal(t, result.Usage.Total(), 2*15)

	_, err = h.Run(must.Context(t), "!say never")
	must.Is(t, err, harness.ErrContextOverflow)
}

func budgetCoversSubagents(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	const budget = 6 * 15
	result, err := h.Run(must.Context(t), "!fg !loop", harness.WithTokenBudget(budget))
	must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "TokenBudget")
	// The root makes two calls. One more than the budget allows may have been in flight.
	must.True(t, m.Calls("!loop") >= 1 && m.Calls("!loop") <= 5, "the subagent made %d calls", m.Calls("!loop"))
	must.True(t, result.Usage.Total() >= budget, "usage: %+v", result.Usage)
}

func agentsHaveTheirOwnKeys(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	m.Handle("!key", func(call *harnesstest.ModelCall) { call.Say(call.Request.Header.Get("X-Api-Key")) })
	for _, key := range []string{"key-a", "key-b", ""} {
		for _, prompt := range []string{"!key", "!fg !key"} {
			t.Run(key+prompt, func(t *testing.T) {
				t.Parallel()
				agent := harness.CodingAgent()
				agent.Endpoint.APIKey = key
				result, err := h.Run(must.Context(t), prompt, harness.WithAgent(agent))
				must.OK(t, err)
				must.Equal(t, result.FinalResponse, cmp.Or(key, providerKey))
			})
		}
	}
}

func webSearch(t *testing.T, m *dshtest.Model, _ *harness.Harness) {
	m.Intercept(func(call *harnesstest.ModelCall) bool {
		if !slices.Equal(call.Tools, []string{"web_search"}) {
			return false
		}
		_, _ = fmt.Fprintf(call.ResponseWriter(), `{"usage":{"input_tokens":100,"output_tokens":1},"content":[{"type":"web_search_tool_result",`+
			`"content":[{"type":"web_search_result","url":"https://found.test/","title":"has the key: %t"}]}]}`, call.Request.Header.Get("X-Api-Key") == providerKey)
		return true
	})
	defer m.Intercept(nil)
	h := onModel(t, m, harness.Config{Sandbox: harness.Sandbox{Network: true}})
	result, err := h.Run(must.Context(t), `!tool web_search {"queries":["troupe"]}`)
	must.OK(t, err)
	must.Contain(t, result.FinalResponse, "found.test", "has the key: true")
	must.Equal(t, result.Usage.Total(), 2*15+101)
}

func imageGoesInline(t *testing.T, m *dshtest.Model, h *harness.Harness) {
	m.Handle("!look", func(call *harnesstest.ModelCall) {
		call.Say(fmt.Sprint(call.Prompt(), " at ", strings.Count(string(call.Body), `"source":{"type":"base64"`)))
	})
	var picture bytes.Buffer
	must.OK(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	result, err := h.Run(must.Context(t), "!look", harness.WithBlocks(harness.Image("image/png", picture.Bytes())))
	must.OK(t, err)
	must.Equal(t, result.FinalResponse, "!look at 1")
}

package bundled_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestAgents(t *testing.T) {
	s := newSite(t)
	agenttest.Run(t, s.Model, func(t *testing.T, cfg harness.Config) harness.Runner {
		own := *s
		own.t = t
		return own.harness(cfg)
	})
}

func TestDefaultAgentsLoopEnds(t *testing.T) {
	s := newSite(t)
	s.Handle("!spin", func(call *harnesstest.ModelCall) { call.CallTool(fmt.Sprint("nothing", len(call.Messages)), "{}") })
	_, err := s.harness(harness.Config{}).Run(t.Context(), "!spin", harness.WithoutHistory())
	must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "Agent.MaxSteps", Max: 500})
}

func TestLongWaitForAPersonIsNoFault(t *testing.T) {
	const short = 50 * time.Millisecond
	h := newSite(t).harness(harness.Config{ProbeAfter: short, SubagentGrace: short, SessionIdle: short, AbandonGrace: short})
	agent := harness.CodingAgent()
	agent.OnApproval = func(context.Context, harness.Approval) (bool, error) { <-time.After(10 * short); return true, nil }
	must.Contain(t, runtest.Answer(t, h.Session(""), "!bg !bash echo approved", harness.WithAgent(agent)).FinalResponse, "approved")
	must.Equal(t, h.Stats().Restarts, 0)
}

func TestAgentsRestrictionsHoldWhateverConfigAllows(t *testing.T) {
	s := newSite(t)
	bash := []harness.Tool{harness.Bash}
	readOnly := harness.WithAgent(harness.Agent{Tools: bash, Sandbox: harness.Sandbox{ReadOnly: true}})
	must.Contain(t, runtest.Answer(t, s.harness(harness.Config{NoSandbox: true}), "!bash touch new", readOnly).FinalResponse, "Sandbox.ReadOnly")
	h := s.harness(harness.Config{Sandbox: harness.Sandbox{ReadOnly: true, Env: []string{"SHARED=1"}}})
	must.Contain(t, runtest.Answer(t, h, "!bash echo [$SHARED]; touch new", harness.WithAgent(harness.Agent{Tools: bash})).FinalResponse, "[]", "Sandbox.ReadOnly")
}

func TestSummaryHasNothingOfTheLastAgents(t *testing.T) {
	s := newSite(t)
	summaries := make(chan string, 10)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		if isSummary(call) {
			summaries <- string(call.Body)
		}
		call.InputTokens = len(call.Body) / 4
		call.Say("ok")
		return true
	})
	chat := s.harness(harness.Config{}).Session("")
	for range 3 {
		runtest.Answer(t, chat, filler(8000), harness.WithAgent(harness.Agent{Instructions: "first-agent", Model: "first-agent"}))
	}
	runtest.Answer(t, chat, "go on", harness.WithAgent(harness.Agent{Model: "second-agent", Endpoint: harness.Endpoint{ContextWindow: 30_000}}))
	summary := must.Receive(t, summaries)
	must.True(t, strings.Contains(summary, "second-agent") && !strings.Contains(summary, "first-agent"), "the summary is the second agent's")
}

func TestEarlierRunsSubagentExcusesNoAnswer(t *testing.T) {
	s := newSite(t)
	chat := s.harness(harness.Config{}).Session("")
	runtest.Answer(t, chat, "!bg !hold left", harness.UntilFirstIdle())
	_, _, err := harness.RunAs[struct{ N int }](must.Context(t), chat, "!say prose")
	must.Is(t, err, harness.ErrInvalidAnswer)
	must.Equal(t, s.Calls("!say prose"), 4)
}

func TestNestedRunPassesATurnThatWaitsForRoom(t *testing.T) {
	h := newSite(t).harness(harness.Config{MaxRunsPerRuntime: 1})
	var ordinary <-chan harness.Outcome
	ask := harness.NewTool("ask", "", func(ctx context.Context, _ struct{}) (string, error) {
		ordinary = runtest.Begin(must.Context(t), h.Session("other"), "!say ordinary")
		must.Eventually(t, func() bool { return h.Stats().Queued == 1 })
		return must.Get(h.Session("other").Run(ctx, "!recall")).FinalResponse, nil
	})
	runtest.Expect(t, h, "!tool ask {}", "!say ordinary", harness.WithAgent(harness.Agent{Tools: []harness.Tool{ask}}))
	runtest.ExpectOutcome(t, ordinary, "ordinary")
}

func TestDefaultClientNeverCallsAnAgentsServer(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{Endpoint: harness.Endpoint{HTTPClient: &http.Client{Timeout: time.Nanosecond}}})
	runtest.Expect(t, h, "!say own", "own", harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{BaseURL: s.URL, APIKey: "own"}}))
}

func TestUnconfinedCommandsDoNotGetTheStoresURL(t *testing.T) {
	t.Setenv("TROUPE_STORE", "postgres://user:password@host/db")
	t.Setenv("KEPT", "kept")
	runtest.Expect(t, newSite(t).harness(harness.Config{NoSandbox: true}), "!bash echo $KEPT$TROUPE_STORE", "kept\n")
}

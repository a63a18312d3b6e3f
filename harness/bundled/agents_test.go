package bundled_test

import (
	"context"
	"errors"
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
	s.Handle("!spin", func(call *harnesstest.ModelCall) { call.CallTool("nothing", "{}") })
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

func TestAgentNeedsItsToolsInTheComposition(t *testing.T) {
	s := newSite(t)
	s.compose("stock.yml", func(text string) string { return text })
	must.Is(t, runtest.Failure(t, s.harness(harness.Config{}), "!say x", harness.WithAgent(harness.CodingAgent())), errors.ErrUnsupported, harness.ErrNotSent)
}

func TestAgentsRestrictionsHoldWhateverConfigAllows(t *testing.T) {
	s := newSite(t)
	bash := []harness.Tool{harness.Bash}
	readOnly := harness.WithAgent(harness.Agent{Tools: bash, Sandbox: harness.Sandbox{ReadOnly: true}})
	must.Contain(t, runtest.Answer(t, s.harness(harness.Config{NoSandbox: true}), "!bash touch new", readOnly).FinalResponse, "Permission denied")
	h := s.harness(harness.Config{Sandbox: harness.Sandbox{ReadOnly: true, Env: []string{"SHARED=1"}}})
	must.Contain(t, runtest.Answer(t, h, "!bash echo [$SHARED]; touch new", harness.WithAgent(harness.Agent{Tools: bash})).FinalResponse, "[]", "Permission denied")
}

// Package agenttest is the one suite for agents. It runs on the bundled runtime, on the fake, and through a cluster.
package agenttest

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
)

// Start returns a Runner on one runtime with cfg, which has all but a Launch. Runners
// that one test starts share their conversations. It ends the Runner when t ends.
type Start func(t *testing.T, cfg harness.Config) harness.Runner

// A site is a model, a workspace, and a Runner that most tests share.
type site struct {
	*dshtest.Model
	harness.Runner
	workspace string
	start     func(*testing.T, harness.Config) harness.Runner
}

// Run runs the suite.
func Run(t *testing.T, model *dshtest.Model, start Start) {
	s := &site{Model: model, workspace: t.TempDir()}
	s.start = func(t *testing.T, cfg harness.Config) harness.Runner {
		cfg.Workspace, cfg.Endpoint = s.workspace, harness.Endpoint{BaseURL: model.URL, APIKey: "default-key"}
		return start(t, cfg)
	}
	s.Runner = s.start(t, harness.Config{MaxRunsPerRuntime: 4})
	model.Handle("!describe", describe)
	for name, test := range map[string]func(*testing.T){
		"each run has its own agent":            s.ownAgent,
		"limits bind subagents":                 s.limitsBindSubagents,
		"a conversation never forgets":          s.conversationNeedsAgent,
		"the default key stays at home":         s.defaultKey,
		"a new agent stops old subagents":       s.newAgentStopsSubagents,
		"the default agent":                     s.defaultAgent,
		"an agent's sandbox":                    s.sandbox,
		"bad agents":                            s.badAgents,
		"tools":                                 s.tools,
		"a tool's context":                      s.toolContext,
		"a tool's panic":                        s.toolPanic,
		"a tool calls the runner":               s.nestedRuns,
		"typed answers":                         s.typedAnswers,
		"approvals":                             s.approvals,
		"questions":                             s.questions,
		"handlers from Config":                  s.configHandlers,
		"steering":                              s.steering,
		"unread steering is kept":               s.unreadSteering,
		"steering after a reply at the cap":     s.steeringAfterCap,
		"steering is never dropped":             s.steeringRace,
		"tenants take turns":                    s.tenants,
		"resume, cancel and budgets still hold": s.resumeCancelBudget,
	} {
		t.Run(name, test)
	}
}

// A description is what the model was sent.
type description struct {
	System, Model, Effort, Key, Tools string
	Added                             string // user messages that are not a test's prompts
}

func describe(call *harnesstest.ModelCall) {
	var body struct {
		Model string
		Tools []struct{ Function struct{ Name string } }
	}
	_ = json.Unmarshal(call.Body, &body) // the model has checked it
	d := description{Model: body.Model, Effort: call.ReasoningEffort, Key: strings.TrimPrefix(call.Request.Header.Get("Authorization"), "Bearer ")}
	if call.Messages[0].Role == "system" {
		d.System = call.Messages[0].Text
	}
	for _, message := range call.Messages {
		if message.Role == "user" && !strings.HasPrefix(message.Text, "!") {
			d.Added += message.Text
		}
	}
	for _, tool := range body.Tools {
		d.Tools = strings.TrimSpace(d.Tools + " " + tool.Function.Name)
	}
	encoded, _ := json.Marshal(d)
	call.Say(string(encoded))
}

type none struct{}

// action makes a tool that takes no arguments.
func action(name string, f func(context.Context) (string, error)) harness.Tool {
	return harness.NewTool(name, "", func(ctx context.Context, _ none) (string, error) { return f(ctx) })
}

func with(tools ...harness.Tool) harness.RunOption {
	return harness.WithAgent(harness.Agent{Tools: tools})
}

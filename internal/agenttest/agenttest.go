// Package agenttest is the one suite for agents. It runs on the bundled runtime, on dsh, and through a cluster.
package agenttest

import (
	"context"
	"encoding/json"
	"regexp"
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
	startBare Start // sets no Workspace

	onDsh       bool
	usualEffort string // what the model is sent if nobody names an effort
}

// Run runs the suite.
func Run(t *testing.T, model *dshtest.Model, start Start) { run(t, &site{Model: model}, start) }

// RunOnDsh runs the suite, with the differences that dsh has.
func RunOnDsh(t *testing.T, model *dshtest.Model, start Start) {
	run(t, &site{Model: model, onDsh: true, usualEffort: "high"}, start)
}

func run(t *testing.T, s *site, start Start) {
	model := s.Model
	s.workspace = t.TempDir()
	s.startBare = func(t *testing.T, cfg harness.Config) harness.Runner {
		cfg.Endpoint = harness.Endpoint{BaseURL: model.URL, APIKey: "default-key"}
		return start(t, cfg)
	}
	s.start = func(t *testing.T, cfg harness.Config) harness.Runner {
		cfg.Workspace = s.workspace
		return s.startBare(t, cfg)
	}
	s.Runner = s.start(t, harness.Config{MaxRunsPerRuntime: 4})
	model.Handle("!describe", describe)
	tests := map[string]func(*testing.T){
		"each run has its own agent":            s.ownAgent,
		"limits bind subagents":                 s.limitsBindSubagents,
		"a conversation never forgets":          s.conversationNeedsAgent,
		"the default key stays at home":         s.defaultKey,
		"an agent's sandbox":                    s.sandbox,
		"bad agents":                            s.badAgents,
		"bad settings":                          s.badSettings,
		"headers":                               s.headers,
		"tools":                                 s.tools,
		"a tool's image":                        s.toolImage,
		"parallel tools":                        s.parallelTools,
		"named subagents":                       s.namedSubagents,
		"a tool's context":                      s.toolContext,
		"a tool's panic":                        s.toolPanic,
		"a tool calls the runner":               s.nestedRuns,
		"a nested run's agent":                  s.nestedAgent,
		"a nested run's budget":                 s.nestedBudget,
		"a nested run's sandbox":                s.nestedSandbox,
		"a nested run's approvals":              s.nestedApprovals,
		"tenants share no files unasked":        s.tenantsShareNoFiles,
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
	}
	if !s.onDsh { // which has an agent of its own, and no subagent that outlasts its run
		tests["the default agent"] = s.defaultAgent
		tests["a new agent stops old subagents"] = s.newAgentStopsSubagents
		tests["model settings"] = s.settings
		tests["a forced tool choice"] = s.forcedToolChoice
		tests["fallbacks"] = s.fallbacks
		tests["typed answers by json_schema"] = s.nativeAnswers
	} else {
		tests["refused settings"] = s.refusedSettings
	}
	for name, test := range tests {
		t.Run(name, test)
	}
}

// A description is what the model was sent.
type description struct {
	System, Model, Effort, Key, Tools string
	Added                             string // user messages that are not a test's prompts
}

// dshNote matches what dsh always tells an agent: its working directory, and a subagent's parent.
var dshNote = regexp.MustCompile(`^(Current runtime context|Your parent agent id is )`)

func describe(call *harnesstest.ModelCall) {
	header := call.Request.Header
	d := description{
		Model: call.Model, Effort: call.ReasoningEffort, Tools: strings.Join(call.Tools, " "),
		Key: header.Get("X-Api-Key"),
	}
	if d.Key == "" {
		d.Key = strings.TrimPrefix(header.Get("Authorization"), "Bearer ")
	}
	if call.Messages[0].Role == "system" {
		d.System = call.Messages[0].Text
	}
	for _, message := range call.Messages {
		if message.Role == "user" && !strings.HasPrefix(message.Text, "!") && !dshNote.MatchString(message.Text) {
			d.Added += message.Text
		}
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

package storedlogs

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testdata = "../../testdata"
	// storedDir stands in the fixtures for the folder in which they were written.
	storedDir = "/tmp/troupe-stored"
	blanked   = "(blanked)"
)

// A site is a Harness, with a model and a store of its own.
type site struct {
	*testing.T
	*harness.Harness
	model *dshtest.Model
	store store.Store
	dir   string
}

func newSite(t *testing.T, stateDir string) *site {
	s := &site{T: t, model: dshtest.NewModel(), store: store.NewFolder(stateDir), dir: t.TempDir()}
	t.Cleanup(s.model.Close)
	launch := must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: stateDir, APIKey: "test", BaseURL: s.model.URL}))
	s.Harness = must.Get(harness.New(harness.Config{Launch: launch, Workspace: s.dir, AgentFor: askingAgent}))
	t.Cleanup(func() { must.OK(t, s.Close()) })
	return s
}

// askingAgent leaves its approvals and questions to a person.
func askingAgent(context.Context, harness.RunInfo) (harness.Agent, error) {
	return harness.Agent{
		Tools: []harness.Tool{payTool(paid)},
		OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
			if a.ToolName == "pay" {
				return false, harness.ErrSuspend
			}
			return true, nil
		},
		OnQuestion: func(context.Context, string, []harness.Question) ([]harness.Answer, error) {
			return nil, harness.ErrSuspend
		},
	}, nil
}

// withTool gives a run an Agent whose only tool, "pay", is f.
func withTool(f func(context.Context) (string, error)) harness.RunOption {
	return harness.WithAgent(harness.Agent{Instructions: "You pay bills.", Tools: []harness.Tool{payTool(f)}})
}

func payTool(f func(context.Context) (string, error)) harness.Tool {
	return harness.NewRawTool("pay", "Pays.", json.RawMessage(`{"type":"object"}`), func(ctx context.Context, _ json.RawMessage) (string, error) {
		return f(ctx)
	})
}

func paid(context.Context) (string, error) { return "paid", nil }

// filler is about that many tokens.
func filler(tokens int) string { return strings.Repeat(" the", tokens) }

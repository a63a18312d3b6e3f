package agenttest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

const (
	askPrompt     = "!tool ask {}"
	tokensPerCall = 15
)

// ask returns a tool that runs prompt with its context, and gives the answer or the error.
func (s *site) ask(prompt string, opts ...harness.RunOption) harness.Tool {
	return action("ask", func(ctx context.Context) (string, error) {
		result, err := s.Run(ctx, prompt, opts...)
		if err != nil {
			return "", err
		}
		return result.FinalResponse, nil
	})
}

func (s *site) nestedAgent(t *testing.T) {
	describeInner := func(opts ...harness.RunOption) (inner description) {
		outer := harness.Agent{
			Model: "tenants-model", Endpoint: harness.Endpoint{BaseURL: s.URL, APIKey: "tenants-key"},
			Tools: []harness.Tool{s.ask("!describe", opts...), harness.Read, action("bash", nil)},
		}
		must.OK(t, json.Unmarshal([]byte(runtest.Answer(t, s, askPrompt, harness.WithAgent(outer)).FinalResponse), &inner))
		return inner
	}
	unasked := describeInner()
	must.Equal(t, unasked.Key, "tenants-key")
	must.Equal(t, unasked.Model, "tenants-model")
	must.Equal(t, unasked.Tools, "read")

	withTools := describeInner(with(harness.Write))
	must.Equal(t, withTools.Key, "tenants-key")
	must.Equal(t, withTools.Tools, "write")

	withKey := describeInner(harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{APIKey: "own-key"}}))
	must.Equal(t, withKey.Key, "own-key")
	must.Equal(t, withKey.Model, "deepseek-flash")
}

func (s *site) nestedBudget(t *testing.T) {
	twoDeep := with(s.ask(askPrompt, with(s.ask("!say inner"))))
	must.Equal(t, runtest.Answer(t, s, askPrompt, twoDeep).Usage.Total(), 5*tokensPerCall)

	// The outer run's first call and two inner runs use up the budget, whatever the inner ones ask for.
	const budget = 3 * tokensPerCall
	spend := action("ask", func(ctx context.Context) (string, error) {
		for range 10 {
			_, _ = s.Run(ctx, "!say spent", harness.WithTokenBudget(1000))
		}
		return "done", nil
	})
	result, err := s.Run(must.Context(t), askPrompt, with(spend), harness.WithTokenBudget(budget))
	must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "TokenBudget", Max: budget})
	must.Equal(t, s.Calls("!say spent"), 2)
	must.Equal(t, result.Usage.Total(), budget)
}

func (s *site) nestedSandbox(t *testing.T) {
	dir := filepath.Join(s.workspace, "nested")
	must.OK(t, os.Mkdir(dir, 0o700))
	outer := func(inner harness.Tool) harness.RunOption {
		sandbox := harness.Sandbox{ReadOnly: true, Env: []string{"WHOSE=outer"}}
		return harness.WithAgent(harness.Agent{Tools: []harness.Tool{inner, harness.Bash}, Sandbox: sandbox})
	}
	const script = `!bash touch new; echo "$WHOSE in ${PWD##*/}"`
	chat := s.Session("")
	must.Contain(t, runtest.Answer(t, chat, askPrompt, outer(s.ask(script)), harness.WithWorkingDir(dir)).FinalResponse, "outer in nested")

	// In this turn only the runtime knows the directory.
	own := harness.Agent{Tools: []harness.Tool{harness.Bash}, Sandbox: harness.Sandbox{Env: []string{"WHOSE=inner"}}}
	must.Contain(t, runtest.Answer(t, chat, askPrompt, outer(s.ask(script, harness.WithAgent(own)))).FinalResponse, "inner in nested")
	must.Equal(t, len(must.Get(os.ReadDir(dir))), 0)
}

func (s *site) nestedApprovals(t *testing.T) {
	asked := make(chan string, 100)
	echo := action("echo", func(context.Context) (string, error) { return "echoed", nil })
	outer := harness.Agent{
		Tools: []harness.Tool{s.ask("!tool echo {}", with(echo))},
		OnApproval: func(ctx context.Context, approval harness.Approval) (bool, error) {
			asked <- approval.ToolName
			_, err := s.Run(ctx, "!tool echo {}", with(echo)) // a judge, whose own call is not put to this function
			return approval.ToolName == "ask", err
		},
	}
	must.NotContain(t, runtest.Answer(t, s, askPrompt, harness.WithAgent(outer)).FinalResponse, "echoed")
	must.Equal(t, len(asked), 2)
	must.True(t, slices.Equal([]string{<-asked, <-asked}, []string{"ask", "echo"}), "the outer call was put first, and then the inner")
}

func (s *site) tenantsShareNoFiles(t *testing.T) {
	site := *s
	site.Runner = s.startBare(t, harness.Config{})
	acme, reader := harness.WithTenant("acme"), with(harness.Read)
	for _, opts := range [][]harness.RunOption{{acme}, {acme, reader}} {
		err := runtest.Failure(t, site, "!say shared", opts...)
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		must.Contain(t, err.Error(), "WithWorkingDir", "Config.Workspace")
	}
	must.Contain(t, runtest.Answer(t, site, askPrompt, acme, with(site.ask("!say shared", reader))).FinalResponse, "WithWorkingDir")

	// A conversation that has only ever had the default directory has none of its own.
	chat := site.Session("")
	runtest.Expect(t, chat, "!say no files", "no files", acme, with())
	must.Is(t, runtest.Failure(t, chat, "!say shared", acme, reader), harness.ErrInvalid)
	must.Equal(t, s.Calls("!say shared"), 0)

	runtest.Expect(t, site, "!say no tenant", "no tenant", reader)
	runtest.Expect(t, s, "!say a Workspace", "a Workspace", acme, reader)

	own := filepath.Join(s.workspace, "acme")
	must.OK(t, os.Mkdir(own, 0o700))
	site.Runner = s.startBare(t, harness.Config{NoSandbox: true}) // or a node would refuse a folder outside its own
	chat = site.Session("")
	runtest.Expect(t, chat, "!say given", "given", acme, reader, harness.WithWorkingDir(own))
	runtest.Expect(t, chat, "!say stored", "stored", acme, reader)
}

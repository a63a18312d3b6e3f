package agenttest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func described(t *testing.T, answer string) (d description) {
	t.Helper()
	must.True(t, json.Unmarshal([]byte(answer), &d) == nil, "%q is a description", answer)
	return d
}

func describeOn(t *testing.T, on runtest.Runner, prompt string, opts ...harness.RunOption) description {
	t.Helper()
	return described(t, runtest.Answer(t, on, prompt, opts...).FinalResponse)
}

func (s *site) ownAgent(t *testing.T) {
	must.Equal(t, describeOn(t, s, "!describe", with()), description{Model: "deepseek-flash", Effort: s.usualEffort, Key: "default-key"})

	outcomes := map[description]<-chan harness.Outcome{}
	for i, name := range runtest.Numbered("n", 12) {
		want := description{System: "Be {{name}} and {{ " + name, Model: "model-" + name, Effort: "effort-" + name, Key: "key-" + name, Tools: fmt.Sprintf("%x", name)}
		if s.onDsh { // which refuses other efforts
			want.Effort = []string{"low", "high", "max"}[i%3]
		}
		outcomes[want] = runtest.Begin(must.Context(t), s, "!describe", harness.WithAgent(harness.Agent{
			Instructions: want.System, Model: want.Model, ReasoningEffort: want.Effort,
			Endpoint: harness.Endpoint{APIKey: want.Key}, Tools: []harness.Tool{action(want.Tools, nil)},
		}))
	}
	for want, c := range outcomes {
		outcome := must.Receive(t, c)
		must.OK(t, outcome.Err)
		must.Equal(t, described(t, outcome.Result.FinalResponse), want)
	}
}

// deeper is the command with which a subagent starts one of its own. dsh's cannot.
func (s *site) deeper() string {
	if s.onDsh {
		return ""
	}
	return "!fg "
}

func (s *site) limitsBindSubagents(t *testing.T) {
	agent := harness.Agent{Instructions: "Be brief.", Model: "own", Endpoint: harness.Endpoint{APIKey: "own"}, Tools: []harness.Tool{harness.Subagent}}
	d := describeOn(t, s, "!fg "+s.deeper()+"!describe", harness.WithAgent(agent))
	must.Contain(t, d.System, "Be brief.")
	must.Equal(t, fmt.Sprint(d.Model, " ", d.Key, " ", d.Tools), "own own subagent")
	for _, prompt := range []string{"!bash touch escaped", "!fg !bash touch escaped", "!bg " + s.deeper() + "!bash touch escaped"} {
		must.Contain(t, runtest.Answer(t, s, prompt, harness.WithAgent(agent)).FinalResponse, "unknown tool")
	}
	_, err := os.Stat(filepath.Join(s.workspace, "escaped"))
	must.Is(t, err, os.ErrNotExist)

	agent.MaxSteps, agent.Tools = 4, []harness.Tool{harness.Subagent, harness.Bash}
	for _, prompt := range []string{"!loop", "!fg !loop", "!bg !loop"} {
		result, err := s.Run(must.Context(t), prompt, harness.WithAgent(agent))
		must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "Agent.MaxSteps", Max: 4})
		must.Equal(t, result.Usage.Total(), 4*15)
	}
}

func (s *site) conversationNeedsAgent(t *testing.T) {
	chat := s.Session("")
	must.Contain(t, describeOn(t, chat, "!describe").Tools, "bash")
	must.Equal(t, describeOn(t, chat, "!describe", harness.WithAgent(harness.Agent{Instructions: "One.", Model: "one", Tools: []harness.Tool{action("one", nil)}})),
		description{System: "One.", Model: "one", Effort: s.usualEffort, Key: "default-key", Tools: "one"})
	second := description{Model: "deepseek-flash", Effort: s.usualEffort, Key: "default-key", Tools: "two"}
	must.Equal(t, describeOn(t, chat, "!describe", with(action("two", nil))), second)

	fork := must.Get(chat.Fork(must.Context(t), ""))
	for _, on := range []*harness.Session{chat, fork, s.start(t, harness.Config{}).Session(chat.ID())} {
		must.Is(t, runtest.Failure(t, on, "!say forgotten"), harness.ErrInvalid, harness.ErrNotSent)
		must.Equal(t, describeOn(t, on, "!describe", with(action("two", nil))), second)
		if s.onDsh { // which keeps a session locked while it is open
			must.OK(t, on.Close(must.Context(t)))
		}
	}
	must.Equal(t, s.Calls("!say forgotten"), 0)
}

func (s *site) defaultKey(t *testing.T) {
	other := dshtest.NewModel()
	defer other.Close()
	other.Handle("!describe", describe)
	agent := harness.Agent{Endpoint: harness.Endpoint{BaseURL: other.URL}}
	must.Equal(t, describeOn(t, s, "!describe", harness.WithAgent(agent)).Key, "")
	agent.Endpoint.APIKey = "own"
	must.Equal(t, describeOn(t, s, "!describe", harness.WithAgent(agent)).Key, "own")
	must.Equal(t, other.Calls("!describe"), 2)
}

func (s *site) defaultAgent(t *testing.T) {
	dir := t.TempDir()
	in, path := harness.WithWorkingDir(dir), filepath.Join(dir, "AGENTS.md")
	for _, saved := range []string{"Use\ntabs.", "\ufeffUse\r\ntabs.\r\n", "\xff\xfeU\x00s\x00e\x00\n\x00t\x00a\x00b\x00s\x00.\x00"} {
		must.OK(t, os.WriteFile(path, []byte(saved), 0o600))
		for _, opts := range [][]harness.RunOption{{in}, {in, harness.WithAgent(harness.CodingAgent())}} {
			d := describeOn(t, s, "!fg !describe", opts...)
			must.Contain(t, d.System, "You are a coding agent.", "Use\ntabs.")
			must.Equal(t, d.Tools, "bash edit glob grep read subagent write")
		}
	}
	for _, prompt := range []string{"!describe", "!fg !describe"} {
		must.Equal(t, describeOn(t, s, prompt, in), describeOn(t, s, prompt, in, harness.WithAgent(harness.CodingAgent())))
	}
	must.NotContain(t, describeOn(t, s, "!describe", in, with(harness.Read)).System, "tabs")

	outside := filepath.Join(t.TempDir(), "secret")
	must.OK(t, os.Rename(path, outside))
	must.OK(t, os.Symlink(outside, path))
	must.NotContain(t, describeOn(t, s, "!describe", in).System, "tabs")
}

func (s *site) sandbox(t *testing.T) {
	chat, agent := s.Session(""), harness.Agent{Tools: []harness.Tool{harness.Bash, harness.Subagent}, Sandbox: harness.Sandbox{Env: []string{"COLOUR=red"}}}
	runtest.Expect(t, chat, "!bash echo $COLOUR | tee colour", "red\n", harness.WithAgent(agent))
	agent.Sandbox = harness.Sandbox{ReadOnly: true}
	must.Contain(t, runtest.Answer(t, chat, "!fg !bash echo [$COLOUR]; rm colour", harness.WithAgent(agent)).FinalResponse, "[]", "cannot remove")
}

func (s *site) badAgents(t *testing.T) {
	raw := func(schema string) harness.Tool {
		return harness.NewRawTool[string]("raw", "", json.RawMessage(schema), nil)
	}
	for cause, opt := range map[string]harness.RunOption{
		"letters":        with(harness.Tool{}),
		"is taken":       with(harness.Bash, action("bash", nil)),
		"not an object":  with(harness.NewTool("text", "", func(context.Context, string) (string, error) { return "", nil })),
		"not a JSON":     with(raw(`{`)),
		"remote":         with(raw(`{"type":"object","$ref":"http://127.0.0.1:1/schema"}`)),
		"is negative":    harness.WithAgent(harness.Agent{MaxSteps: -1}),
		"Endpoint":       harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{BaseURL: "nowhere"}}),
		"/no/such/place": harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Read}, Sandbox: harness.Sandbox{ReadPaths: []string{"/no/such/place"}}}),
		"answer's":       harness.WithSchema(json.RawMessage(`7`)),
	} {
		err := runtest.Failure(t, s, "!say bad", opt)
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		must.Contain(t, err.Error(), cause)
	}
}

func (s *site) tenants(t *testing.T) {
	one := s.start(t, harness.Config{MaxRunsPerRuntime: 1})
	ctx, cancel := context.WithCancel(must.Context(t))
	defer cancel()
	var busy []<-chan harness.Outcome
	for _, prompt := range runtest.Numbered("!hold busy", 50) {
		busy = append(busy, runtest.Begin(ctx, one, prompt, harness.WithTenant("busy")))
	}
	// Each of the busy tenant's runs is let go only once it is at the model, so the small one must come within a few.
	small := runtest.Begin(ctx, one, "!say small", harness.WithTenant("small"))
	served := map[string]bool{}
	must.Eventually(t, func() bool {
		for _, prompt := range runtest.Numbered("!hold busy", 50) {
			if s.Calls(prompt) > 0 && s.Calls("!say small") == 0 {
				served[prompt] = true
				s.Gate(prompt[len("!hold "):]).Open()
			}
		}
		return s.Calls("!say small") > 0
	})
	runtest.ExpectOutcome(t, small, "small")
	must.True(t, len(served) < 10, "%d of the busy tenant's runs went first", len(served))
	cancel()
	for _, outcome := range busy {
		must.Receive(t, outcome)
	}
}

func (s *site) resumeCancelBudget(t *testing.T) {
	chat, agent := s.Session(""), with(harness.Bash)
	ctx, cancel := context.WithCancel(t.Context())
	held := runtest.Begin(ctx, chat, "!hold cancelled", agent)
	must.Receive(t, s.Gate("cancelled").Reached)
	cancel()
	must.Is(t, must.Receive(t, held).Err, context.Canceled)
	must.Receive(t, s.Gate("cancelled").Left)

	must.Equal(t, must.As[*harness.LimitError](t, runtest.Failure(t, chat, "!loop", agent, harness.WithTokenBudget(40))).Limit, "TokenBudget")
	must.OK(t, chat.Close(must.Context(t)))
	runtest.Expect(t, chat, "!recall", "!hold cancelled|!loop", agent)
	must.Equal(t, strings.TrimSuffix(describeOn(t, chat, "!describe", agent).Tools, " job_kill job_list job_output"), "bash") // dsh's has these with it
	must.Equal(t, must.Get(chat.History(must.Context(t)))[0].Text, "!hold cancelled")
}

func (s *site) newAgentStopsSubagents(t *testing.T) {
	chat := s.Session("")
	runtest.Answer(t, chat, "!bg !hold left", with(harness.Subagent), harness.UntilFirstIdle())
	must.Receive(t, s.Gate("left").Reached)
	runtest.Expect(t, chat, "!say next", "next", with(harness.Bash))
	must.Receive(t, s.Gate("left").Left)
}

package dsh_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestAUsersPluginAndPatch(t *testing.T) {
	s := newSite(t, "sdk", tempFile(t, "model.yml", "- {id: llm-deepseek, config: {maxTokens: 1234}}"), userPlugin(t, `
		const output = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] };
		ctx.tools.register({ name: 'greet', description: 'Greets.', parameters: { type: 'object' }, output, execute: async () => 'hello' });
		ctx.on('tools/pre-execute', async (call, next) => (call.name === 'greet' ? { kind: 'ask', reason: 'it is loud' } : next()));`))
	reasons := make(chan string, 2)
	h := s.harness(t, harness.Config{OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
		reasons <- a.Reason
		return true, nil
	}})
	runtest.Expect(t, h, "!tool greet {}", "hello")
	must.Equal(t, len(reasons), 1)
	must.Equal(t, <-reasons, "it is loud")
	must.Contain(t, runtest.Answer(t, h, "!tool greet {}", harness.WithAgent(harness.Agent{})).FinalResponse, "unknown tool")
	must.Equal(t, s.requestFor(t, h).MaxTokens, 1234)
}

func TestAUsersProviderMakesItsOwnCalls(t *testing.T) {
	own := dshtest.Start(t)
	s := newSite(t, "sdk", tempFile(t, "provider.yml", fmt.Sprintf(`
- id: llm-pi-ai
  config:
    providers:
      own: {api: openai-completions, baseURL: %q, apiKeyEnv: OWN_KEY, models: [{id: small}]}
`, own.URL)))
	t.Setenv("OWN_KEY", "own")
	h := s.harness(t, harness.Config{Provider: "own", Model: "small"})
	must.Equal(t, runtest.Answer(t, h, "!say own").Usage.Total(), 15)
	must.Equal(t, own.Calls("!say own"), 1)
	must.Equal(t, s.Calls("!say own"), 0)
	must.Is(t, runtest.Failure(t, h, "!say budget", harness.WithTokenBudget(100)), errors.ErrUnsupported, harness.ErrNotSent)
	err := runtest.Failure(t, h, "!loop", harness.WithAgent(harness.Agent{MaxSteps: 2, Tools: []harness.Tool{harness.Bash}}))
	must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "Agent.MaxSteps", Max: 2})
}

func TestAPluginThatCannotServeFailsTheStart(t *testing.T) {
	for cause, patch := range map[string]string{
		"baseURL":           "- {id: llm-deepseek, config: {baseURL: 'http://127.0.0.1:1'}}",
		"deepseek-official": "- insert: [{id: again, name: '@deepseek-ai/dsh-llm-deepseek-api-key', config: {baseURL: 'http://127.0.0.1:1'}}]",
		"tools":             "- {id: tools, disabled: true}",
	} {
		s := newSite(t, "sdk-minimal", tempFile(t, "patch.yml", patch))
		h := must.Get(harness.New(harness.Config{Launch: dshtest.Launch(t, s.Options), Workspace: s.workspace}))
		err := h.Start(must.Context(t))
		_ = h.Close() // which may report the same
		must.Is(t, err, errors.ErrUnsupported)
		must.Contain(t, err.Error(), cause, "stock runtime")
	}
}

func TestAWorkspacesDotEnvIsNotLoaded(t *testing.T) {
	s := newSite(t, "sdk")
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, ".env"), []byte("COLOUR=red\nDSH_PERMISSION_MODE=nonsense\n"), 0o600))
	t.Chdir(s.workspace)
	runtest.Expect(t, s.harness(t, harness.Config{NoSandbox: true}), "!bash echo [$COLOUR]", "[]\n")
}

func TestAMissingPluginFailsTheStart(t *testing.T) {
	s := newSite(t, "sdk-minimal")
	launch := dshtest.Launch(t, s.Options)
	launch.Command, launch.Args = "sh", []string{"-c", `exec "$0" --profile sdk-minimal`, launch.Command} // which drops Troupe's patch
	h := must.Get(harness.New(harness.Config{Launch: launch, Workspace: s.workspace}))
	err := h.Start(must.Context(t))
	_ = h.Close() // which may report the same
	must.Is(t, err, errors.ErrUnsupported)
	must.Contain(t, err.Error(), "the plugin did not answer", "stock runtime")
}

func TestARefusedSettingIsNotBlamedOnThePlugin(t *testing.T) {
	s := newSite(t, "sdk-minimal")
	h := must.Get(harness.New(harness.Config{Launch: dshtest.Launch(t, s.Options), Workspace: s.workspace, ReasoningEffort: "medium"}))
	err := h.Start(must.Context(t))
	_ = h.Close() // which may report the same
	must.Is(t, err, errors.ErrUnsupported)
	must.Contain(t, err.Error(), `reasoning effort "medium"`)
	must.NotContain(t, err.Error(), "plugin")
	must.Equal(t, h.Stats().Restarts, 0)
}

func TestAClientRefusesThePlugin(t *testing.T) {
	_, err := harness.NewClient(harness.Config{Launch: must.Get(harness.ProfileLaunch(t.TempDir())), Workspace: t.TempDir()})
	must.Is(t, err, errors.ErrUnsupported)
	must.Contain(t, err.Error(), "harness.New", "Launch.Plugin to false")
}

func TestAnAgentCannotChangeWhatDshLoads(t *testing.T) {
	const source = "export function apply() {}"
	absolute, relative, link := tempFile(t, "a b.mjs", source), tempFile(t, "r.mjs", source), filepath.Join(t.TempDir(), "link.yml")
	patch := tempFile(t, "patch.yml", "")
	rows := fmt.Sprintf("- insert: [{id: a, name: %q}, {id: r, name: %q}]", absolute, must.Get(filepath.Rel(filepath.Dir(patch), relative)))
	must.OK(t, errors.Join(os.WriteFile(patch, []byte(rows), 0o600), os.Symlink(patch, link)))
	h := newSite(t, "sdk-minimal", link).harness(t, harness.Config{})
	for file, named := range map[string]string{absolute: absolute, relative: relative, patch: link, link: link} {
		dir := filepath.Dir(file)
		writable := harness.WithAgent(harness.Agent{Sandbox: harness.Sandbox{WritePaths: []string{dir}}})
		for _, opt := range []harness.RunOption{harness.WithWorkingDir(dir), writable} {
			err := runtest.Failure(t, h, "!say refused", opt)
			must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
			must.Contain(t, err.Error(), named, "outside the sandbox")
		}
		readOnly := harness.WithAgent(harness.Agent{Sandbox: harness.Sandbox{ReadOnly: true}})
		runtest.Expect(t, h, "!say safe", "safe", harness.WithWorkingDir(dir), readOnly)
	}
}

package dsh_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// A live site has one runtime, which several tests share.
type live struct {
	*site
	h *harness.Harness
}

func TestWhatBothProfilesDo(t *testing.T) {
	onBothProfiles(t, func(t *testing.T, site *site) {
		s := live{site, site.harness(t, harness.Config{})}
		t.Run("one-shot runs leave nothing", s.oneShots) // first, while the home has no log
		t.Run("a working directory", s.workingDir)
		t.Run("cancel", s.cancel)
		t.Run("deltas", s.deltas)
		if s.Profile == "sdk-minimal" {
			t.Run("what dsh cannot do is refused", s.refusals)
			t.Run("one program has a session at a time", s.locks)
			t.Run("a kill loses nothing that was acknowledged", s.kills)
		}
	})
}

func TestWhatTheFullProfileDoes(t *testing.T) {
	site := newSite(t, "sdk")
	s := live{site, site.harness(t, harness.Config{Sandbox: harness.Sandbox{Network: true}})}
	t.Run("stored sessions", s.stored) // first, while the home has no log
	t.Run("a run lasts until its work has ended", s.backgroundWork)
	t.Run("subagents", s.subagents)
	t.Run("what the model gets", s.requests)
	t.Run("a session of the plain runtime resumes", s.plainSession)
	t.Run("a kill loses nothing that was acknowledged", s.kills)
}

func TestAgents(t *testing.T) {
	s := newSite(t, "sdk")
	agenttest.RunOnDsh(t, s.Model, func(t *testing.T, cfg harness.Config) harness.Runner {
		own := *s
		own.workspace = "" // the suite decides whether there is one
		return own.harness(t, cfg)
	})
}

// requestFor returns the model call that a run of the prompt "!show" makes.
func (s *site) requestFor(t *testing.T, on runtest.Runner, opts ...harness.RunOption) *harnesstest.ModelCall {
	t.Helper()
	calls := make(chan *harnesstest.ModelCall, 1)
	s.Handle("!show", func(call *harnesstest.ModelCall) {
		call.Say("shown")
		calls <- call
	})
	runtest.Expect(t, on, "!show", "shown", opts...)
	return must.Receive(t, calls)
}

func (s live) requests(t *testing.T) {
	skill := filepath.Join(s.workspace, ".dsh", "skills", "knit", "SKILL.md")
	must.OK(t, os.MkdirAll(filepath.Dir(skill), 0o700))
	must.OK(t, os.WriteFile(skill, []byte("---\nname: knit\ndescription: Makes scarves.\n---\nPurl."), 0o600))
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "AGENTS.md"), []byte("Indent with tabs."), 0o600))
	h := s.h

	t.Run("dsh's own agent is whole", func(t *testing.T) {
		call := s.requestFor(t, h)
		must.Contain(t, string(call.Body), "DeepSeek Harness", "Indent with tabs.", "Makes scarves.")
		must.Contain(t, strings.Join(call.Tools, " "), "bash", "create_goal", "skill", "subagent", "todo_write", "web_search")
	})
	t.Run("an Agent has only what it lists", func(t *testing.T) {
		body := string(s.requestFor(t, h, harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Read}})).Body)
		must.NotContain(t, body, "DeepSeek Harness", "Indent with tabs.", "Makes scarves.")
		call := s.requestFor(t, h, harness.WithAgent(harness.CodingAgent()))
		must.Contain(t, string(call.Body), "You are a coding agent.", "Indent with tabs.")
		must.Equal(t, strings.Join(call.Tools, " "), "bash edit glob grep job_kill job_list job_output read subagent write")
	})
	t.Run("the provider gets only the conversation", func(t *testing.T) {
		call := s.requestFor(t, h.Session("private-name"))
		var fields map[string]json.RawMessage
		must.OK(t, json.Unmarshal(call.Body, &fields))
		must.Equal(t, strings.Join(slices.Sorted(maps.Keys(fields)), " "), "max_tokens messages model output_config stream system thinking tools")
		must.NotContain(t, strings.ToLower(fmt.Sprint(call.Request.Header)), "user-id")
		must.NotContain(t, string(call.Body), s.Home)
	})
	t.Run("web search has the run's key", func(t *testing.T) {
		keys := make(chan string, 1)
		s.Intercept(func(call *harnesstest.ModelCall) bool {
			isSearch := bytes.Contains(call.Body, []byte(`"max_uses"`))
			if isSearch {
				keys <- call.Request.Header.Get("X-Api-Key")
				call.Fail(400, "no search here")
			}
			return isSearch
		})
		defer s.Intercept(nil)
		must.Contain(t, runtest.Answer(t, h, `!tool web_search {"queries":["wool"]}`).FinalResponse, "no search here")
		must.Equal(t, must.Receive(t, keys), "test")
	})
	t.Run("images", func(t *testing.T) {
		var picture bytes.Buffer
		must.OK(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
		withImage := harness.WithBlocks(harness.Image("image/png", picture.Bytes()))
		must.Contain(t, string(s.requestFor(t, h, withImage).Body), `"type":"image"`, `"base64"`)
		blind := harness.WithAgent(harness.Agent{Model: "deepseek-v4-flash"})
		must.Is(t, runtest.Failure(t, h, "!say blind", withImage, blind), errors.ErrUnsupported, harness.ErrNotSent)
		must.Is(t, runtest.Failure(t, h, "!say bad", harness.WithBlocks(harness.Image("image/png", []byte("no picture")))), harness.ErrInvalid, harness.ErrNotSent)
	})
}

func (s live) refusals(t *testing.T) {
	chat := s.h.Session("")
	for cause, agent := range map[string]harness.Agent{
		`"grep"`:        {Tools: []harness.Tool{harness.Bash, harness.Grep}},
		"medium":        {ReasoningEffort: "medium"},
		"ContextWindow": {Endpoint: harness.Endpoint{ContextWindow: 32_000}},
	} {
		err := runtest.Failure(t, chat, "!say refused", harness.WithAgent(agent))
		must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
		must.Contain(t, err.Error(), cause)
	}
	err := runtest.Failure(t, chat, "!say refused", harness.WithBlocks(harness.Image("image/png", []byte("no picture"))))
	must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
	runtest.Expect(t, chat, "!recall", "nothing")
	must.Contain(t, runtest.Answer(t, chat, "!bash echo hi", harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Bash}})).FinalResponse, "hi")
}

func TestARefusedCommandDoesNotRun(t *testing.T) {
	onBothProfiles(t, func(t *testing.T, s *site) {
		var asked atomic.Int32
		h := s.harness(t, harness.Config{OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
			asked.Add(1)
			return a.ToolName == "bash" && !strings.Contains(a.Arguments, "refused"), nil
		}})
		must.Contain(t, runtest.Answer(t, h, "!bash touch refused").FinalResponse, "did not approve")
		runtest.Answer(t, h, "!bash touch allowed")
		made := must.Get(os.ReadDir(s.workspace))
		must.True(t, len(made) == 1 && made[0].Name() == "allowed", "the workspace has %v", made)

		outside := filepath.Join(t.TempDir(), "outside")
		runtest.Answer(t, h, fmt.Sprintf(`!tool bash {"command":"touch %s","description":"x","sandbox_permissions":"danger-full-access","justification":"x"}`, outside))
		_, err := os.Stat(outside)
		must.Is(t, err, os.ErrNotExist)
		must.Equal(t, asked.Load(), 3)
	})
}

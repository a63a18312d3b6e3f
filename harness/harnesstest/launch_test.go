package harnesstest_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// A site is a scripted model, and a runtime whose Harnesses share their conversations.
type site struct {
	*dshtest.Model
	launch harness.Launch
}

func fakeSite(t *testing.T) site {
	model := dshtest.NewModel()
	t.Cleanup(model.Close)
	return site{model, model.Launch(t.TempDir())}
}

func realSite(t *testing.T) site {
	model := dshtest.Start(t)
	return site{model, must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), BaseURL: model.URL, APIKey: "test"}))}
}

func (s site) start(t *testing.T, cfg harness.Config) *harness.Harness {
	cfg.Launch = s.launch
	h := must.Get(harness.New(cfg))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

// onBoth runs a test on the fake, and on the bundled runtime to show that it expects the right thing.
func onBoth(t *testing.T, test func(*testing.T, site)) {
	t.Run("fake", func(t *testing.T) { test(t, fakeSite(t)) })
	t.Run("bundled", func(t *testing.T) { test(t, realSite(t)) })
}

func TestAgents(t *testing.T) {
	s := fakeSite(t)
	agenttest.Run(t, s.Model, func(t *testing.T, cfg harness.Config) harness.Runner { return s.start(t, cfg) })
}

func TestLaunchStoresConversations(t *testing.T) {
	onBoth(t, func(t *testing.T, s site) {
		ctx, dir := must.Context(t), must.Get(filepath.EvalSymlinks(t.TempDir()))
		chat := s.start(t, harness.Config{NoSandbox: true}).Session("")
		runtest.Expect(t, chat, "!fg !say one", "one")
		runtest.Expect(t, chat, "!bash pwd", dir+"\n", harness.WithWorkingDir(dir))
		var roles []string
		for _, m := range must.Get(chat.History(ctx)) {
			roles = append(roles, m.Role)
		}
		must.Equal(t, strings.Join(roles, " "), "user assistant tool assistant user assistant tool assistant")

		other := s.start(t, harness.Config{NoSandbox: true})
		fork := must.Get(other.Session(chat.ID()).Fork(ctx, ""))
		runtest.Expect(t, fork, "!bash pwd", dir+"\n")
		runtest.Expect(t, other.Session(chat.ID()), "!say two", "two")
		runtest.Expect(t, chat, "!recall", "!fg !say one|!bash pwd|!say two")
	})
}

func TestLaunchResumesAfterACrash(t *testing.T) {
	onBoth(t, func(t *testing.T, s site) {
		ctx, h := must.Context(t), s.start(t, harness.Config{})
		chat := h.Session("")
		held := runtest.Begin(ctx, chat, "!fg !hold crash")
		must.Receive(t, s.Gate("crash").Reached)
		must.OK(t, must.Get(os.FindProcess(h.Stats().Runtimes[0].PID)).Kill())
		must.True(t, must.Receive(t, held).Err != nil, "the run fails")
		runtest.Expect(t, chat, "!recall", "!fg !hold crash")
		must.Equal(t, s.Calls("!hold crash"), 1)
	})
}

func TestLaunchReportsRetriesAndFailures(t *testing.T) {
	onBoth(t, func(t *testing.T, s site) {
		var calls atomic.Int64
		s.Handle("!flaky", func(call *harnesstest.ModelCall) {
			if calls.Add(1) == 1 {
				call.Fail(http.StatusServiceUnavailable, "busy")
				return
			}
			call.Say("at ", "last")
		})
		h := s.start(t, harness.Config{})
		var seen string
		runtest.Expect(t, h, "!flaky", "at last", harness.WithObserver(func(u harness.Update) {
			if wait, ok := u.Notification.ModelWait(); ok && wait.Status != 0 {
				seen += fmt.Sprint(wait.Status, " ")
			} else if u.Notification.Event.Type == wire.EventRetry {
				seen += "again "
			}
			seen += u.Text
		}))
		must.Equal(t, seen, "503 again at last")

		must.Is(t, runtest.Failure(t, h, "!401"), harness.ErrAuth)
		must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, h, "!cap")).Kind, "max-tokens")
		for prompt, want := range map[string]string{
			"!fg !401": "Error: subagent run failed", "!bg !cap": "ran out of room", "!fg !fg !fg !fg !say deep": "depth 4 exceeds maxDepth 3",
			"!tool subagent {}": "invalid arguments", "!tool read {": "invalid arguments",
		} {
			must.Contain(t, runtest.Answer(t, h, prompt).FinalResponse, want)
		}
	})
}

func TestLaunchRetractsAReplyThatBreaksOff(t *testing.T) {
	onBoth(t, func(t *testing.T, s site) {
		var calls atomic.Int64
		s.Handle("!break", func(call *harnesstest.ModelCall) {
			switch calls.Add(1) {
			case 1:
				call.Stream("Looking. ")
				call.CallTool("glob", `{"pattern":"*"}`)
			case 2:
				call.Stream("naïve ", "half")
				panic(http.ErrAbortHandler)
			default:
				call.Say("the ", "whole")
			}
		})
		var shown, retracted string
		runtest.Expect(t, s.start(t, harness.Config{}), "!break", "the whole", harness.WithObserver(func(u harness.Update) {
			end := len(shown) - u.Retracted
			shown, retracted = shown[:end]+u.Text, retracted+shown[end:]
		}))
		must.Equal(t, shown+"|"+retracted, "Looking. the whole|naïve half")
	})
}

// scenarios holds prompts for the scripted model, by name.
var scenarios = map[string]string{
	"text": "!say hi", "bash": "!bash echo hi", "subagent": "!fg !say hi",
	"background": "!bg !hold child", "refused": "!401", "capped": "!cap",
}

// scenarioTraffic returns the outline of each scenario, and the shapes in all of them.
func (s site) scenarioTraffic(t *testing.T) (outlines map[string]string, found map[string]bool) {
	h := s.start(t, harness.Config{})
	outlines, found = map[string]string{}, map[string]bool{}
	for name, prompt := range scenarios {
		release := func() {}
		if name == "background" {
			release = s.Gate("child").Open
		}
		notifications := runtest.Traffic(t, h, prompt, release)
		outlines[name] = runtest.Outline(notifications)
		for _, field := range runtest.Shape(notifications) {
			found[field] = true
		}
	}
	return outlines, found
}

func TestLaunchTrafficMatchesBundledRuntime(t *testing.T) {
	want, known := realSite(t).scenarioTraffic(t)
	got, sent := fakeSite(t).scenarioTraffic(t)
	for name := range scenarios {
		t.Run(name, func(t *testing.T) { must.Equal(t, got[name], want[name]) })
	}
	for shape := range sent {
		if !known[shape] {
			t.Errorf("the bundled runtime sends no %s", shape)
		}
	}
}

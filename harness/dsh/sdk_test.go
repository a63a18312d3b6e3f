package dsh_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// collected is what a client has of a run, less what differs each time: ids and times.
type collected struct {
	Answer, FinishReason string
	Events               []string // the types of the root's
	Texts                []string // of all sessions' replies, tool calls and results
	Subagents            []string // the notifications' methods
	Failure              string   // the code with which the turn ended
	Usage                harness.Usage
}

var uuid = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// oneSided are the events that only one client gets: Troupe has deltas, and does not upload the log.
var oneSided = []string{wire.EventAssistantChunk, "session-log-deepseek/delivery-accepted"}

func collect(result *harness.Result, root string) collected {
	c := collected{Answer: result.FinalResponse, FinishReason: result.FinishReason}
	for _, n := range result.Notifications {
		if _, ok := n.Subagent(); ok {
			c.Subagents = append(c.Subagents, n.Method)
		}
		if n.Method == wire.SessionEvent && n.SessionID == root && !slices.Contains(oneSided, n.Event.Type) {
			c.Events = append(c.Events, n.Event.Type)
		}
		if message, ok := n.Event.AssistantMessage(); ok {
			c.Texts, c.Usage = append(c.Texts, uuid.ReplaceAllString(message.Text, "ID")), c.Usage.Plus(message.Usage)
		}
		if call, ok := n.Event.ToolCall(); ok {
			c.Texts = append(c.Texts, call.Name, call.Arguments)
		}
		if output, ok := n.Event.ToolResult(); ok {
			c.Texts = append(c.Texts, uuid.ReplaceAllString(output.Text, "ID"))
		}
		if end, ok := n.Event.TurnEnd(); ok {
			c.Failure = end.Error.Code
		}
	}
	return c
}

// sdkCases run in order. The subagent waits at the gate "kid" until its parent's first turn has ended.
var sdkCases = []struct{ session, prompt, answer string }{
	{"plain", "!say hello there", "hello there"},
	{"plain", "!recall", "!say hello there"},
	{"tool", "!bash echo 42", "42\n"},
	{"refused", "!401", ""},
	{"capped", "!cap", "cut short"},
	{"subagent", "!fg !hold kid", "kid"},
}

func throughPythonSDK(t *testing.T, workspace string) (all []collected) {
	m := dshtest.Start(t)
	launch := dshtest.Plain(t, m.URL, dsh.Options{})
	args := []string{"testdata/collect.py", launch.Command, t.TempDir(), workspace}
	for _, c := range sdkCases {
		args = append(args, c.session, c.prompt)
	}
	python := exec.CommandContext(must.Context(t), dshtest.Python(), args...)
	python.Env, python.Stderr = slices.Concat(launch.Env, launch.AddEnv), os.Stderr
	lines := json.NewDecoder(must.Get(python.StdoutPipe()))
	if err := python.Start(); err != nil {
		t.Fatalf("run .ci/python to install the official SDK: %v", err)
	}
	for _, c := range sdkCases {
		var result harness.Result
		must.OK(t, lines.Decode(&result))
		if c.session == "subagent" { // the SDK's run ends before the answer, so the script goes on listening
			must.Contain(t, result.FinalResponse, "started subagent")
			m.Gate("kid").Open()
			result = harness.Result{}
			must.OK(t, lines.Decode(&result))
		}
		all = append(all, collect(&result, c.session))
	}
	must.OK(t, python.Wait())
	return all
}

func TestTroupeCollectsWhatThePythonSDKDoes(t *testing.T) {
	workspace := t.TempDir()
	official := throughPythonSDK(t, workspace)

	m := dshtest.Start(t)
	h := onModel(t, m, harness.Config{Workspace: workspace})
	for i, c := range sdkCases {
		result, err := h.Session(c.session).Run(must.Context(t), c.prompt, harness.WithObserver(func(u harness.Update) {
			if c.session == "subagent" && u.Root && u.Notification.Event.Type == wire.EventTurnEnd {
				m.Gate("kid").Open()
			}
		}))
		must.True(t, result != nil, "%s: %v", c.prompt, err)
		got, want := collect(result, c.session), official[i]
		must.True(t, reflect.DeepEqual(got, want), "%s:\nTroupe has  %+v\nthe SDK has %+v", c.prompt, got, want)
		must.Equal(t, result.FinalResponse, c.answer)
		must.Equal(t, result.Usage, want.Usage)
		must.Equal(t, err == nil, want.FinishReason == "completed") // the SDK raises nothing
	}
}

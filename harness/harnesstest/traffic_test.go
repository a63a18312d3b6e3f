package harnesstest_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

var record = flag.Bool("record", false, "rewrite testdata/traffic from the real runtime")

func TestMain(m *testing.M) {
	harnesstest.Main()
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		dshtest.ReportSkips()
		os.Exit(code)
	}))
}

// scenarios holds each recording's prompt for the scripted model.
var scenarios = map[string]string{
	"text": "!say hi", "bash": "!bash echo hi", "subagent": "!fg !say hi",
	"background": "!bg !hold child", "refused": "!401", "capped": "!cap",
}

var mimic = harnesstest.Register("mimic", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	hi := func(t *harnesstest.Turn) { t.Say("hi") }
	switch t.Prompt {
	case scenarios["bash"]:
		t.Tool("bash", "{}", func() string { return "hi" })
	case scenarios["subagent"]:
		t.Subagent(hi)
	case scenarios["background"]:
		t.Background(func(t *harnesstest.Turn) { _, _ = t.Ask("gate", nil); hi(t) }, hi)
	case scenarios["refused"]:
		t.Fail("AUTH", 401, "bad key")
		return
	case scenarios["capped"]:
		t.End("max-tokens")
	}
	hi(t)
}})

// traffic runs prompt, and calls release when the root first goes idle.
func traffic(t *testing.T, cfg harness.Config, prompt string, release func()) []harness.Notification {
	t.Helper()
	h := must.Get(harness.New(cfg))
	defer func() { must.OK(t, h.Close()) }()
	return runOn(t, h, prompt, release)
}

func runOn(t *testing.T, h *harness.Harness, prompt string, release func()) []harness.Notification {
	t.Helper()
	result, err := h.Run(must.Context(t), prompt, harness.WithObserver(func(u harness.Update) {
		if u.Root && u.Notification.Status() == "idle" {
			release()
		}
	}))
	if err != nil {
		must.As[*harness.TurnError](t, err)
	}
	return result.Notifications
}

func recordingPath(name string) string {
	return filepath.Join("..", "..", "testdata", "traffic", name+".jsonl")
}

func recording(t *testing.T, name string) (notifications []harness.Notification) {
	t.Helper()
	frames, err := wire.NewFramer(1<<20).Append(nil, must.Get(os.ReadFile(recordingPath(name))))
	must.OK(t, err)
	for _, frame := range frames {
		notifications = append(notifications, frame.Notification)
	}
	return notifications
}

func TestFakeMatchesRecordings(t *testing.T) {
	for name, prompt := range scenarios {
		t.Run(name, func(t *testing.T) {
			idle := make(chan struct{})
			fake := traffic(t, harness.Config{Launch: mimic.Launch(), OnRequest: func(context.Context, string, json.RawMessage) (any, error) {
				<-idle
				return nil, nil
			}}, prompt, sync.OnceFunc(func() { close(idle) }))
			recorded := recording(t, name)
			must.Equal(t, outline(fake), outline(recorded))
			known := shapes(recorded)
			for shape := range shapes(fake) {
				if !known[shape] {
					t.Errorf("the real runtime sends no %s", shape)
				}
			}
		})
	}
}

func TestRecordingsMatchRealRuntime(t *testing.T) {
	model := dshtest.Start(t)
	for name, prompt := range scenarios {
		t.Run(name, func(t *testing.T) {
			cfg := harness.Config{Launch: model.Stock(t.TempDir()), Workspace: t.TempDir()}
			release := func() {}
			if name == "background" {
				release = model.Gate("child").Open
			}
			live := traffic(t, cfg, prompt, release)
			if *record {
				var lines bytes.Buffer
				for _, n := range live {
					lines.Write(must.Get(wire.Message{Method: n.Method, Params: blank(decoded(n))}.Line()))
				}
				must.OK(t, os.WriteFile(recordingPath(name), lines.Bytes(), 0o600))
			}
			must.Equal(t, outline(live), outline(recording(t, name)))
		})
	}
}

// outline lists each session's steps in order, without those that the fake does not send.
func outline(notifications []harness.Notification) string {
	var sessions []string
	steps := map[string][]string{}
	for _, n := range notifications {
		chunk, _ := n.Event.Chunk()
		end, _ := n.Event.TurnEnd()
		prefix, _, _ := strings.Cut(n.Event.Type, "/")
		switch {
		case n.Event.Type != "" && !slices.Contains([]string{"agent", "turn", "step", "user", "assistant", "tool"}, prefix):
			continue
		case chunk.Type == "finish": // a failed call has one too
			continue
		case n.Method == wire.SubagentFinished: // its exact position varies, so record only which turn it follows
			steps["finished"] = append(steps["finished"], fmt.Sprint("after ", strings.Count(fmt.Sprint(steps[n.SessionID]), "running")))
			continue
		case !slices.Contains(sessions, n.SessionID):
			sessions = append(sessions, n.SessionID)
		}
		steps[n.SessionID] = append(steps[n.SessionID], cmp.Or(chunk.Type, end.Kind, n.Event.Type, n.Status(), n.Method))
	}
	var text strings.Builder
	for _, id := range append(sessions, "finished") {
		fmt.Fprintln(&text, slices.Compact(steps[id]))
	}
	return text.String()
}

// shapes returns the path and JSON type of every field, by kind of notification.
func shapes(notifications []harness.Notification) map[string]bool {
	found := map[string]bool{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		found[fmt.Sprintf("%s %T", path, value)] = true
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				walk(path+"."+key, field)
			}
		case []any:
			for _, item := range value {
				walk(path+"[]", item)
			}
		}
	}
	for _, n := range notifications {
		walk(cmp.Or(n.Event.Type, n.Method), decoded(n))
	}
	return found
}

func decoded(n harness.Notification) (params any) {
	must.Get(0, json.Unmarshal(n.Params, &params))
	return params
}

// blank removes the runtime's own prose: its prompts, tool descriptions and notices.
func blank(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = blank(field)
		}
	case []any:
		for i, item := range value {
			value[i] = blank(item)
		}
	case string:
		if strings.Contains(value, " ") && value[0] != '!' && value[0] != '{' {
			return "(blanked)"
		}
	}
	return value
}

package harness_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

var (
	late     = harnesstest.Register("late", harnesstest.Runtime{Turn: obey, LateResponse: true})
	noDeltas = harnesstest.Register("no-deltas", harnesstest.Runtime{Turn: obey, NoDeltas: true})

	handshakeParams json.RawMessage
	showsHandshake  = harnesstest.Register("shows-handshake", harnesstest.Runtime{
		Intercept: func(method string, params json.RawMessage) (any, error) {
			if method == wire.MethodInitialize {
				handshakeParams = params
			}
			return nil, harnesstest.ErrServe
		},
		Turn: func(t *harnesstest.Turn) { t.Say(string(handshakeParams), os.Getenv("KEPT"), os.Getenv("ADDED")) },
	})

	_ = verb("blocks", func(t *harnesstest.Turn, _ string) { t.Say(string(must.Get(json.Marshal(t.Content)))) })
	_ = verb("event", func(t *harnesstest.Turn, event string) {
		harnesstest.Notify(wire.SessionEvent, map[string]any{"sessionId": t.SessionID, "event": json.RawMessage(event)})
		t.Say("done")
	})
	_ = verb("background", func(t *harnesstest.Turn, gate string) {
		t.Background(
			func(t *harnesstest.Turn) {
				wait(t, gate)
				t.Say(t.Subagent(func(t *harnesstest.Turn) { t.Say("deep") }))
			},
			func(t *harnesstest.Turn) { t.Say("heard ", t.Prompt) })
		t.Say("started")
	})
	_ = verb("idle-early", func(t *harnesstest.Turn, _ string) {
		harnesstest.Notify(wire.SessionStatus, map[string]any{"sessionId": t.SessionID, "status": "idle"})
		select {}
	})
)

func TestNewNamesTheBadField(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must.OK(t, os.WriteFile(file, nil, 0o600))
	ok := harness.Launch{Command: "dsh"}
	for want, cfg := range map[string]harness.Config{
		"Launch.Command":    {},
		"Launch.AddEnv[0]":  {Launch: harness.Launch{Command: "dsh", AddEnv: []string{"secret"}}},
		"Launch.Dir":        {Launch: harness.Launch{Command: "dsh", Dir: file}},
		"Workspace":         {Launch: ok, Workspace: file},
		file + "-missing":   {Launch: ok, Workspace: file + "-missing"},
		"MaxTokens":         {Launch: ok, MaxTokens: -1},
		"Runtimes":          {Launch: ok, Runtimes: -1},
		"EOFGrace":          {Launch: ok, EOFGrace: -1},
		"Limits.FrameBytes": {Launch: ok, Limits: harness.Limits{FrameBytes: -1}},
		"MinBackoff":        {Launch: ok, Restart: harness.RestartPolicy{MinBackoff: 2, MaxBackoff: 1}},
	} {
		_, err := harness.New(cfg)
		must.Contain(t, fmt.Sprint(err), want)
	}
}

func TestOneHandshakeOnFirstUse(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("KEPT", " kept")
	must.OK(t, os.Mkdir("sub", 0o700))
	launch := showsHandshake.Launch("ADDED= added")
	launch.Dir = "sub"
	r := newRig(t, harness.Config{Launch: launch, MaxTokens: 7, ReasoningEffort: "low"})
	must.Equal(t, r.Stats().Runtimes[0].State, messages.StateIdle)

	want := fmt.Sprintf(`{"cwd":%q,"provider":"deepseek-official","model":"deepseek-flash","maxTokens":7,"reasoningEffort":"low"} kept added`, filepath.Join(dir, "sub"))
	for _, outcome := range r.RunAll(must.Context(t), slices.Repeat([]string{"hi"}, 20)) {
		must.OK(t, outcome.Err)
		must.Equal(t, outcome.Result.FinalResponse, want)
	}
	must.Equal(t, len(r.seen(messages.LifecycleStart)), 1)
}

func TestBadInputStartsNothing(t *testing.T) {
	r := newRig(t, harness.Config{Limits: harness.Limits{FrameBytes: 4096}})
	for _, err := range []error{
		runtest.Failure(t, r, ""), runtest.Failure(t, r, " \n"), runtest.Failure(t, r, "\xff"), runtest.Failure(t, r, strings.Repeat("x", 4096)),
		runtest.Failure(t, r.Session("会话"), "hi"), runtest.Failure(t, r.Session(strings.Repeat("x", 300)), "hi"),
		runtest.Failure(t, r.Session("s"), "hi", harness.WithRetry(1)), runtest.Failure(t, r, "hi", harness.MustResume()),
		runtest.Failure(t, r, "hi", harness.WithBlocks(harness.RawBlock([]byte("{")))),
	} {
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
	}
	must.Equal(t, r.Stats().Runtimes[0].State, messages.StateIdle)
}

func TestContentBlocks(t *testing.T) {
	runtest.Expect(t, newRig(t, harness.Config{}), "blocks",
		`[{"type":"text","text":"blocks"},{"data":"eA==","mimeType":"image/png","type":"image"},{"type":"x"}]`,
		harness.WithBlocks(harness.Image("image/png", []byte("x")), harness.RawBlock([]byte(`{"type": "x"}`))))
}

func TestStreamAndHistory(t *testing.T) {
	for name, fake := range map[string]harnesstest.Fake{"stock": stock, "response after idle": late, "no deltas": noDeltas} {
		t.Run(name, func(t *testing.T) {
			chat := newRig(t, harness.Config{Launch: fake.Launch()}).Session("")
			runtest.Expect(t, chat, "earlier", "earlier")

			var text strings.Builder
			var seen []harness.Notification
			var result *harness.Result
			for u, err := range chat.Stream(must.Context(t), "words a b c") {
				must.OK(t, err)
				if text.WriteString(u.Text); u.Result == nil {
					seen = append(seen, u.Notification)
				}
				result = u.Result
			}
			must.Equal(t, text.String()+"|"+result.FinalResponse, "a b c|a b c")
			must.True(t, reflect.DeepEqual(seen, result.Notifications),
				"the %d streamed notifications equal the result's %d", len(seen), len(result.Notifications))
			must.Equal(t, len(result.Events), len(seen)-2) // all but running and idle
			must.Contain(t, string(result.Events[0].Data), "words a b c")
			must.Equal(t, result.SessionID, chat.ID())

			result = runtest.Answer(t, chat, "brief", harness.WithoutHistory())
			must.Equal(t, fmt.Sprint(result.FinalResponse, result.Usage.Total(), len(result.Events), len(result.Notifications)), "brief15 0 0")
		})
	}
}

func TestBreakingOutOfStreamCancels(t *testing.T) {
	r := newRig(t, harness.Config{})
	for range r.Stream(must.Context(t), "gate g") {
		break
	}
	must.Equal(t, r.Stats().Unanswered, 0)
}

func TestBackgroundSubagentIsInTheAnswer(t *testing.T) {
	r := newRig(t, harness.Config{})
	chat := r.Session("")
	result := runtest.Answer(t, chat, "background a", atRootIdle(func() { r.open("a") }))
	must.Equal(t, result.FinalResponse, "heard deep")
	must.Equal(t, result.Usage.Total(), 6*15)
	sessions := map[string]bool{}
	for _, n := range result.Notifications {
		sessions[n.SessionID] = true
	}
	must.Equal(t, len(sessions), 3)

	// A run does not wait for a subagent that an earlier run started, but does get its notifications.
	runtest.Expect(t, chat, "background b", "started", harness.UntilFirstIdle())
	must.Receive(t, r.gate("b").reached)
	runtest.Expect(t, chat, "meanwhile", "meanwhile")
	runtest.Answer(t, chat, "gate c", harness.WithObserver(func(u harness.Update) {
		if u.Root && u.Notification.Event.Type == "user/message" && strings.Contains(string(u.Notification.Params), "gate c") {
			r.open("b")
		} else if u.Root && u.Notification.Method == wire.SubagentFinished {
			r.open("c")
		}
	}))
}

func TestUnknownAndMalformedEvents(t *testing.T) {
	chat := newRig(t, harness.Config{}).Session("")
	const unknown = `{"type":"new/thing","extra":[1],"data":"x"}`
	result := runtest.Answer(t, chat, "event "+unknown)
	must.True(t, slices.ContainsFunc(result.Events, func(e harness.Event) bool { return string(e.Raw) == unknown }),
		"the result has the unknown event %s, unchanged", unknown)

	for _, event := range []string{`7`, `{}`, `{"type":"assistant/message","data":{"message":{"content":"x"}}}`} {
		must.As[*harness.ProtocolError](t, runtest.Failure(t, chat, "event "+event))
		runtest.Expect(t, chat, "next", "next")
	}
	must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, chat, "idle-early")).Kind, "aborted")
}

func TestSessionRunsTakeTurnsInOrder(t *testing.T) {
	r := newRig(t, harness.Config{})
	first := r.hold(must.Context(t), r.Session("s"), "g")
	var rest []<-chan harness.Outcome
	for i := range 4 {
		rest = append(rest, r.enqueue(must.Context(t), r.Session("s"), fmt.Sprint(i)))
	}
	runtest.Expect(t, r.Session("other"), "not held up", "not held up")
	r.open("g")
	runtest.ExpectOutcome(t, first, "g")
	for i, outcome := range rest {
		runtest.ExpectOutcome(t, outcome, fmt.Sprint(i))
	}
	runtest.Expect(t, r.Session("s"), "recall", "gate g|0|1|2|3")
}

func TestEveryCallObeysItsContext(t *testing.T) {
	r := newRig(t, harness.Config{})
	chat := r.Session("s")
	r.hold(t.Context(), chat, "g")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	must.Is(t, chat.Close(ctx), context.DeadlineExceeded)
	must.Is(t, r.Start(ctx), context.DeadlineExceeded)
	must.Is(t, must.Receive(t, runtest.Begin(ctx, r, "hi")).Err, context.DeadlineExceeded, harness.ErrNotSent)
	_, err := r.Subscribe(nil).Next(ctx)
	must.Is(t, err, context.DeadlineExceeded)
}

var _ = verb("env", func(t *harnesstest.Turn, name string) { t.Say(os.Getenv(name)) })

func TestRuntimeIsToldItsWorkspace(t *testing.T) {
	t.Setenv("DSH_CWD", "inherited")
	workspace := t.TempDir()
	runtest.Expect(t, newRig(t, harness.Config{Workspace: workspace}), "env DSH_CWD", workspace)
	runtest.Expect(t, newRig(t, harness.Config{Launch: stock.Launch("DSH_CWD=chosen")}), "env DSH_CWD", "chosen")
}

func TestHandlersGetTheRunsContext(t *testing.T) {
	type key struct{}
	r := newRig(t, harness.Config{OnRequest: func(ctx context.Context, _ string, _ json.RawMessage) (any, error) {
		_, hasDeadline := ctx.Deadline()
		return fmt.Sprint(ctx.Value(key{}), " ", hasDeadline), nil
	}})
	ctx := context.WithValue(must.Context(t), key{}, "mine")
	must.Equal(t, must.Get(r.Session("s").Run(ctx, `ask anything {"sessionId":"s"}`)).FinalResponse, `"mine true"`)
}

var _ = verb("child-waits", func(t *harnesstest.Turn, gate string) {
	t.Say(t.Subagent(func(t *harnesstest.Turn) { wait(t, gate); t.Say("child's answer") }))
})

func TestWorkingSubagentsIDIsNoConversation(t *testing.T) {
	r := newRig(t, harness.Config{})
	started := r.Subscribe(func(n harness.Notification) bool { return n.Method == wire.SubagentStarted })
	parent := runtest.Begin(must.Context(t), r, "child-waits g")
	child, _ := must.Get(started.Next(must.Context(t))).Subagent()
	must.Is(t, runtest.Failure(t, r.Session(child.ChildSessionID), "hi"), harness.ErrSessionLost, harness.ErrNotSent)
	r.open("g")
	runtest.ExpectOutcome(t, parent, "child's answer")
}

func TestStockRuntimeRefusesWhatItCannotServe(t *testing.T) {
	r := newRig(t, harness.Config{})
	for _, opt := range []harness.RunOption{harness.WithAgent(harness.Agent{}), harness.WithSchema([]byte(`{}`))} {
		must.Is(t, runtest.Failure(t, r, "hello", opt), errors.ErrUnsupported, harness.ErrNotSent)
	}
	held := r.hold(must.Context(t), r.Session("chat"), "g")
	must.Is(t, r.Session("chat").Steer(must.Context(t), "hello"), errors.ErrUnsupported)
	r.open("g")
	runtest.ExpectOutcome(t, held, "g")
}

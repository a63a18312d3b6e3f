package harness_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// realRig is newRig on the pinned stock runtime.
func realRig(t *testing.T, cfg harness.Config) (*testHarness, *dshtest.Model) {
	t.Helper()
	model := dshtest.Start(t)
	cfg.Launch, cfg.Workspace = model.Stock(t), t.TempDir()
	return newRig(t, cfg), model
}

// atRootIdle calls then when the root session first goes idle.
func atRootIdle(then func()) harness.RunOption {
	return harness.WithObserver(func(u harness.Update) {
		if u.Root && u.Notification.Status() == "idle" && then != nil {
			then()
			then = nil
		}
	})
}

func TestRealRuns(t *testing.T) {
	r, model := realRig(t, harness.Config{})

	t.Run("text", func(t *testing.T) {
		const text = "héllo 世界 \u2028 \"q\" <b>"
		var streamed strings.Builder
		result := runtest.Answer(t, r, "!say "+text, harness.WithObserver(func(u harness.Update) { streamed.WriteString(u.Text) }))
		must.Equal(t, result.FinalResponse, text)
		must.Equal(t, streamed.String(), text)
		must.Equal(t, result.FinishReason, "completed")
		must.Equal(t, result.Usage, harness.Usage{InputTokens: 10, OutputTokens: 5})
		must.Equal(t, len(result.Events[0].Receipts()), 1)
		must.Equal(t, result.Notifications[len(result.Notifications)-1].Status(), "idle")
	})
	t.Run("bash", func(t *testing.T) {
		result := runtest.Answer(t, r, "!bash echo $((6*7))")
		must.Equal(t, result.FinalResponse, "42\n")
		var seen []string
		for _, event := range result.Events {
			if call, ok := event.ToolCall(); ok {
				seen = append(seen, call.Name, call.ID)
			} else if done, ok := event.ToolResult(); ok {
				seen = append(seen, done.CallID, done.Text)
			}
		}
		must.Equal(t, strings.Join(seen, " "), "bash call-bash call-bash 42\n")
	})
	t.Run("nested subagents", func(t *testing.T) {
		result := runtest.Answer(t, r, "!fg !fg !say deep")
		must.Contain(t, result.FinalResponse, "deep")
		must.Equal(t, result.Usage.Total(), 5*15)
	})
	t.Run("background subagents", func(t *testing.T) {
		result := runtest.Answer(t, r, "!bg !bg !hold late", atRootIdle(model.Gate("late").Open))
		must.Contain(t, result.FinalResponse, "heard: ", "late")
	})
	t.Run("first idle", func(t *testing.T) {
		defer model.Gate("later").Open()
		chat := r.Session("")
		must.Contain(t, runtest.Answer(t, chat, "!bg !hold later", harness.UntilFirstIdle()).FinalResponse, "started subagent")
		runtest.Expect(t, chat, "!say meanwhile", "meanwhile")
	})
	t.Run("several turns", func(t *testing.T) {
		chat := r.Session("ticket 42/../" + strings.Repeat("x", 215)) // its file name is at the limit
		runtest.Expect(t, chat, "!say one", "one")
		runtest.Expect(t, chat, "!say two", "two")
		runtest.Expect(t, chat, "!recall", "!say one|!say two")
	})
	t.Run("one session, many callers", func(t *testing.T) {
		chat := r.Session("")
		var outcomes []<-chan harness.Outcome
		for i := range 5 {
			outcomes = append(outcomes, runtest.Begin(must.Context(t), chat, fmt.Sprint("!say ", i)))
		}
		for i, outcome := range outcomes {
			runtest.ExpectOutcome(t, outcome, fmt.Sprint(i))
		}
	})
	t.Run("abandoned", func(t *testing.T) {
		chat, gate := r.Session(""), model.Gate("A")
		ctx, cancel := context.WithCancel(t.Context())
		a := runtest.Begin(ctx, chat, "!hold A")
		must.Receive(t, gate.Reached)
		cancel()
		must.Is(t, must.Receive(t, a).Err, context.Canceled)
		b := r.enqueue(must.Context(t), chat, "!say B")
		gate.Open()
		runtest.ExpectOutcome(t, b, "B")
	})
	t.Run("401", func(t *testing.T) {
		turn := must.As[*harness.TurnError](t, runtest.Failure(t, r, "!401"))
		must.Equal(t, *turn, harness.TurnError{Kind: "error", Code: "AUTH", Status: 401, Message: "bad key"})
	})
	t.Run("token cap", func(t *testing.T) {
		result, err := r.Run(must.Context(t), "!cap")
		must.Equal(t, must.As[*harness.TurnError](t, err).Kind, "max-tokens")
		must.Equal(t, result.FinalResponse, "cut short")
	})
	t.Run("unsupported options", func(t *testing.T) {
		must.Is(t, runtest.Failure(t, r, "!say x", harness.WithTokenBudget(1)), errors.ErrUnsupported, harness.ErrNotSent)
		must.Is(t, runtest.Failure(t, r, "!say x", harness.WithWorkingDir(t.TempDir())), errors.ErrUnsupported, harness.ErrNotSent)
		must.As[*harness.TurnError](t, runtest.Failure(t, r, "!say x", harness.WithBlocks(harness.Image("image/png", []byte("x")))))
	})
	must.Equal(t, len(r.seen(messages.LifecycleStart)), 1)
	must.OK(t, r.Close())
	must.Equal(t, r.next(messages.LifecycleExit).Rung, "shutdown")
}

func TestRealRefusedHandshake(t *testing.T) {
	r, _ := realRig(t, harness.Config{Provider: "nobody"})
	must.Contain(t, must.As[*harness.RPCError](t, r.Start(must.Context(t))).Message, `"nobody"`)
	must.Equal(t, len(r.seen(messages.LifecycleFailure)), 3)
}

func TestRealCannotAsk(t *testing.T) {
	r, _ := realRig(t, harness.Config{OnApproval: func(context.Context, harness.Approval) (bool, error) { return true, nil }})
	must.Is(t, runtest.Failure(t, r, "!say x"), errors.ErrUnsupported, harness.ErrNotSent)
}

func TestRealRefusesAnEffortThatItWouldIgnore(t *testing.T) {
	r, _ := realRig(t, harness.Config{ReasoningEffort: "low"})
	err := runtest.Failure(t, r, "!say x")
	must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
	must.Contain(t, err.Error(), "ReasoningEffort")
}

func TestRealToolsDoNotGetTheStoresURL(t *testing.T) {
	t.Setenv("TROUPE_STORE", "postgres://user:password@host/db")
	t.Setenv("KEPT", "kept")
	r, _ := realRig(t, harness.Config{})
	runtest.Expect(t, r, "!bash echo $KEPT$TROUPE_STORE", "kept\n")
}

// The stock server may pass the handshake before a broken composition ends its process.
func TestRealBrokenComposition(t *testing.T) {
	launch := dshtest.Start(t).Stock(t)
	broken := filepath.Join(t.TempDir(), "broken.yml")
	must.OK(t, os.WriteFile(broken, []byte("- { id: x, name: no-such-plugin }\n"), 0o600))
	launch.AddEnv = append(launch.AddEnv, "DSH_CORDIS_CONFIG="+broken)
	r := newRig(t, harness.Config{Launch: launch})
	must.Contain(t, must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "!say x")).Stderr, "no-such-plugin")
}

func TestRealSessionIsLostWithItsProcess(t *testing.T) {
	cfg := harness.Config{Launch: dshtest.Start(t).Stock(t), Workspace: t.TempDir()}
	first := newRig(t, cfg)
	runtest.Expect(t, first.Session("chat"), "!say one", "one")
	must.OK(t, first.Close())

	second := newRig(t, cfg)
	must.Is(t, runtest.Failure(t, second.Session("chat"), "!recall"), harness.ErrSessionLost)

	runtest.Expect(t, second.Session("other"), "!say one", "one")
	must.OK(t, must.Get(os.FindProcess(second.Stats().Runtimes[0].PID)).Kill())
	second.next(messages.LifecycleFailure)
	must.Is(t, runtest.Failure(t, second.Session("other"), "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
}

func TestRealClient(t *testing.T) {
	client := newClient(t, harness.Config{Launch: dshtest.Start(t).Stock(t), Workspace: t.TempDir()})
	must.Equal(t, must.Get(client.Initialize(must.Context(t))).Name, "deepseek-harness-sdk-runtime")
	_, err := client.Request(must.Context(t), "troupe/ping", nil)
	must.Equal(t, must.As[*harness.RPCError](t, err).Code, wire.CodeInternal)

	tree := client.SubscribeSessionTree("s")
	must.Get(client.Prompt(must.Context(t), "s", harness.Text("!fg !say child")))
	sessions := map[string]bool{}
	for n, err := range tree.All(must.Context(t)) {
		must.OK(t, err)
		if sessions[n.SessionID] = true; n.SessionID == "s" && n.Status() == "idle" {
			break
		}
	}
	must.Equal(t, len(sessions), 2)
}

func newClient(t *testing.T, cfg harness.Config) *harness.Client {
	t.Helper()
	if cfg.Launch.Command == "" {
		cfg.Launch = stock.Launch()
	}
	client := must.Get(harness.NewClient(cfg))
	t.Cleanup(func() { must.OK(t, client.Close()) })
	return client
}

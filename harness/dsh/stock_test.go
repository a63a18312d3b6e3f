package dsh_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// These tests run the official executable without Troupe's plugin.

func newStock(t *testing.T, cfg harness.Config) *harness.Harness {
	t.Helper()
	if cfg.Workspace == "" {
		cfg.Workspace = t.TempDir()
	}
	h := must.Get(harness.New(cfg))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestStockRuns(t *testing.T) {
	model, workspace := dshtest.Start(t), t.TempDir()
	h := newStock(t, harness.Config{Launch: dshtest.Plain(t, model.URL, dsh.Options{}), Workspace: workspace, ReasoningEffort: "low"})

	t.Run("text", func(t *testing.T) {
		var pieces []string
		result := runtest.Answer(t, h, "!say one two", harness.WithObserver(func(u harness.Update) {
			if u.Text != "" {
				pieces = append(pieces, u.Text)
			}
		}))
		must.Equal(t, result.FinalResponse, "one two")
		must.Equal(t, len(pieces), 1)
		must.Equal(t, result.Usage, harness.Usage{InputTokens: 10, OutputTokens: 5})
	})
	t.Run("effort", func(t *testing.T) { runtest.Expect(t, h, "!effort", "low") })
	t.Run("command", func(t *testing.T) { runtest.Expect(t, h, "!bash echo $((6*7))", "42\n") })
	t.Run("image", func(t *testing.T) {
		var picture bytes.Buffer
		must.OK(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
		model.Handle("!look", func(call *harnesstest.ModelCall) {
			call.Say(fmt.Sprint(bytes.Contains(call.Body, []byte(`"type":"image"`))))
		})
		runtest.Expect(t, h, "!look", "true", harness.WithBlocks(harness.Image("image/png", picture.Bytes())))
	})
	t.Run("a run lasts until its goal has ended", func(t *testing.T) {
		result := runtest.Answer(t, h, `!tool create_goal {"objective":"count","max_goal_rounds":3}`)
		must.Equal(t, result.Usage.OutputTokens, (2+3)*5)
	})
	t.Run("a run lasts until its background command has ended", func(t *testing.T) {
		const prompt = `!tool bash {"command":"until [ -e go ]; do sleep 0.01; done","description":"wait","run_in_background":true}`
		result := runtest.Answer(t, h, prompt, harness.WithObserver(func(u harness.Update) {
			if u.Notification.Status() == "idle" {
				must.OK(t, os.WriteFile(filepath.Join(workspace, "go"), nil, 0o600))
			}
		}))
		must.Contain(t, result.FinalResponse, "heard: ")
		must.Equal(t, result.Usage.OutputTokens, 3*5)
	})

	t.Run("what it would ignore is refused", func(t *testing.T) {
		for _, option := range []harness.RunOption{
			harness.WithWorkingDir(t.TempDir()), harness.WithTokenBudget(1000),
			harness.WithAgent(harness.Agent{}), harness.WithSchema(json.RawMessage(`{"type":"object"}`)),
		} {
			must.Is(t, runtest.Failure(t, h, "!say refused", option), errors.ErrUnsupported, harness.ErrNotSent)
			must.Is(t, runtest.Failure(t, h.Session("refused"), "!say refused", option), errors.ErrUnsupported, harness.ErrNotSent)
		}
		must.Equal(t, model.Calls("!say refused"), 0)

		chat, gate := h.Session("chat"), model.Gate("steer")
		held := runtest.Begin(must.Context(t), chat, "!hold steer")
		must.Receive(t, gate.Reached)
		must.Is(t, chat.Steer(must.Context(t), "stop"), errors.ErrUnsupported)
		gate.Open()
		runtest.ExpectOutcome(t, held, "steer")

		_, err := chat.History(must.Context(t))
		must.Is(t, err, errors.ErrUnsupported)
		_, err = chat.Fork(must.Context(t), "fork")
		must.Is(t, err, errors.ErrUnsupported)
		must.Is(t, chat.Delete(must.Context(t)), errors.ErrUnsupported)
	})
}

func TestStockCancelledGoalEndsWithItsProcess(t *testing.T) {
	h := newStock(t, harness.Config{Launch: dshtest.Plain(t, dshtest.Start(t).URL, dsh.Options{}), AbandonGrace: time.Millisecond})
	events := h.Lifecycle()
	ctx, cancel := context.WithCancel(must.Context(t))
	defer cancel()
	_, err := h.Run(ctx, `!tool create_goal {"objective":"count","max_goal_rounds":1000000}`, harness.WithObserver(func(u harness.Update) {
		if u.Notification.Status() == "idle" {
			cancel()
		}
	}))
	must.Is(t, err, context.Canceled)
	for must.Get(events.Next(must.Context(t))).Kind != messages.LifecycleExit {
		continue
	}
}

func TestStockTakesNoSettingOfTheHosts(t *testing.T) {
	launch := dshtest.Plain(t, dshtest.Start(t).URL, dsh.Options{})
	for _, cfg := range []harness.Config{
		{Sandbox: harness.Sandbox{ReadOnly: true}}, {NoSandbox: true},
		{Endpoint: harness.Endpoint{APIKey: "key"}}, {Store: store.NewFolder(t.TempDir())},
	} {
		cfg.Launch = launch
		_, err := harness.New(cfg)
		must.Is(t, err, errors.ErrUnsupported)
		_, err = harness.NewClient(cfg)
		must.Is(t, err, errors.ErrUnsupported)
		_, err = cfg.Actors()
		must.Is(t, err, errors.ErrUnsupported)
	}
}

func TestStockRefusesHandlers(t *testing.T) {
	model := dshtest.Start(t)
	for name, cfg := range map[string]harness.Config{
		"OnApproval": {OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, nil }},
		"OnQuestion": {OnQuestion: func(context.Context, string, []harness.Question) ([]harness.Answer, error) { return nil, nil }},
	} {
		t.Run(name, func(t *testing.T) {
			cfg.Launch, cfg.Workspace = dshtest.Plain(t, model.URL, dsh.Options{Profile: "sdk-minimal"}), t.TempDir()
			refused := func(err error) {
				t.Helper()
				must.Is(t, err, errors.ErrUnsupported)
				must.Contain(t, err.Error(), name)
			}
			refused(runtest.Failure(t, newStock(t, cfg), "!say refused"))
			refused(runOnStockActor(t, cfg, "!say refused"))

			client := must.Get(harness.NewClient(cfg))
			defer func() { must.OK(t, client.Close()) }()
			_, err := client.Initialize(must.Context(t))
			refused(err)
			_, err = client.Request(must.Context(t), wire.MethodInitialize, wire.InitializeParams{Cwd: cfg.Workspace, Provider: "deepseek-official", Model: "deepseek-flash"})
			refused(err)
			must.Equal(t, model.Calls("!say refused"), 0)
		})
	}
}

// runOnStockActor returns the error of a run on actors.RuntimeProps.
func runOnStockActor(t *testing.T, cfg harness.Config, prompt string) error {
	system := actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }),
		actor.WithDeadLetterThrottleInterval(time.Millisecond))
	runtime := system.Root.Spawn(must.Get(actors.RuntimeProps(must.Get(cfg.Actors()))))
	defer func() { must.OK(t, system.Root.StopFuture(runtime).Wait()) }()
	reply := make(chan *messages.RunDone, 1)
	system.Root.Send(runtime, &messages.Run{Prompt: messages.Prompt{Content: []wire.Block{wire.Text(prompt)}}, Reply: reply})
	return must.Receive(t, reply).Err
}

func TestStockConversations(t *testing.T) {
	home := t.TempDir()
	cfg := harness.Config{Launch: dshtest.Plain(t, dshtest.Start(t).URL, dsh.Options{Home: home}), Workspace: t.TempDir()}
	first, second := newStock(t, cfg), newStock(t, cfg)
	runtest.Expect(t, first.Session("chat"), "!say one", "one")
	runtest.Expect(t, first.Session("damaged"), "!say one", "one")
	must.Is(t, runtest.Failure(t, second.Session("chat"), "!say mine"), harness.ErrSessionLocked, harness.ErrNotSent)

	// It cannot close a session, so only the end of its process frees one.
	must.OK(t, first.Session("chat").Close(must.Context(t)))
	must.Is(t, runtest.Failure(t, second.Session("chat"), "!say mine"), harness.ErrSessionLocked, harness.ErrNotSent)
	runtest.Expect(t, first.Session("chat"), "!say two", "two")
	must.OK(t, first.Close())
	runtest.Expect(t, second.Session("chat"), "!recall", "!say one|!say two")

	logs := must.Get(filepath.Glob(filepath.Join(home, "sessions", "*", "damaged", "*.zstd")))
	must.OK(t, os.WriteFile(logs[0], []byte("not a log"), 0o600))
	must.Is(t, runtest.Failure(t, second.Session("damaged"), "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
	must.Is(t, runtest.Failure(t, second.Session("unknown"), "!recall", harness.MustResume()), harness.ErrSessionLost, harness.ErrNotSent)
}

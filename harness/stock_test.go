package harness_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// movable announces a working directory for each session, and says which it has.
var movable = func() harnesstest.Fake {
	var dirs sync.Map
	return harnesstest.Register("movable", harnesstest.Runtime{
		Intercept: func(method string, raw json.RawMessage) (any, error) {
			switch method {
			case wire.MethodInitialize:
				return json.RawMessage(`{"serverInfo":{"name":"movable","version":"1"},"sessionCapabilities":{"workingDir":true}}`), nil
			case wire.MethodSetDir:
				var params wire.SessionParams
				err := json.Unmarshal(raw, &params)
				dirs.Store(params.SessionID, params.Path)
				return map[string]string{"cwd": params.Path}, err
			}
			return nil, harnesstest.ErrServe
		},
		Turn: func(t *harnesstest.Turn) {
			dir, _ := dirs.Load(t.SessionID)
			t.Say(fmt.Sprint(dir))
		},
	})
}()

var _ = verb("withdraw", func(t *harnesstest.Turn, _ string) {
	ctx, withdraw := context.WithCancel(context.Background())
	go func() {
		wait(t, "asked")
		withdraw()
	}()
	_, _ = t.AskContext(ctx, wire.MethodQuestion, json.RawMessage(`{"questions":[{"id":"slow"}]}`))
	t.Say("withdrawn")
})

func TestStockRuntimeResumes(t *testing.T) {
	home := t.TempDir()
	cfg := harness.Config{Launch: stock.Stock(home), RecycleAfter: 2}
	cfg.Launch.StateDir = t.TempDir()
	r := newRig(t, cfg)
	chat := r.Session("chat")
	runtest.Expect(t, chat, "one", "one")
	must.As[*harness.TransportClosedError](t, runtest.Failure(t, chat, "crash"))
	runtest.Expect(t, chat, "recall", "one|crash")

	// It cannot close a session, so the session stays locked until the process exits.
	must.OK(t, chat.Close(must.Context(t)))
	other := newRig(t, cfg)
	must.Is(t, runtest.Failure(t, other.Session("chat"), "mine"), harness.ErrSessionLocked)
	runtest.Expect(t, chat, "two", "two")

	runtest.Answer(t, r, "reaches RecycleAfter")
	r.until(func(s harness.Stats) bool { return len(s.Runtimes) == 1 })
	runtest.Expect(t, chat, "recall", "one|crash|recall|two")

	must.As[*harness.TransportClosedError](t, runtest.Failure(t, chat, "crash"))
	must.OK(t, os.RemoveAll(home))
	must.Is(t, runtest.Failure(t, r.Session("chat"), "recall"), harness.ErrSessionLost)
	must.Is(t, runtest.Failure(t, r.Session("new"), "recall", harness.MustResume()), harness.ErrSessionLost)
	runtest.Expect(t, r.Session("new"), "afresh", "afresh")
}

// hesitant takes a prompt only once the file $GO exists.
var hesitant = harnesstest.Register("hesitant", harnesstest.Runtime{
	Turn: obey,
	Intercept: func(method string, _ json.RawMessage) (any, error) {
		if method == wire.MethodPrompt {
			harnesstest.Notify("hesitating", struct{}{})
			awaitFile(os.Getenv("GO"))
		}
		return nil, harnesstest.ErrServe
	},
})

func TestTwoProgramsCreateOneStockSession(t *testing.T) {
	home, goOn := t.TempDir(), filepath.Join(t.TempDir(), "go")
	late := newRig(t, harness.Config{Launch: hesitant.Stock(home, "GO="+goOn)})
	notifications := late.Subscribe(nil)
	lost := runtest.Begin(must.Context(t), late.Session("chat"), "too late")
	must.Get(notifications.Next(must.Context(t)))

	first := newRig(t, harness.Config{Launch: stock.Stock(home)})
	runtest.Expect(t, first.Session("chat"), "one", "one")
	must.OK(t, os.WriteFile(goOn, nil, 0o600))
	must.Is(t, must.Receive(t, lost).Err, harness.ErrSessionLocked, harness.ErrNotSent)
	must.OK(t, first.Close())
	runtest.Expect(t, late.Session("chat"), "recall", "one")
}

func TestWorkingDirPerSession(t *testing.T) {
	r, dir := newRig(t, harness.Config{Launch: movable.Launch()}), t.TempDir()
	chat := r.Session("")
	runtest.Expect(t, chat, "pwd", dir, harness.WithWorkingDir(dir))
	runtest.Expect(t, chat, "pwd", dir)
	runtest.Expect(t, r, "pwd", "<nil>")
	must.Is(t, runtest.Failure(t, r, "pwd", harness.WithWorkingDir(dir+"-missing")), harness.ErrInvalid, os.ErrNotExist)
}

func TestApprovalsAndQuestions(t *testing.T) {
	waiting, released := make(chan struct{}), make(chan struct{}, 2)
	waitForCancel := func(ctx context.Context) {
		waiting <- struct{}{}
		<-ctx.Done()
		released <- struct{}{}
	}
	r := newRig(t, harness.Config{
		OnApproval: func(ctx context.Context, a harness.Approval) (bool, error) {
			switch a.ToolName {
			case "error":
				return true, errors.New("no")
			case "panic":
				panic("boom")
			case "slow":
				waitForCancel(ctx)
			}
			return a.ToolName != "rm", nil
		},
		OnQuestion: func(ctx context.Context, _ string, questions []harness.Question) ([]harness.Answer, error) {
			if questions[0].ID == "slow" {
				waitForCancel(ctx)
				return nil, ctx.Err()
			}
			return []harness.Answer{{ID: questions[0].ID, Custom: questions[0].Options[0].Label}}, nil
		},
	})
	for tool, want := range map[string]string{"ls": "allowed-once", "rm": "rejected", "error": "rejected", "panic": "rejected"} {
		runtest.Expect(t, r, `ask approval/request {"toolName":"`+tool+`"}`, `{"outcome":"`+want+`"}`)
	}
	runtest.Expect(t, r, `ask user-question/ask {"questions":[{"id":"a","options":[{"label":"x"}]}]}`, `{"answers":[{"id":"a","selected":[],"custom":"x"}]}`)
	runtest.Expect(t, r, `ask user-question/ask {"questions":[]}`, `{"cancelled":true}`)

	withdrawn := runtest.Begin(must.Context(t), r, "withdraw")
	must.Receive(t, waiting)
	runtest.Expect(t, r, "not held up", "not held up")
	r.open("asked")
	runtest.ExpectOutcome(t, withdrawn, "withdrawn")
	must.Receive(t, released)

	ctx, cancel := context.WithCancel(t.Context())
	runtest.Begin(ctx, r.Session("s"), `ask approval/request {"sessionId":"s","toolName":"slow"}`)
	must.Receive(t, waiting)
	cancel()
	must.Receive(t, released)
}

func TestProfileLaunch(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	must.OK(t, os.WriteFile("--help", nil, 0o600))
	launch := must.Get(harness.ProfileLaunch("home", "--help"))
	must.Equal(t, fmt.Sprint(launch.Command, launch.Args, launch.AddEnv),
		fmt.Sprintf("dsh[--profile sdk --patch %s] [DSH_HOME=%s]", filepath.Join(dir, "--help"), filepath.Join(dir, "home")))
	_, err := harness.ProfileLaunch("home", "missing.yml")
	must.Is(t, err, os.ErrNotExist)
}

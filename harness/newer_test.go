package harness_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// newer imitates a 0.2 stock runtime: it resumes, but cannot cancel or close, and sends no deltas.
// A session's log is a file of its prompts, in $LOGS.
var newer = func() harnesstest.Fake {
	var open, dirs sync.Map
	log := func(id string) string { return filepath.Join(os.Getenv("LOGS"), id) }
	return harnesstest.Register("newer", harnesstest.Runtime{
		NoDeltas: true,
		Intercept: func(method string, raw json.RawMessage) (any, error) {
			var params struct{ SessionID, Path string }
			_ = json.Unmarshal(raw, &params)
			switch method {
			case wire.MethodSetDir:
				dirs.Store(params.SessionID, params.Path)
				return map[string]string{"cwd": params.Path}, nil
			case wire.MethodResume:
				history, err := os.ReadFile(log(params.SessionID))
				if err != nil {
					return nil, fmt.Errorf("session %q not found", params.SessionID)
				}
				if _, was := open.LoadOrStore(params.SessionID, string(history)); was {
					return nil, errors.New("already open")
				}
				return struct{}{}, nil
			}
			return nil, harnesstest.ErrServe
		},
		Turn: func(t *harnesstest.Turn) {
			if history, _ := open.LoadOrStore(t.SessionID, ""); history != "" {
				t.History = append([]string{history.(string)}, t.History...)
			}
			must.Get(0, os.WriteFile(log(t.SessionID), []byte(strings.Join(append(slices.Clip(t.History), t.Prompt), "|")), 0o600))
			if dir, _ := dirs.Load(t.SessionID); t.Prompt == "pwd" {
				t.Say(fmt.Sprint(dir))
			} else {
				obey(t)
			}
		},
	})
}()

var _ = verb("withdraw", func(t *harnesstest.Turn, _ string) {
	go func() {
		wait(t, "asked")
		harnesstest.Notify(wire.QuestionCanceled, map[string]string{"requestId": "q"})
	}()
	verbs["ask"](t, `user-question/ask {"requestId":"q","questions":[{"id":"slow"}]}`)
})

func TestNewerRuntimeResumes(t *testing.T) {
	logs := t.TempDir()
	cfg := harness.Config{Launch: newer.Launch("LOGS=" + logs), RecycleAfter: 2}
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
	must.OK(t, os.Remove(filepath.Join(logs, "chat")))
	must.Is(t, runtest.Failure(t, r.Session("chat"), "recall"), harness.ErrSessionLost)
	must.Is(t, runtest.Failure(t, r.Session("new"), "recall", harness.MustResume()), harness.ErrSessionLost)
	runtest.Expect(t, r.Session("new"), "afresh", "afresh")
}

func TestWorkingDirPerSession(t *testing.T) {
	r, dir := newRig(t, harness.Config{Launch: newer.Launch("LOGS=" + t.TempDir())}), t.TempDir()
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
		Launch: newer.Launch("LOGS=" + t.TempDir()),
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
	runtest.ExpectOutcome(t, withdrawn, `{"cancelled":true}`)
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

package submitted_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

var paysOnce = script(calls{use("pay", "a")})

func TestRunOutlivesItsCallersContext(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ctx, cancel := context.WithCancel(w.ctx)
		began := time.Now()
		run := must.Get(w.replica().chat.Submit(ctx, "run", paysOnce))
		must.Equal(t, time.Since(began), 0)
		cancel()
		_, err := run.Wait(ctx)
		must.Is(t, err, context.Canceled)
		must.Equal(t, w.succeeds(run).FinalResponse, "reply 2. ")
	})
}

func TestSameIDGivesTheSameRun(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.replica(), w.replica()
		again := func() {
			w.submit(b, paysOnce)
			_, err := b.chat.Submit(w.ctx, "run", "another prompt")
			must.Is(t, err, harness.ErrInvalid)
			_, err = b.chat.Submit(w.ctx, "run", paysOnce, harness.WithTenant("another"))
			must.Is(t, err, harness.ErrInvalid)
		}
		w.submit(a, paysOnce)
		again()
		w.untilStarted("a")
		again()
		first := w.succeeds(a.run)
		time.Sleep(time.Minute)
		again()
		time.Sleep(time.Minute)
		must.Equal(t, w.succeeds(b.run).Usage, first.Usage)
		must.Equal(t, len(w.effects("a")), 1)
		must.Equal(t, w.modelCalls(), 2)
		checkStore(w)
	})
}

func TestRunsTakeTurnsInOrder(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		replicas := []*replica{w.replica(), w.replica(), w.replica()}
		var prompts []string
		var last *harness.RunHandle
		for i := range 9 {
			prompts = append(prompts, script(calls{use("pay", fmt.Sprint(i))}))
			last = must.Get(replicas[i%3].chat.Submit(w.ctx, fmt.Sprint(i), prompts[i]))
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
		}
		must.Equal(t, w.succeeds(last).Usage.OutputTokens, 2*outputTokens)
		must.True(t, slices.Equal(w.texts(replicas[0], "user"), prompts), "the prompts are in order")
		must.Equal(t, strings.Join(w.texts(replicas[0], "assistant"), ""), strings.Repeat("reply 1. reply 2. ", 9))
	})
}

func TestOptionsBindTheReplicaThatTakesOver(t *testing.T) {
	long := script(slices.Repeat([]calls{{use("book", "a")}}, 4)...)
	for name, test := range map[string]struct {
		option   harness.RunOption
		maxSteps int
		check    func(*testing.T, *harness.Result, error)
	}{
		"budget": {option: harness.WithTokenBudget(50), check: func(t *testing.T, _ *harness.Result, err error) {
			must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "TokenBudget")
		}},
		"steps": {option: harness.WithTenant(""), maxSteps: 4, check: func(t *testing.T, _ *harness.Result, err error) {
			must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "Agent.MaxSteps")
		}},
		"time limit": {option: harness.WithTimeLimit(3 * time.Minute), check: func(t *testing.T, _ *harness.Result, err error) {
			must.Is(t, err, context.DeadlineExceeded)
		}},
		"schema": {option: harness.WithSchema(json.RawMessage(`{"type":"object"}`)), check: func(t *testing.T, result *harness.Result, err error) {
			must.OK(t, err)
			must.Equal(t, string(result.Value), typedAnswer)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.toolTakes, w.agent.MaxSteps = time.Minute, test.maxSteps
				first := w.replica()
				w.submit(first, long, test.option)
				w.until(func() bool { return len(w.effects("a")) == 2 }) // no limit is reached by either half alone
				must.OK(t, first.Shutdown(w.ctx))
				result, err := w.replica().run.Wait(w.ctx)
				must.OK(t, w.ctx.Err())
				test.check(t, result, err)
			})
		})
	}
}

func TestAgentForAndToolsKnowTheRun(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.replica()
		w.submit(first, script(calls{use("book", "a"), foreground(calls{use("pay", "b")})}),
			harness.WithTenant("acme"), harness.WithMetadata(map[string]string{"user": "ann"}))
		w.untilStarted("a")
		first.cut()
		w.agentFor = func(_ context.Context, run harness.RunInfo) (harness.Agent, error) {
			if run.SessionID != "chat" || run.RunID != "run" || run.Tenant != "acme" || run.Metadata["user"] != "ann" {
				t.Errorf("AgentFor got %v", run)
			}
			return w.agent, nil
		}
		w.succeeds(w.replica().run)

		booked, paid := w.effects("a"), w.effects("b")[0]
		must.Equal(t, len(booked), 2)
		must.Equal(t, booked[1].Call, booked[0].Call)
		must.Equal(t, booked[0].Call, harness.Call{SessionID: "chat", RunID: "run", Tenant: "acme", CallID: "call0", Key: booked[0].Key})
		must.Equal(t, paid.Call, harness.Call{SessionID: "chat", RunID: "run", Tenant: "acme", CallID: paid.CallID, Key: paid.Key})
		must.True(t, paid.Key != booked[0].Key && paid.CallID != "call0", "a call has a key and an id of its own: %v", paid)
		_, ok := harness.CallInfo(w.ctx)
		must.Equal(t, ok, false)
	})
}

func TestIDThatIsUsedAgainGetsItsOwnAgent(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agentFor = func(_ context.Context, run harness.RunInfo) (harness.Agent, error) {
			if run.Tenant == "old" {
				time.Sleep(time.Second)
			}
			return harness.Agent{Instructions: run.Tenant}, nil
		}
		r := w.replica()
		w.submit(r, "the old prompt", harness.WithTenant("old"))
		must.OK(t, r.chat.Delete(w.ctx))
		w.submit(r, "the new prompt", harness.WithTenant("new"))
		w.succeeds(r.run)
		must.Equal(t, len(w.requests), 1)
		must.Equal(t, w.requests[0][0].Text, "new")
		must.Equal(t, w.requests[0][1].Text, "the new prompt")
	})
}

func TestUnknownRunIsATypedError(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.replica()
		isUnknown := func() {
			must.Is(t, w.failure(r.run), harness.ErrUnknownRun)
			must.Is(t, r.run.Cancel(w.ctx), harness.ErrUnknownRun)
			must.Is(t, r.run.Decide(w.ctx, "call0", true, ""), harness.ErrUnknownRun)
			must.Is(t, r.run.Answer(w.ctx, "call0", nil), harness.ErrUnknownRun)
			var errs []error
			for _, err := range r.run.Updates(w.ctx, 0) {
				errs = append(errs, err)
			}
			must.Equal(t, len(errs), 1)
			must.Is(t, errs[0], harness.ErrUnknownRun)
		}
		isUnknown()
		w.submit(r, "hello")
		w.succeeds(r.run)
		must.OK(t, r.chat.Delete(w.ctx))
		isUnknown()
	})
}

func TestSubmitRefusesWhatItCannotStore(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		r := w.replica()
		refuses := func(chat *harness.Session, id string, opts ...harness.RunOption) {
			t.Helper()
			_, err := chat.Submit(w.ctx, id, "hello", opts...)
			must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		}
		refuses(w.frontEnd().chat, "run")
		refuses(r.chat, "")
		refuses(r.chat, strings.Repeat("x", 241))
		refuses(r.Session("a\nb"), "run")
		refuses(r.chat, "run", harness.WithAgent(w.agent))
		refuses(r.chat, "run", harness.UntilFirstIdle())
		refuses(r.chat, "run", harness.WithTimeLimit(0))
		refuses(r.chat, "run", harness.WithTokenBudget(-1))
		refuses(r.chat, "run", harness.WithMetadata(map[string]string{"name": "\xff"}))
		refuses(r.chat, "run", harness.WithMetadata(map[string]string{"name": strings.Repeat("x", 64<<10)}))
		small := w.replica(func(_ *replica, cfg *harness.Config) { cfg.Limits.FrameBytes = 2000 })
		refuses(small.chat, "run", harness.WithBlocks(harness.Text(strings.Repeat("x", 1500)))) // it leaves no room for its receipt
		_, err := r.chat.Submit(w.ctx, "run", "hello", harness.MustResume())
		must.Is(t, err, harness.ErrSessionLost)
		must.Equal(t, w.db.row("chat").inboxRevision, "")
	})
}

func TestWhatCannotHoldRunsRefusesThem(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		plainStore := w.replica(func(r *replica, cfg *harness.Config) { cfg.Store = struct{ store.Store }{r.connection} })
		client := harness.NewRunner(harness.BackendOf(w.replica().Harness), 1) // as package cluster makes one
		stock := must.Get(harness.New(harness.Config{Launch: harness.Launch{Command: "never-started"}}))
		defer func() { must.OK(t, stock.Close()) }()
		for cause, runner := range map[string]harness.Runner{"store.Queue": plainStore, "cluster": client, "bundled": stock} {
			chat := runner.Session("chat")
			_, err := chat.Submit(w.ctx, "run", "hello")
			must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
			must.Contain(t, err.Error(), cause)
			must.Is(t, w.failure(chat.Attach("run")), errors.ErrUnsupported)
			if runner != stock {
				must.Get(chat.Run(w.ctx, "hello", harness.WithAgent(harness.Agent{})))
			}
		}
	})
}

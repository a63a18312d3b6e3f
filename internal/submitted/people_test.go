package submitted_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

var refundsOnce = script(calls{use("refund", "a")})

func TestSuspendedRunsHoldNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		r := w.replica(func(_ *replica, cfg *harness.Config) { cfg.MaxRunsPerRuntime = 1 })
		const runs = 20
		goroutines := runtime.NumGoroutine()
		for i := range runs {
			id := fmt.Sprint("chat-", i)
			_ = w.suspends(must.Get(r.Session(id).Submit(w.ctx, "run", script(calls{background(calls{use("refund", id)})}))))
			time.Sleep(time.Second)
			must.True(t, w.db.row(id).holder == nil && w.db.row(id).inboxRevision == "", "it has no lock, and needs no claim")
		}
		must.Equal(t, r.Stats().Runtimes[0].Runs, 0)
		added := runtime.NumGoroutine() - goroutines
		must.True(t, added < runs/2, "%d more goroutines are not one for each run", added)

		page, _, err := r.Harness.Suspended(w.ctx, "", runs)
		must.OK(t, err)
		must.Equal(t, len(page), runs)
		must.Equal(t, page[0].SessionID, "chat-0")
		must.Equal(t, page[0].Approvals[0].Arguments, use("refund", "chat-0").Arguments)
	})
}

func TestSuspendedRunGoesOnDaysLater(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		first := w.replica()
		w.submit(first, refundsOnce, harness.WithTimeLimit(time.Minute))
		callID := w.suspends(first.run).Approvals[0].CallID
		must.OK(t, first.Shutdown(w.ctx))
		time.Sleep(3 * day)

		var cancel context.CancelFunc
		w.ctx, cancel = context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		front := w.frontEnd()
		must.Equal(t, must.Get(front.DeleteIdle(w.ctx, day)), 0)
		_, err := front.chat.Run(w.ctx, "an ordinary turn", harness.WithAgent(harness.Agent{}))
		must.Equal(t, must.As[*harness.SuspendedError](t, err).RunID, "run")

		must.Is(t, front.run.Decide(w.ctx, "another call", true, ""), harness.ErrInvalid)
		must.Is(t, front.run.Answer(w.ctx, callID, nil), harness.ErrInvalid)
		decidesOnce := func() {
			must.OK(t, front.run.Decide(w.ctx, callID, true, ""))
			must.Is(t, front.run.Decide(w.ctx, callID, false, ""), harness.ErrInvalid)
		}
		decidesOnce()
		w.agent.OnApproval = nil // the decision is enough
		w.replica()
		w.succeeds(front.run)
		decidesOnce()
		must.Equal(t, len(w.effects("a")), 1)
		must.Equal(t, w.effects("a")[0].CallID, callID)
		must.Equal(t, w.modelCalls(), 2)
	})
}

func TestNamedSubagentWaitsForAPersonAndGoesOnElsewhere(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		w.agent.Tools = []harness.Tool{harness.Agent{Instructions: "You refund.", Tools: w.agent.Tools}.AsTool("clerk", "")}
		task := foreground(calls{use("pay", "a")}, calls{use("refund", "b"), background(calls{use("refund", "c")})})
		task.Name = "clerk"
		first := w.replica()
		w.submit(first, script(calls{task}))
		must.OK(t, first.run.Decide(w.ctx, w.suspends(first.run).Approvals[0].CallID, true, ""))
		approval := w.suspends(first.run).Approvals[0]
		must.OK(t, first.Shutdown(w.ctx))

		second := w.replica()
		must.OK(t, second.run.Decide(w.ctx, approval.CallID, true, ""))
		w.succeeds(second.run)
		for _, item := range []string{"a", "b", "c"} {
			must.Equal(t, len(w.effects(item)), 1)
		}
	})
}

func TestDecisionIsForOneCall(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		r := w.replica()
		w.submit(r, script(calls{use("refund", "a"), use("refund", "b")}, calls{use("refund", "c")}))
		both := w.suspends(r.run).Approvals
		must.Equal(t, len(both), 2)
		must.OK(t, r.run.Decide(w.ctx, both[1].CallID, false, "it is over the limit"))
		must.Equal(t, len(w.suspends(r.run).Approvals), 1)
		must.OK(t, r.run.Decide(w.ctx, both[0].CallID, true, ""))

		// The model gives this call the id of the one that was approved.
		must.Equal(t, w.suspends(r.run).Approvals[0].Arguments, use("refund", "c").Arguments)
		must.Contain(t, w.resultOf(use("refund", "b")), "it is over the limit")
		must.Equal(t, len(w.effects("a")), 1)
		must.Equal(t, len(w.effects("b"))+len(w.effects("c")), 0)
	})
}

func TestPersonAndHandlerCannotBothDecide(t *testing.T) {
	for name, test := range map[string]struct {
		handlerTakes time.Duration // after the person has begun
		want         error
		refunds      int
	}{
		"the person is first":  {time.Second, nil, 0},
		"the handler is first": {time.Nanosecond, harness.ErrInvalid, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				asked := make(chan string)
				w.agent.OnApproval = func(ctx context.Context, a harness.Approval) (bool, error) {
					asked <- a.CallID
					return sleep(ctx, test.handlerTakes), nil
				}
				front := w.frontEnd()
				w.submit(w.replica(), refundsOnce)
				must.Is(t, front.run.Decide(w.ctx, <-asked, false, ""), test.want)
				w.succeeds(front.run)
				must.Equal(t, len(w.effects("a")), test.refunds)
			})
		})
	}
}

func TestResultIsStoredWhileTheNextCallAwaitsApproval(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agent.OnApproval = func(ctx context.Context, a harness.Approval) (bool, error) {
			return a.CallID == "call0" || sleep(ctx, day), nil
		}
		r := w.replica()
		w.submit(r, script(calls{foreground(), foreground(nil)}))
		time.Sleep(time.Minute)
		must.Equal(t, len(w.texts(r, "tool")), 1)
	})
}

func TestCancelInEachState(t *testing.T) {
	underWay := func(w *world, _ *replica) { w.untilStarted("a") }
	suspended := func(w *world, host *replica) { _ = w.suspends(host.run) }
	for name, test := range map[string]struct {
		prompt string
		reach  func(w *world, host *replica)
		told   string // of the first call
	}{
		"in a reply":              {paysOnce, func(*world, *replica) { time.Sleep(time.Second) }, ""},
		"in a tool":               {paysOnce, underWay, "outcome unknown"},
		"in a subagent":           {script(calls{background(calls{use("pay", "a")})}), underWay, "started subagent"},
		"suspended":               {refundsOnce, suspended, "had no effect"},
		"suspended in a subagent": {script(calls{foreground(calls{use("refund", "a")})}), suspended, "outcome unknown"},
		"partly suspended":        {script(calls{background(calls{use("pay", "a")}), foreground(calls{use("refund", "b")})}), underWay, "started subagent"},
		"without a host":          {paysOnce, func(w *world, host *replica) { w.untilStarted("a"); host.cut(); time.Sleep(lease) }, "outcome unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.leaveToPeople()
				w.pieceTakes, w.toolTakes = time.Second, time.Minute
				front, host := w.frontEnd(), w.replica()
				w.submit(host, test.prompt)
				test.reach(w, host)
				began := time.Now()
				must.OK(t, front.run.Cancel(w.ctx))
				result, err := front.run.Wait(w.ctx)
				must.Is(t, err, context.Canceled)
				must.Equal(t, result.FinishReason, "aborted")
				must.True(t, time.Since(began) < time.Second, "it ends within a second")
				must.OK(t, front.run.Cancel(w.ctx))
				time.Sleep(lease)
				checkStore(w)

				history := must.Get(front.chat.History(w.ctx))
				if must.Equal(t, history[1].Interrupted, test.told == ""); test.told != "" {
					must.Contain(t, history[2].Text, test.told)
				}
				must.Equal(t, must.Get(front.chat.Run(w.ctx, script(), harness.WithAgent(w.agent))).FinalResponse, "reply 1. ")
			})
		})
	}
}

func TestCancelBeforeARunsTurnOrAfterItsEnd(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		r := w.replica()
		w.submit(r, refundsOnce)
		callID := w.suspends(r.run).Approvals[0].CallID
		second, third := must.Get(r.chat.Submit(w.ctx, "second", paysOnce)), must.Get(r.chat.Submit(w.ctx, "third", script()))
		must.OK(t, second.Cancel(w.ctx))
		must.Is(t, w.failure(second), context.Canceled)
		_ = w.suspends(r.run)

		must.OK(t, r.run.Cancel(w.ctx))
		w.succeeds(third)
		must.Is(t, r.run.Decide(w.ctx, callID, true, ""), harness.ErrNoRun)
		must.OK(t, third.Cancel(w.ctx))
		w.succeeds(third)
		must.Equal(t, len(w.effects("a")), 0)
	})
}

func TestSteerFromAnotherReplica(t *testing.T) {
	for name, prompt := range map[string]string{"under way": paysOnce, "suspended": refundsOnce} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				w.leaveToPeople()
				w.toolTakes = time.Minute
				front := w.frontEnd()
				must.Is(t, front.chat.Steer(w.ctx, "too early"), harness.ErrNoRun)
				w.submit(w.replica(), prompt)
				time.Sleep(time.Second)
				must.OK(t, front.chat.Steer(w.ctx, "hurry"))
				follow(w, front.run)
				must.Equal(t, w.modelCalls(), 2)
				must.Equal(t, w.requests[1][len(w.requests[1])-1].Text, "hurry")
				must.Is(t, front.chat.Steer(w.ctx, "too late"), harness.ErrNoRun)
				must.True(t, slices.Equal(w.texts(front, "user"), []string{prompt, "hurry"}), "the history has it once")
			})
		})
	}
}

func TestCancelWaitsOnceForCallsThatOverlap(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agent.Tools = []harness.Tool{w.tool("pay").Parallel(), harness.NewTool("hang", "", func(context.Context, order) (string, error) {
			time.Sleep(time.Minute)
			return "", nil
		}).Parallel()}
		r := w.replica()
		w.submit(r, script(calls{use("hang", "a"), use("hang", "b"), use("hang", "c"), use("pay", "d")}))
		w.until(func() bool { return len(w.effects("d")) > 0 && w.effects("d")[0].finished })
		cancelled := time.Now()
		must.OK(t, r.run.Cancel(w.ctx))
		must.Is(t, w.failure(r.run), context.Canceled)
		must.True(t, time.Since(cancelled) < 12*time.Second, "the run ended after %v", time.Since(cancelled))
		must.Equal(t, w.texts(r, "tool")[3], "done")
	})
}

package submitted_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

func TestHostThatHasLostItsLockStartsNothing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.replica()
		w.submit(first, script(calls{use("pay", "a"), use("pay", "b")}))
		w.untilStarted("a")
		first.cut()
		time.Sleep(time.Minute)
		must.Equal(t, len(w.effects("b")), 0)
		must.Equal(t, w.modelCalls(), 1)

		second := w.frontEnd()
		_, err := second.chat.Run(w.ctx, "an ordinary turn", harness.WithAgent(harness.Agent{}))
		must.Is(t, err, harness.ErrTryAgain)

		began := time.Now()
		w.replica()
		w.untilStarted("b")
		must.True(t, time.Since(began) < time.Second, "a run whose lock is free is soon found")
		w.succeeds(second.run)
		must.Contain(t, w.resultOf(use("pay", "a")), "outcome unknown")
		must.Equal(t, len(w.effects("a")), 1)
	})
}

func TestNamedSubagentAndImagesSurviveTheirHost(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agent.Tools = []harness.Tool{harness.Agent{Tools: w.agent.Tools}.AsTool("clerk", "")}
		task := foreground(calls{use("pay", "a")}, calls{use("book", "b")})
		task.Name = "clerk"
		first := w.replica()
		w.submit(first, script(calls{task}), harness.WithBlocks(harness.Image("image/gif", []byte("GIF89a"))))
		w.untilStarted("b")
		first.cut()
		w.succeeds(w.replica().run)
		must.Equal(t, len(w.effects("a")), 1)
		must.Equal(t, len(w.effects("b")), 2)
		last := locked(w, func() history { return w.requests[len(w.requests)-1] })
		must.Equal(t, len(last[0].Images), 1)
	})
}

func TestShutdownHandsOverAtTheNextStep(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.toolTakes = time.Minute
		first := w.replica()
		w.submit(first, script(calls{use("pay", "a"), use("pay", "b")}))
		w.untilStarted("a")
		must.OK(t, first.Shutdown(w.ctx))
		must.True(t, w.effects("a")[0].finished, "the tool is not cut short")
		must.Equal(t, len(w.effects("b")), 0)
		must.True(t, w.db.row("chat").holder == nil, "the conversation is free")
		_, err := first.chat.Submit(w.ctx, "late", "hello")
		must.Is(t, err, harness.ErrClosed)
		must.Is(t, w.failure(first.run), harness.ErrClosed)

		w.succeeds(w.replica().run)
		must.Equal(t, w.resultOf(use("pay", "a")), "done")
	})
}

func TestShutdownWaitsOnlySecondsForWhatCanBeRepeated(t *testing.T) {
	for name, slowDown := range map[string]func(*world){
		"a model call": func(w *world) { w.pieceTakes = time.Minute },
		"a handler": func(w *world) {
			w.agent.OnApproval = func(ctx context.Context, _ harness.Approval) (bool, error) { return sleep(ctx, time.Minute), nil }
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				slowDown(w)
				first := w.replica()
				w.submit(first, paysOnce)
				time.Sleep(time.Second)
				began := time.Now()
				must.OK(t, first.Shutdown(w.ctx))
				must.Equal(t, time.Since(began), 5*time.Second)
				text, _ := shown(w.updates(w.replica().run, 0))
				must.Equal(t, text, "reply 1. reply 2. ")
				must.Equal(t, w.resultOf(use("pay", "a")), "done")
			})
		})
	}
}

func TestAgentForsErrorLeavesTheRunToOthers(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":  func() error { return errors.New("no such tenant") },
		"panic":  func() error { panic("no such tenant") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(_ *testing.T, w *world) {
				broken := w.replica(failsAgentFor(fail))
				w.submit(broken, paysOnce)
				time.Sleep(time.Minute)
				w.replica()
				w.succeeds(broken.run)
			})
		})
	}
}

func failsAgentFor(fail func() error) func(*replica, *harness.Config) {
	return func(_ *replica, cfg *harness.Config) {
		cfg.AgentFor = func(context.Context, harness.RunInfo) (harness.Agent, error) { return harness.Agent{}, fail() }
	}
}

func TestRunThatNoReplicaTakesFails(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		broken, began := w.replica(failsAgentFor(func() error { return errors.New("no such tenant") })), time.Now()
		w.submit(broken, paysOnce)
		must.Contain(t, w.failure(broken.run).Error(), "no such tenant")
		must.Equal(t, time.Since(began).Truncate(time.Minute), 10*time.Minute)
		checkStore(w)
	})
}

func TestRunWhoseAgentIsInvalidFailsAtOnce(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agent.Tools = []harness.Tool{harness.Bash.Idempotent()}
		r := w.replica()
		w.submit(r, paysOnce)
		must.Is(t, w.failure(r.run), harness.ErrInvalid)
		checkStore(w)
	})
}

func TestRunThatKeepsKillingItsHostsFails(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		front, host := w.frontEnd(), w.replica()
		w.submit(host, script(calls{use("book", "a")}))
		next := must.Get(host.chat.Submit(w.ctx, "next", script()))
		for deaths := range 10 {
			w.until(func() bool { return len(w.effects("a")) > deaths })
			host.cut()
			host = w.replica()
		}
		must.Equal(t, must.As[*harness.LimitError](t, w.failure(front.run)).Max, 10)
		must.Equal(t, len(w.effects("a")), 10)
		w.succeeds(front.chat.Attach(next.ID()))
		must.Contain(t, w.resultOf(use("book", "a")), "outcome unknown")
	})
}

func TestToolsPanicEndsOnlyItsRun(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.agent.Tools = []harness.Tool{harness.NewTool("pay", "", func(context.Context, map[string]any) (string, error) { panic("oops") })}
		r := w.replica()
		w.submit(r, paysOnce)
		must.Equal(t, must.As[*harness.PanicError](t, w.failure(r.run)).Value, "oops")
		w.succeeds(must.Get(r.chat.Submit(w.ctx, "next", script())))
	})
}

// A faultyQueue ends the goroutine of the first two calls of a method that a host makes by itself.
type faultyQueue struct {
	*connection
	method string
	faults chan struct{}
}

func (q faultyQueue) reach(method string) {
	if method == q.method {
		select {
		case q.faults <- struct{}{}:
			runtime.Goexit()
		default:
		}
	}
}

func (q faultyQueue) Claim(ctx context.Context, limit int) ([]string, error) {
	q.reach("Claim")
	return q.connection.Claim(ctx, limit)
}

func (q faultyQueue) Inbox(ctx context.Context, id string) ([]byte, string, error) {
	q.reach("Inbox")
	return q.connection.Inbox(ctx, id)
}

func (q faultyQueue) Settle(ctx context.Context, id, revision string, state store.State) (bool, error) {
	q.reach("Settle")
	return q.connection.Settle(ctx, id, revision, state)
}

func (q faultyQueue) Stat(ctx context.Context, ids []string) ([]store.Status, error) {
	q.reach("Stat")
	return q.connection.Stat(ctx, ids)
}

func TestFaultInAQueueOnlyDelaysARun(t *testing.T) {
	for _, method := range []string{"Claim", "Inbox", "Settle", "Stat"} {
		t.Run(method, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				first, faults := w.replica(), make(chan struct{}, 2)
				w.submit(first, paysOnce)
				must.OK(t, first.Shutdown(w.ctx))
				w.replica(func(r *replica, cfg *harness.Config) { cfg.Store = faultyQueue{r.connection, method, faults} })
				w.succeeds(w.frontEnd().run)
				must.Equal(t, len(faults), 2)
			})
		})
	}
}

func TestHandoverGoesOnWithTheAgentsThatAreNotSuspended(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.leaveToPeople()
		first := w.replica()
		w.submit(first, script(calls{background(calls{use("pay", "a"), use("pay", "b")}), use("refund", "c")}))
		w.untilStarted("a")
		must.OK(t, first.Shutdown(w.ctx))
		w.agent.OnApproval = func(context.Context, harness.Approval) (bool, error) { return true, nil }
		must.Equal(t, len(w.suspends(w.replica().run).Approvals), 1)
		must.Equal(t, len(w.effects("b")), 1)
		must.Equal(t, len(w.effects("c")), 0)
	})
}

func TestReplicaWithoutTheAgentDoesNotFailARunThatOthersTake(t *testing.T) {
	simulate(t, func(_ *testing.T, w *world) {
		w.leaveToPeople()
		w.toolTakes = 30 * time.Second
		var refunds []calls
		for i := range 30 {
			refunds = append(refunds, calls{use("refund", fmt.Sprint(i))})
		}
		w.submit(w.replica(), script(refunds...))
		follow(w, w.replica(failsAgentFor(func() error { return errors.New("no such tenant") })).run)
	})
}

func TestTypedAnswerSurvivesAHandover(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		first := w.replica(func(r *replica, _ *harness.Config) {
			r.onAppend = func(appendIt func() error) error {
				err := appendIt()
				if bytes.Contains(w.db.row("chat").log, []byte(`"tool/call"`)) {
					go r.Shutdown(w.ctx) //nolint:errcheck // the world closes it again
					for refusal := error(nil); !errors.Is(refusal, harness.ErrClosed); runtime.Gosched() {
						_, refusal = r.Session("unknown").Submit(w.ctx, "run", "hello", harness.MustResume())
					}
				}
				return err
			}
		})
		w.submit(first, script(calls{{Name: wire.AnswerTool, Arguments: typedAnswer}, use("pay", "a")}), harness.WithSchema([]byte(`{"type":"object"}`)))
		must.Is(t, w.failure(first.run), harness.ErrClosed)
		must.Equal(t, string(w.succeeds(w.replica().run).Value), typedAnswer)
		must.Equal(t, w.modelCalls(), 1)
		must.Equal(t, len(w.effects("a")), 0)
	})
}

package harness_test

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// An earlyDeadline names a deadline before the one at which it ends, as a context does until its timer has fired.
type earlyDeadline struct{ context.Context }

func (c earlyDeadline) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	return deadline.Add(-time.Second), ok
}

// agentThatWaits returns an agent whose every handler gives what wait returns.
func agentThatWaits(wait func() error) harness.Agent {
	return harness.Agent{
		Tools: []harness.Tool{harness.NewRawTool("wait", "Waits.", json.RawMessage(`{"type":"object"}`),
			func(context.Context, json.RawMessage) (string, error) { return "", wait() })},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, wait() },
		OnQuestion: func(context.Context, string, []harness.Question) ([]harness.Answer, error) { return nil, wait() },
	}
}

func TestAHandlerThatEndsWithItsRunIsNotHeard(t *testing.T) {
	for method, params := range map[string]string{
		wire.MethodApproval:   `{"toolName":"bash"}`,
		wire.MethodQuestion:   `{"questions":[{"id":"q"}]}`,
		wire.MethodCallerTool: `{"name":"wait"}`,
	} {
		runner := harness.NewRunner(runtest.LateBackend{Method: method, Params: params}, 1)
		t.Run(method+"/cancel", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				_, err := runner.Run(ctx, "hi", harness.WithAgent(agentThatWaits(func() error { cancel(); return ctx.Err() })))
				must.Is(t, err, context.Canceled)
			})
		})
		t.Run(method+"/deadline", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				timed, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				ctx := earlyDeadline{timed}
				_, err := runner.Run(ctx, "hi", harness.WithAgent(agentThatWaits(func() error {
					deadline, _ := ctx.Deadline()
					time.Sleep(time.Until(deadline)) // as a connection with that deadline does
					return context.DeadlineExceeded
				})))
				must.Is(t, err, context.DeadlineExceeded)
			})
		})
	}
}

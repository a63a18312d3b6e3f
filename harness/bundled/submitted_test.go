package bundled_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// A shop has replicas whose agent can pay, once a person has approved.
type shop struct {
	*testEnv
	paid atomic.Int64
}

func (s *shop) replica() *harness.Harness {
	pay := harness.NewTool("pay", "", func(context.Context, struct{}) (string, error) { s.paid.Add(1); return "paid", nil })
	agent := harness.Agent{Tools: []harness.Tool{pay, harness.Subagent}, OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
		if a.ToolName == "pay" {
			return false, harness.ErrSuspend
		}
		return true, nil
	}}
	h := s.harness(harness.Config{AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) { return agent, nil }})
	must.OK(s.t, h.Start(s.t.Context()))
	return h
}

func TestSubmittedRunWaitsForAPersonOnAnyReplica(t *testing.T) {
	for prompt, answer := range map[string]string{"!tool pay {}": "paid", "!fg !tool pay {}": "paid", "!bg !fg !tool pay {}": "heard: "} {
		t.Run(prompt, func(t *testing.T) {
			s, ctx := &shop{testEnv: newSite(t)}, must.Context(t)
			first := s.replica()
			_, err := must.Get(first.Session("chat").Submit(ctx, "run", prompt)).Wait(ctx)
			suspended := must.As[*harness.SuspendedError](t, err)
			must.Equal(t, len(suspended.Approvals), 1)
			must.OK(t, first.Shutdown(ctx))

			chat := s.replica().Session("chat")
			_, err = chat.Run(ctx, "!say ordinary", harness.WithAgent(harness.Agent{}))
			must.As[*harness.SuspendedError](t, err)
			run := chat.Attach("run")
			must.OK(t, run.Decide(ctx, suspended.Approvals[0].CallID, true, ""))
			must.Is(t, run.Decide(ctx, suspended.Approvals[0].CallID, false, ""), harness.ErrInvalid)
			result, err := run.Wait(ctx)
			must.OK(t, err)
			must.Contain(t, result.FinalResponse, answer, "paid")
			must.Equal(t, s.paid.Load(), 1)

			var text strings.Builder
			var last harness.Update
			for update, err := range run.Updates(ctx, 0) {
				must.OK(t, err)
				must.Equal(t, update.Seq, last.Seq+1)
				text.WriteString(update.Text)
				last = update
			}
			must.Contain(t, text.String(), result.FinalResponse)
			must.Equal(t, last.Result.Usage, result.Usage)
		})
	}
}

func TestSubmittedRunGoesOnAfterItsHostHasClosed(t *testing.T) {
	s, ctx := &shop{testEnv: newSite(t)}, must.Context(t)
	first := s.replica()
	must.Get(first.Session("chat").Submit(ctx, "run", "!drip g"))
	must.Receive(t, s.Gate("g").Reached)
	must.OK(t, first.Close())
	s.Gate("g").Open()

	var text string
	for update, err := range s.replica().Session("chat").Attach("run").Updates(ctx, 0) {
		must.OK(t, err)
		text = text[:len(text)-update.Retracted] + update.Text
	}
	must.Equal(t, text, "drip g")
	must.Equal(t, s.Calls("!drip g"), 2)
}

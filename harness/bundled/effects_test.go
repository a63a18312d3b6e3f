package bundled_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// These check that the history tells the truth about side effects.

func resultsIn(shown []harnesstest.ModelMessage) (results []string) {
	for _, m := range shown {
		if m.Role == "tool" {
			results = append(results, m.Text)
		}
	}
	return results
}

func TestToolThatOutlastsACancelIsReportedAsItEnded(t *testing.T) {
	for name, test := range map[string]struct {
		err   error
		hangs bool
		want  []string
	}{
		"it succeeds":      {want: []string{"paid"}},
		"it fails":         {err: errors.New("no reply from the bank"), want: []string{"outcome unknown", "no reply from the bank"}},
		"it never returns": {hangs: true, want: []string{"outcome unknown"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // the last waits for the whole grace
			s := newSite(t)
			ctx, cancel := context.WithCancel(t.Context())
			mayReturn := make(chan struct{})
			pay := with(action("pay", func(context.Context) (string, error) {
				cancel()
				<-mayReturn
				return "paid", test.err
			}))
			s.callsOnce("!pay", repeated(2, "pay", "{}")...)
			chat := s.harness(harness.Config{}).Session("")
			_, err := chat.Run(ctx, "!pay", pay)
			must.Is(t, err, context.Canceled)
			if test.hangs {
				defer close(mayReturn)
			} else {
				close(mayReturn)
			}

			results := resultsIn(s.shown(chat, pay))
			must.Equal(t, len(results), 2)
			must.Contain(t, results[0], test.want...)
			must.Contain(t, results[1], "had no effect")
		})
	}
}

func TestResultIsStoredWhileTheNextCallAwaitsApproval(t *testing.T) {
	s := newSite(t)
	s.callsOnce("!two", harnesstest.ModelToolCall{Name: "first"}, harnesstest.ModelToolCall{Name: "second"})
	succeed := func(context.Context) (string, error) { return "it is done", nil }
	asked := make(chan struct{})
	agent := harness.WithAgent(harness.Agent{
		Tools: []harness.Tool{action("first", succeed), action("second", succeed)},
		OnApproval: func(ctx context.Context, approval harness.Approval) (bool, error) {
			if approval.ToolName == "second" {
				close(asked)
				<-ctx.Done()
			}
			return true, nil
		},
	})
	ctx, cancel := context.WithCancel(t.Context())
	chat := s.harness(harness.Config{}).Session("chat")
	outcome := runtest.Begin(ctx, chat, "!two", agent)
	must.Receive(t, asked)

	stored := must.Get(s.harness(harness.Config{}).Session("chat").History(must.Context(t)))
	must.Equal(t, len(stored), 3)
	must.Equal(t, len(stored[1].ToolCalls), 2)
	must.Equal(t, stored[2].Text, "it is done")

	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	must.Contain(t, resultsIn(s.shown(chat, agent))[1], "had no effect")
}

func TestCallOfAHostThatWasKilledHasAnUnknownOutcome(t *testing.T) {
	s := newSite(t)
	s.callsOnce("!two", harnesstest.ModelToolCall{Name: "subagent", Arguments: `{"prompt":"!hold g","run_in_background":false}`},
		harnesstest.ModelToolCall{Name: "write", Arguments: `{"file_path":"new","content":""}`})
	host, _, _ := s.startHost("!two")
	must.Receive(t, s.Gate("g").Reached)
	must.OK(t, host.Process.Kill())

	results := resultsIn(s.shown(s.harness(harness.Config{}).Session("shared")))
	must.Contain(t, results[0], "outcome unknown")
	must.Contain(t, results[1], "had no effect")
	must.Equal(t, s.Calls("!hold g"), 1)
}

func TestReplyThatAShutdownEndsIsStoredAsInterrupted(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	grace, endGrace := context.WithCancel(t.Context())
	outcome := runtest.Begin(must.Context(t), h.Session("chat"), "!drip g", harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			endGrace()
		}
	}))
	must.Receive(t, s.Gate("g").Reached)
	must.Is(t, h.Shutdown(grace), context.Canceled)
	must.Is(t, must.Receive(t, outcome).Err, harness.ErrClosed)

	reply := must.Get(s.harness(harness.Config{}).Session("chat").History(must.Context(t)))[1]
	must.Equal(t, reply.Text, "drip ")
	must.True(t, reply.Interrupted, "the reply is marked as interrupted")
	must.True(t, reply.Usage.InputTokens > 0, "the reply has its usage: %+v", reply.Usage)
}

func TestLaterTurnKnowsThatASubagentWasStopped(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	for gate, prompt := range map[string]string{"child": "!bg !hold child", "grandchild": "!bg !bg !hold grandchild"} {
		ctx, cancel := context.WithCancel(t.Context())
		chat := h.Session(gate)
		outcome := runtest.Begin(ctx, chat, prompt)
		must.Receive(t, s.Gate(gate).Reached)
		cancel()
		must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
		must.OK(t, chat.Close(must.Context(t)))

		shown := s.shown(chat)
		must.True(t, slices.ContainsFunc(shown, func(m harnesstest.ModelMessage) bool {
			return strings.Contains(m.Text, "did not finish: the subagent was stopped")
		}), "the model is told: %+v", shown)
	}
}

func TestLaterTurnKnowsWhatBecameOfAKilledHostsSubagents(t *testing.T) {
	s := newSite(t)
	s.Handle("!two", func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) == 0 {
			callTools(call, harnesstest.ModelToolCall{Name: "subagent", Arguments: `{"prompt":"!hold finishes"}`},
				harnesstest.ModelToolCall{Name: "subagent", Arguments: `{"prompt":"!hold lost"}`})
			return
		}
		s.Gate("finishes").Open()
		<-call.Context().Done() // so the outcome stays unread
	})
	host, _, _ := s.startHost("!two")
	must.Receive(t, s.Gate("lost").Reached)
	must.Eventually(t, func() bool { return strings.Contains(s.log("shared"), "has finished") })
	must.OK(t, host.Process.Kill())

	chat := s.harness(harness.Config{}).Session("shared")
	for range 2 { // it is told once
		shown := textsOf(s.shown(chat))
		must.Equal(t, countContaining(shown, "Its last message:\nfinishes"), 1)
		must.Equal(t, countContaining(shown, "its outcome is unknown"), 1)
		must.OK(t, chat.Close(must.Context(t)))
	}
}

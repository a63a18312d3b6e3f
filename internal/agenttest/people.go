package agenttest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func (s *site) approvals(t *testing.T) {
	var ran atomic.Int64
	seen := make(chan string, 10)
	agent := harness.WithAgent(harness.Agent{
		Tools: []harness.Tool{harness.Subagent, harness.NewTool("refund", "", func(context.Context, order) (string, error) { ran.Add(1); return "refunded", nil })},
		OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
			seen <- a.ToolName
			switch a.Arguments {
			case `{"id":2}`:
				return true, errors.New("no reviewer")
			case `{"id":3}`:
				panic("oops")
			}
			return a.ToolName == "subagent" || a.Arguments == `{"id":9007199254740993}`, nil
		},
	})
	runtest.Expect(t, s, `!fg !tool refund {"id":9007199254740993}`, "refunded", agent)
	must.Equal(t, <-seen+" "+<-seen, "subagent refund")
	for _, prompt := range []string{`!bg !tool refund {"id":1}`, `!tool refund {"id":2}`, `!tool refund {"id":3}`} {
		must.Contain(t, runtest.Answer(t, s, prompt, agent).FinalResponse, "did not approve")
	}
	must.Equal(t, ran.Load(), 1)
}

const question = "!tool " + wire.QuestionTool + ` {"questions":[{"id":"q","question":"Which?","options":[{"label":"this"}]}]}`

func chooseFirst(_ context.Context, _ string, asked []harness.Question) ([]harness.Answer, error) {
	return []harness.Answer{{ID: asked[0].ID, Selected: []string{asked[0].Options[0].Label}}}, nil
}

func (s *site) questions(t *testing.T) {
	agent := harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Subagent}, OnQuestion: chooseFirst})
	for _, prompt := range []string{question, "!fg " + question} {
		runtest.Expect(t, s, prompt, `{"answers":[{"id":"q","selected":["this"]}]}`, agent)
	}
	must.Contain(t, runtest.Answer(t, s, question).FinalResponse, "unknown tool")
}

func (s *site) configHandlers(t *testing.T) {
	r := s.start(t, harness.Config{
		OnQuestion: chooseFirst,
		OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
			return !strings.Contains(a.Arguments, "risky"), nil
		},
	})
	for _, opts := range [][]harness.RunOption{nil, {with(harness.Bash)}} {
		runtest.Expect(t, r, "!bash echo safe", "safe\n", opts...)
		must.Contain(t, runtest.Answer(t, r, "!bash echo risky", opts...).FinalResponse, "did not approve")
		must.Contain(t, runtest.Answer(t, r, question, opts...).FinalResponse, "this")
	}
}

func (s *site) steering(t *testing.T) {
	ctx, chat := must.Context(t), s.Session("")
	must.Is(t, chat.Steer(ctx, "!say early"), harness.ErrNoRun)
	held := runtest.Begin(ctx, chat, "!hold steered")
	must.Receive(t, s.Gate("steered").Reached)
	must.Is(t, chat.Steer(ctx, " "), harness.ErrInvalid)
	must.OK(t, s.Session(chat.ID()).Steer(ctx, "!say otherwise"))
	s.Gate("steered").Open()
	runtest.ExpectOutcome(t, held, "otherwise")
	must.Is(t, chat.Steer(ctx, "!say late"), harness.ErrNoRun)
	runtest.Expect(t, chat, "!recall", "!hold steered|!say otherwise")

	held = runtest.Begin(ctx, chat, "!bg !hold child")
	must.Receive(t, s.Gate("child").Reached)
	must.OK(t, chat.Steer(ctx, "!say meanwhile"))
	must.Eventually(t, func() bool { return s.Calls("!say meanwhile") == 1 })
	s.Gate("child").Open()
	must.OK(t, must.Receive(t, held).Err)

	s.Handle("!first", func(call *harnesstest.ModelCall) {
		must.OK(t, chat.Steer(ctx, "!second"))
		call.CallTool(wire.AnswerTool, `{"refund":1}`)
	})
	s.replies("!second", "Noted.", `={"refund":2}`)
	value, _, err := harness.RunAs[verdict](ctx, chat, "!first")
	must.Equal(t, fmt.Sprint(value.Refund, err), "2 <nil>")
}

// unreadSteering checks that a correction stays in the history with the prompt that it corrects.
func (s *site) unreadSteering(t *testing.T) {
	ctx, chat := must.Context(t), s.Session("")
	s.Handle("!refuse", func(call *harnesstest.ModelCall) {
		must.OK(t, chat.Steer(ctx, "!say unread"))
		call.Fail(400, "no")
	})
	must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, chat, "!refuse")).Status, 400)
	must.Equal(t, must.Get(chat.History(ctx))[1].Text, "!say unread")

	cancelled, cancel := context.WithCancel(ctx)
	held := runtest.Begin(cancelled, chat, "!hold unread")
	must.Receive(t, s.Gate("unread").Reached)
	must.OK(t, chat.Steer(ctx, "!say too late"))
	cancel()
	must.Is(t, must.Receive(t, held).Err, context.Canceled)

	runtest.Expect(t, chat, "!recall", "!refuse|!say unread|!hold unread|!say too late")
	must.Equal(t, s.Calls("!say unread")+s.Calls("!say too late"), 0)
}

func (s *site) steeringAfterCap(t *testing.T) {
	ctx, chat := must.Context(t), s.Session("")
	s.Handle("!ramble", func(call *harnesstest.ModelCall) {
		must.OK(t, chat.Steer(ctx, "!tool brief {}"))
		call.Stream("and so on")
		call.Finish("length")
	})
	runtest.Expect(t, chat, "!ramble", "in short", with(action("brief", func(context.Context) (string, error) { return "in short", nil })))
}

// steeringRace steers as the model's last reply ends, so that either may come first.
func (s *site) steeringRace(t *testing.T) {
	ctx, chat, steered := must.Context(t), s.Session(""), make(chan error, 1)
	for i := range 20 {
		text := fmt.Sprint("!say steered ", i)
		s.Handle("!race", func(call *harnesstest.ModelCall) { call.Say("unsteered") })
		var begun bool
		answer := runtest.Answer(t, chat, "!race", harness.WithObserver(func(u harness.Update) {
			if !begun && (i%2 == 0 || u.Text != "") {
				begun = true
				go func() { steered <- chat.Steer(ctx, text) }()
			}
		})).FinalResponse
		if err := must.Receive(t, steered); err != nil {
			must.Is(t, err, harness.ErrNoRun)
			must.Equal(t, fmt.Sprint(answer, " ", s.Calls(text)), "unsteered 0")
		} else {
			must.Equal(t, "!say "+answer, text)
		}
	}
}

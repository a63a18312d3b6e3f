package bundled_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// withNeighbour starts a harness on which an ordinary turn is under way. That must succeed once the test is over.
func (s *testEnv) withNeighbour(cfg harness.Config) *harness.Harness {
	h := s.harness(cfg)
	ctx, cancel := context.WithCancel(context.WithoutCancel(s.t.Context()))
	outcome := runtest.Begin(ctx, h.Session("neighbour"), "!hold neighbour")
	must.Receive(s.t, s.Gate("neighbour").Reached)
	s.t.Cleanup(func() {
		defer cancel()
		s.Gate("neighbour").Open()
		must.OK(s.t, (<-outcome).Err)
		must.Equal(s.t, h.Stats().Restarts, 0)
	})
	return h
}

// repeated returns n calls of a tool.
func repeated(n int, name, arguments string) []harnesstest.ModelToolCall {
	return slices.Repeat([]harnesstest.ModelToolCall{{Name: name, Arguments: arguments}}, n)
}

// callsOnce has the model answer the verb with those calls, and then reply "done". The channel gets their results.
func (s *testEnv) callsOnce(verb string, calls ...harnesstest.ModelToolCall) <-chan []string {
	results := make(chan []string, 1)
	s.Handle(verb, func(call *harnesstest.ModelCall) {
		if call.Messages[len(call.Messages)-1].Role == "user" && strings.HasPrefix(call.Prompt(), verb) {
			callTools(call, calls...)
			return
		}
		select {
		case results <- call.ToolResults():
		default: // a subagent's outcome has started another turn
		}
		call.Say("done")
	})
	return results
}

func countContaining(texts []string, part string) (n int) {
	for _, text := range texts {
		if strings.Contains(text, part) {
			n++
		}
	}
	return n
}

func TestSubagentsAtOnceAreBoundedAndACancelStopsThem(t *testing.T) {
	s := newSite(t)
	h := s.withNeighbour(harness.Config{})
	var calls atomic.Int64
	refused := make(chan struct{}, 1)
	s.Handle("!swarm", func(call *harnesstest.ModelCall) {
		if calls.Add(1); len(call.Messages) <= 2 {
			callTools(call, repeated(30, "subagent", `{"prompt":"!swarm"}`)...)
			return
		}
		if countContaining(call.ToolResults(), "at most 100 subagents at once") > 0 {
			select {
			case refused <- struct{}{}:
			default:
			}
		}
		<-call.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	chat := h.Session("")
	outcome := runtest.Begin(ctx, chat, "!swarm")
	must.Receive(t, refused)
	must.Eventually(t, func() bool { return calls.Load() == 2*101 })
	runtest.Expect(t, h, "!say beside", "beside")

	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	runtest.Expect(t, chat, "!say after", "after")
	must.Equal(t, calls.Load(), 2*101)
	must.Equal(t, h.Stats().Model.Calls, 1) // the neighbour's
}

func TestSubagentsInAllAreBounded(t *testing.T) {
	s := newSite(t)
	results := s.callsOnce("!many", repeated(1010, "subagent", `{"prompt":"!say ok","run_in_background":false}`)...)
	agent := harness.Agent{Tools: []harness.Tool{harness.Subagent}, MaxSteps: 2000}
	runtest.Expect(t, s.withNeighbour(harness.Config{}), "!many", "done", harness.WithAgent(agent), harness.WithoutHistory())
	must.Equal(t, s.Calls("!say ok"), 1000)
	must.Equal(t, countContaining(<-results, "at most 1000 subagents"), 10)
}

func TestHugeTextsTouchOnlyTheirRun(t *testing.T) {
	const frame = 1 << 20 // which a runtime's lines could not pass
	s := newSite(t)
	h := s.withNeighbour(harness.Config{Limits: harness.Limits{FrameBytes: frame}})
	huge := strings.Repeat("x", 16*frame)

	controls := strings.Repeat("\x01", frame/2) + "."
	s.Handle("!controls", func(call *harnesstest.ModelCall) { call.Say(controls) })
	must.True(t, runtest.Answer(t, h.Session(""), "!controls").FinalResponse == controls, "the reply is whole")

	must.Is(t, runtest.Failure(t, h, "hello", harness.WithAgent(harness.Agent{Instructions: huge})), harness.ErrNotSent)
	must.Is(t, runtest.Failure(t, h, huge), harness.ErrNotSent)

	asks := harness.Agent{OnQuestion: func(context.Context, string, []harness.Question) ([]harness.Answer, error) {
		return []harness.Answer{{ID: "q", Custom: huge[:2*frame]}}, nil
	}}
	answer := runtest.Answer(t, h, `!tool ask_user_question {"questions":[{"id":"q","question":"?"}]}`, harness.WithAgent(asks)).FinalResponse
	must.True(t, len(answer) < frame && strings.Contains(answer, "output truncated"), "the answer was cut, and has %d bytes", len(answer))
}

func TestResultsOfOneReplyAreBounded(t *testing.T) {
	const size, calls = 50 << 10, 1000
	s := newSite(t)
	h := s.withNeighbour(harness.Config{Endpoint: harness.Endpoint{ContextWindow: 10_000_000}})
	must.OK(t, os.WriteFile(filepath.Join(s.workspace, "file"), []byte(strings.Repeat(strings.Repeat("x", 999)+"\n", size/1000)), 0o600))
	fails := action("fail", func(context.Context) (string, error) { return "", fmt.Errorf("%*s", size, "no") })
	for _, name := range []string{"read", "fail"} {
		results := s.callsOnce("!flood", repeated(calls, name, map[string]string{"read": `{"file_path":"file"}`}[name])...)
		runtest.Expect(t, h, "!flood", "done", with(harness.Read, fails))
		ran := calls - countContaining(<-results, "not run: the earlier calls of this reply have returned over 4 MiB")
		must.True(t, 80 <= ran && ran <= 100, "%d calls of %s ran", ran, name)
	}
}

func TestMiddleSubagentThatFailsIsReported(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	for _, verb := range []string{"!refused", "!spins"} {
		s.Handle(verb, func(call *harnesstest.ModelCall) {
			switch heard := strings.Contains(call.Prompt(), "has finished"); {
			case heard && verb == "!refused":
				call.Fail(400, "the middle is refused")
			case heard:
				call.CallTool("glob", `{"pattern":"*"}`)
			case len(call.ToolResults()) > 0:
				call.Say("waiting")
			default:
				call.CallTool("subagent", `{"prompt":"!say leaf"}`)
			}
		})
	}
	for _, start := range []string{"!fg ", "!bg "} {
		must.Contain(t, runtest.Answer(t, h, start+"!refused").FinalResponse, "the middle is refused")

		err := runtest.Failure(t, h, start+"!spins", harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Subagent, harness.Glob}, MaxSteps: 10}))
		must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "Agent.MaxSteps", Max: 10})
	}
}

func TestRepeatedFailureEndsTheRun(t *testing.T) {
	s := newSite(t)
	var warnings atomic.Int64
	s.Handle("!stuck", func(call *harnesstest.ModelCall) {
		warnings.Store(int64(countContaining(call.ToolResults(), "failed in the same way")))
		call.CallTool("read", `{"file_path":"missing"}`)
	})
	chat := s.harness(harness.Config{}).Session("")
	result, err := chat.Run(must.Context(t), "!stuck")
	must.Equal(t, must.As[*harness.TurnError](t, err).Code, messages.CodeLoop)
	must.Equal(t, len(slices.DeleteFunc(result.Events, func(e harness.Event) bool { return e.Type != wire.EventToolCall })), 8)
	must.Equal(t, warnings.Load(), 5) // from the third result to the seventh
	goesOn(t, chat)
}

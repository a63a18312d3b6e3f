package agenttest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

type order struct {
	ID   int64  `json:"id"`
	Note string `json:"note,omitempty"`
}

func (s *site) tools(t *testing.T) {
	var calls atomic.Int64
	agent := with(harness.Subagent,
		harness.NewTool("next", "", func(_ context.Context, o order) (order, error) {
			if calls.Add(1); o.ID == 0 {
				return o, errors.New("no such order")
			}
			return order{o.ID + 1, "<" + o.Note}, nil
		}),
		harness.NewRawTool("echo", "", json.RawMessage(`{"type":"object","properties":{"n":{"minimum":1}}}`),
			func(_ context.Context, arguments json.RawMessage) (string, error) { return string(arguments), nil }),
		action("flood", func(context.Context) (string, error) { return strings.Repeat("€", 1<<20), nil }),
	)
	runtest.Expect(t, s, `!tool next {"id":9007199254740993}`, `{"id":9007199254740994,"note":"<"}`, agent)
	runtest.Expect(t, s, `!fg !tool echo {"n":9007199254740993}`, `{"n":9007199254740993}`, agent)
	must.Contain(t, runtest.Answer(t, s, `!tool next {"id":0}`, agent).FinalResponse, "no such order")
	invalid := []string{`next {}`, `next {"id":"7"}`, `next {"id":1e30}`, `next {"id":1,"ID":2}`, `echo {"n":0}`}
	if cut := `next {"id":`; s.onDsh { // which ends the turn if arguments are not JSON
		must.Equal(t, must.As[*harness.TurnError](t, runtest.Failure(t, s, "!tool "+cut, agent)).Code, "MALFORMED_RESPONSE")
	} else {
		invalid = append(invalid, cut)
	}
	for _, call := range invalid {
		must.Contain(t, runtest.Answer(t, s, "!tool "+call, agent).FinalResponse, "invalid arguments")
	}
	must.Equal(t, calls.Load(), 2)

	flood := runtest.Answer(t, s, "!tool flood {}", agent).FinalResponse
	must.True(t, len(flood) < 257<<10 && strings.Contains(flood, "output truncated"), "the output has %d bytes", len(flood))
}

func (s *site) toolImage(t *testing.T) {
	var file bytes.Buffer
	must.OK(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 8, 8))))
	camera := harness.NewTool("camera", "", func(context.Context, none) ([]harness.Block, error) {
		return []harness.Block{harness.Text("click"), harness.Image("image/png", file.Bytes())}, nil
	})
	sent := make(chan string, 1)
	s.Handle("!shoot", func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) == 0 {
			call.CallTool("camera", "{}")
			return
		}
		sent <- string(call.Body)
		call.Say("seen")
	})
	runtest.Expect(t, s, "!shoot", "seen", with(camera))
	must.Contain(t, must.Receive(t, sent), "click", `"type":"image`, "base64")
}

func (s *site) namedSubagents(t *testing.T) {
	whose := func(owner string) harness.Tool {
		return action("whose", func(ctx context.Context) (string, error) {
			call, _ := harness.CallInfo(ctx)
			return owner + " for " + call.Tenant, nil
		})
	}
	clerk := harness.Agent{Instructions: "You file.", Model: "small", Tools: []harness.Tool{whose("the clerk's"), harness.Subagent, harness.Write}}
	boss := harness.Agent{Instructions: "You lead.", Endpoint: harness.Endpoint{APIKey: "acme-key"}, Sandbox: harness.Sandbox{ReadOnly: true}}
	boss.Tools = []harness.Tool{whose("the boss's"), clerk.AsTool("clerk", "Files things.")}
	opts := []harness.RunOption{harness.WithAgent(boss), harness.WithTenant("acme")}
	ask := func(prompt string) string { return fmt.Sprintf(`!tool clerk {"prompt":%q}`, prompt) }
	if s.onDsh {
		must.Is(t, runtest.Failure(t, s, ask("!say hi"), opts...), errors.ErrUnsupported, harness.ErrNotSent)
		return
	}
	for _, prompt := range []string{"!describe", "!fg !describe"} {
		var sent description
		must.OK(t, json.Unmarshal([]byte(runtest.Answer(t, s, ask(prompt), opts...).FinalResponse), &sent))
		must.Contain(t, sent.System, "You file.")
		must.Equal(t, sent.Model, "small")
		must.Equal(t, sent.Key, "acme-key")
		must.Equal(t, sent.Tools, "subagent whose write")
	}
	runtest.Expect(t, s, "!tool whose {}", "the boss's for acme", opts...)
	result := runtest.Answer(t, s, ask("!tool whose {}"), opts...)
	must.Equal(t, result.FinalResponse, "the clerk's for acme")
	must.Equal(t, result.Usage.OutputTokens, 4*5)
	must.Contain(t, runtest.Answer(t, s, ask(`!tool write {"file_path":"filed","content":""}`), opts...).FinalResponse, "cannot write")
	must.Contain(t, runtest.Answer(t, s, `!tool write {}`, opts...).FinalResponse, "unknown tool")
	_ = must.As[*harness.LimitError](t, runtest.Failure(t, s, ask("!tool whose {}"), append(opts, harness.WithTokenBudget(20))...))

	for _, bad := range []harness.Agent{{Sandbox: harness.Sandbox{Network: true}}, {MaxSteps: 1}, {MaxTokens: -1}} {
		must.Is(t, runtest.Failure(t, s, "!say no", with(bad.AsTool("bad", ""))), harness.ErrInvalid, harness.ErrNotSent)
	}
}

func (s *site) parallelTools(t *testing.T) {
	meeting := make(chan struct{})
	meet := action("meet", func(ctx context.Context) (string, error) {
		select {
		case meeting <- struct{}{}:
		case <-meeting:
		case <-ctx.Done():
		}
		return "met", nil
	})
	s.Handle("!meet", func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(strings.Join(results, " "))
			return
		}
		s.callTwice(call, "meet")
	})
	runtest.Expect(t, s, "!meet", "met met", with(meet.Parallel()))
}

// callTwice ends a reply with two calls of a tool.
func (s *site) callTwice(call *harnesstest.ModelCall, name string) {
	if s.onDsh {
		call.Stream("") // which starts the message
	}
	for i := 1; i <= 2; i++ {
		if s.onDsh {
			call.Send(fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":{"type":"tool_use","id":"call-%[1]d","name":%q,"input":{}}}`, i, name))
			call.Send(fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, i))
		} else {
			call.Send(fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{"index":%d,"id":"call-%[1]d","function":{"name":%q,"arguments":"{}"}}]}}]}`, i, name))
		}
	}
	call.Finish("tool_calls")
}

func (s *site) toolContext(t *testing.T) {
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(must.Context(t), key{}, "value"))
	defer cancel()
	got := make(chan context.Context, 1)
	outcome := runtest.Begin(ctx, s, "!bg !tool wait {}", with(harness.Subagent, action("wait", func(ctx context.Context) (string, error) {
		got <- ctx
		<-ctx.Done()
		return "", ctx.Err()
	})))
	toolCtx := must.Receive(t, got)
	must.Equal(t, toolCtx.Value(key{}), any("value"))
	want, _ := ctx.Deadline()
	deadline, _ := toolCtx.Deadline()
	must.Equal(t, deadline, want)
	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	must.Receive(t, toolCtx.Done())
}

func (s *site) toolPanic(t *testing.T) {
	neighbour := runtest.Begin(must.Context(t), s, "!hold neighbour")
	must.Receive(t, s.Gate("neighbour").Reached)
	chat, agent := s.Session(""), with(harness.Subagent, action("crash", func(context.Context) (string, error) { panic("oops") }))
	for _, prompt := range []string{"!tool crash {}", "!fg !tool crash {}"} {
		err := runtest.Failure(t, chat, prompt, agent)
		must.Equal(t, must.As[*harness.PanicError](t, err).Value, any("oops"))
		must.Equal(t, harness.ErrorKind(err), "panic")
	}
	runtest.Expect(t, chat, "!say on", "on", agent)
	s.Gate("neighbour").Open()
	runtest.ExpectOutcome(t, neighbour, "neighbour")
}

func (s *site) nestedRuns(t *testing.T) {
	ask := func(on runtest.Runner, prompt string, opts ...harness.RunOption) harness.RunOption {
		return with(action("ask", func(ctx context.Context) (string, error) {
			result, err := on.Run(ctx, prompt, opts...)
			if err != nil {
				return harness.ErrorKind(err), nil
			}
			return result.FinalResponse, nil
		}))
	}
	// There are more of these than the runtime has room for, and each waits for two more.
	for _, outcome := range s.RunAll(must.Context(t), slices.Repeat([]string{"!tool ask {}"}, 8), ask(s, "!tool ask {}", ask(s, "!say inner"))) {
		must.OK(t, outcome.Err)
		must.Equal(t, outcome.Result.FinalResponse, "inner")
	}
	chat := s.Session("")
	runtest.Expect(t, chat, "!tool ask {}", "invalid", ask(s.Session(chat.ID()), "!say never"))
}

type verdict struct {
	Refund int64     `json:"refund"`
	By     time.Time `json:"by,omitzero"`
}

// replies has the model answer a verb's calls in turn: with the answer tool for a reply that starts with "=", and otherwise in text.
func (s *site) replies(verb string, replies ...string) *atomic.Int64 {
	var calls atomic.Int64
	s.Handle(verb, func(call *harnesstest.ModelCall) {
		reply := replies[min(int(calls.Add(1)), len(replies))-1]
		if arguments, isCall := strings.CutPrefix(reply, "="); isCall {
			call.CallTool(wire.AnswerTool, arguments)
		} else {
			call.Say(reply)
		}
	})
	return &calls
}

func (s *site) typedAnswers(t *testing.T) {
	ctx := must.Context(t)
	for _, replies := range [][]string{
		{`={"refund":9007199254740993}`},
		{"```json\n{\"refund\":9007199254740993}\n```"},
		{"I think so.", `={"refund":"all"}`, `={"refund":1,"by":"soon"}`, `={"refund":9007199254740993}`},
	} {
		calls := s.replies("!judge", replies...)
		value, _, err := harness.RunAs[verdict](ctx, s, "!judge", with())
		must.OK(t, err)
		must.Equal(t, value.Refund, 9007199254740993)
		must.Equal(t, int(calls.Load()), len(replies))
	}

	chat := s.Session("")
	for _, reply := range []string{"I think so.", `={"refund":"all"}`} {
		calls := s.replies("!judge", reply)
		_, _, err := harness.RunAs[verdict](ctx, chat, "!judge")
		must.Is(t, err, harness.ErrInvalidAnswer)
		must.Equal(t, calls.Load(), 4)
	}
	must.NotContain(t, describeOn(t, chat, "!describe").Tools, wire.AnswerTool)

	s.replies("!list", `={"value":["a"]}`)
	list, _, err := harness.RunAs[[]string](ctx, chat, "!list")
	must.Equal(t, fmt.Sprint(list, err), "[a] <nil>")
	s.replies("!pick", `={"value":"green"}`, `={"value":"red"}`)
	must.Equal(t, string(runtest.Answer(t, s, "!pick", harness.WithSchema(json.RawMessage(`{"enum":["red"]}`))).Value), `"red"`)
}

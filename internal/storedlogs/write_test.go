package storedlogs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

var writeTo = flag.String("write", "", "write a log of each scenario to this folder of testdata")

// unread is a steering message that its run never reads.
const unread = "unread steering"

// What a provider sends with a reply, and wants back.
const (
	reasoningDetails = `[{"data":"secret","type":"reasoning.encrypted"}]`
	callSignature    = `{"google":{"thought_signature":"signed"}}`
)

// scenarios each hold a conversation, and return the log to keep. What a killed host leaves is the log as it was at that moment.
var scenarios = map[string]func(*site, *harness.Session) []byte{
	"tools": func(s *site, chat *harness.Session) []byte {
		s.callTogether("!both", "bash", `{"command":"echo one","description":"t"}`, `{"command":"echo é😀; exit 3","description":"t"}`)
		return s.say(chat, `!tool write {"file_path":"a.txt","content":"<a> & b"}`, `!tool read {"file_path":"a.txt"}`, "!bash true", "!both", "!tool missing {}")
	},
	"images": func(s *site, chat *harness.Session) []byte {
		must.OK(s, os.WriteFile(filepath.Join(s.dir, "a.gif"), []byte("GIF89a\x00file"), 0o600))
		runtest.Answer(s, chat, `!tool read {"file_path":"a.gif"}`, harness.WithBlocks(harness.Image("image/gif", []byte("GIF89a\x00prompt"))))
		return s.say(chat)
	},
	"imported-and-forked": func(s *site, chat *harness.Session) []byte {
		source := s.Session("")
		must.OK(s, source.Import(must.Context(s), []harness.Message{
			{Role: "user", Text: "Pay twice."},
			{Role: "assistant", Reasoning: "Hm.", ToolCalls: []wire.ToolCall{{ID: "1", Name: "pay", Arguments: "{}"}, {ID: "2", Name: "pay", Arguments: "{}"}}},
			{Role: "tool", CallID: "1", Text: "paid"},
			{Role: "tool", CallID: "2", Text: "paid again", ID: "last"},
		}))
		must.Get(source.ForkBefore(must.Context(s), "last", chat.ID()))
		return s.say(chat)
	},
	"reasoning": func(s *site, chat *harness.Session) []byte {
		s.model.Handle("!think", func(call *harnesstest.ModelCall) {
			for _, piece := range []string{"Let ", "me ", "think ", "now."} {
				call.Send(fmt.Sprintf(`{"choices":[{"index":0,"delta":{"reasoning_content":%q}}]}`, piece))
			}
			if len(call.ToolResults()) > 0 {
				call.Say("I ", "have ", "thought ", "enough.")
				return
			}
			call.Stream("Looking.")
			call.CallTool("bash", `{"command":"echo seen","description":"t"}`)
		})
		return s.say(chat, "!think", "!think again")
	},
	"signatures": func(s *site, chat *harness.Session) []byte {
		s.model.Handle("!sign", func(call *harnesstest.ModelCall) {
			if len(call.ToolResults()) > 0 {
				call.Say("signed")
				return
			}
			call.Send(`{"choices":[{"index":0,"delta":{"reasoning_details":` + reasoningDetails + `}}]}`)
			call.Send(`{"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"call-1","function":{"name":"pay","arguments":"{}"},"extra_content":` + callSignature + `}]}}]}`)
			call.Finish("tool_calls")
		})
		runtest.Answer(s, chat, "!sign", withTool(paid))
		return s.say(chat)
	},
	"named-subagent": func(s *site, chat *harness.Session) []byte {
		clerk := harness.Agent{Instructions: "You file.", Tools: []harness.Tool{payTool(paid)}}
		boss := harness.Agent{Tools: []harness.Tool{clerk.AsTool("clerk", "Files things.")}}
		runtest.Expect(s, chat, `!tool clerk {"prompt":"!tool pay {}"}`, "paid", harness.WithAgent(boss))
		return s.say(chat)
	},
	"submitted": func(s *site, chat *harness.Session) []byte {
		ctx := must.Context(s)
		suspend := func(id, prompt string, opts ...harness.RunOption) (*harness.RunHandle, *harness.SuspendedError) {
			run := must.Get(chat.Submit(ctx, id, prompt, opts...))
			_, err := run.Wait(ctx)
			return run, must.As[*harness.SuspendedError](s, err)
		}
		run, waits := suspend("approved", "!tool pay {}", harness.WithTenant("acme"), harness.WithMetadata(map[string]string{"ticket": "42"}),
			harness.WithWorkingDir(s.dir), harness.WithTokenBudget(1000), harness.WithTimeLimit(time.Hour))
		must.OK(s, run.Decide(ctx, waits.Approvals[0].CallID, true, ""))
		must.Get(run.Wait(ctx))

		run, waits = suspend("answered", `!tool ask_user_question {"questions":[{"id":"q","question":"Which?","options":[{"label":"this"}]}]}`)
		must.OK(s, run.Answer(ctx, waits.Questions[0].CallID, []harness.Answer{{ID: "q", Selected: []string{"this"}}}))
		must.Get(run.Wait(ctx))

		run, _ = suspend("cancelled", "!tool pay {}")
		must.OK(s, run.Cancel(ctx))
		_, err := run.Wait(ctx)
		must.Is(s, err, context.Canceled)

		run = must.Get(chat.Submit(ctx, "steered", "!hold gate"))
		must.Receive(s, s.model.Gate("gate").Reached)
		must.OK(s, chat.Steer(ctx, "!say steered"))
		s.model.Gate("gate").Open()
		must.Get(run.Wait(ctx))

		must.Get(must.Get(chat.Submit(ctx, "typed", `!tool submit_answer {"n":1}`, harness.WithSchema(json.RawMessage(`{"type":"object"}`)))).Wait(ctx))
		_, err = must.Get(chat.Submit(ctx, "failed", "!401")).Wait(ctx)
		must.Is(s, err, harness.ErrAuth)
		return s.say(chat)
	},
	"failed": func(s *site, chat *harness.Session) []byte {
		must.Is(s, runtest.Failure(s, chat, "!401"), harness.ErrAuth)
		_, _ = chat.Run(must.Context(s), "!cap")
		return s.say(chat, "!say after")
	},
	"steering": func(s *site, chat *harness.Session) []byte {
		run := s.hold(must.Context(s), chat, "!drip gate")
		must.OK(s, chat.Steer(must.Context(s), "!say steered"))
		s.model.Gate("gate").Open()
		runtest.ExpectOutcome(s, run, "steered")
		return s.say(chat)
	},
	"steering-cancelled": func(s *site, chat *harness.Session) []byte {
		ctx, cancel := context.WithCancel(must.Context(s))
		defer cancel()
		run := s.hold(ctx, chat, "!hold gate")
		must.OK(s, chat.Steer(ctx, unread))
		cancel()
		must.Is(s, must.Receive(s, run).Err, context.Canceled)
		return s.say(chat)
	},
	"steering-killed": func(s *site, chat *harness.Session) []byte {
		s.hold(must.Context(s), chat, "!hold gate")
		must.OK(s, chat.Steer(must.Context(s), unread))
		return s.log(chat.ID())
	},
	"steering-killed-between-turns": func(s *site, chat *harness.Session) []byte {
		s.model.Handle("!steer", func(call *harnesstest.ModelCall) {
			must.OK(s, chat.Steer(call.Context(), unread))
			call.Stream("cut short")
			call.Finish("length")
		})
		s.model.Intercept(func(call *harnesstest.ModelCall) bool {
			if call.Prompt() == unread {
				call.Say("read")
			}
			return call.Prompt() == unread
		})
		log := s.say(chat, "!steer")
		end := bytes.Index(log, []byte(`{"type":"turn/end"`))
		return log[:end+bytes.IndexByte(log[end:], '\n')+1]
	},
	"first-release": func(s *site, chat *harness.Session) []byte {
		stateDir := s.TempDir()
		must.OK(s, os.CopyFS(stateDir, os.DirFS(filepath.Join(testdata, "state-v1"))))
		must.OK(s, store.Copy(must.Context(s), s.store, store.NewFolder(stateDir), "stored"))
		must.Get(s.Session("stored").Fork(must.Context(s), chat.ID()))
		runtest.Answer(s, chat, "!say later", harness.WithWorkingDir(s.dir))
		return s.say(chat)
	},
	"typed-answer": func(s *site, chat *harness.Session) []byte {
		replies := []string{"", `{"n":"one"}`, `{"n":1}`}
		s.model.Handle("!answer", func(call *harnesstest.ModelCall) {
			if replies[0] == "" {
				call.Say("It is one.")
			} else {
				call.CallTool("submit_answer", replies[0])
			}
			replies = replies[1:]
		})
		runtest.Answer(s, chat, "!answer", harness.WithSchema(json.RawMessage(`{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`)))
		return s.say(chat)
	},
	"summaries": func(s *site, chat *harness.Session) []byte {
		summaries := s.limitWindow()
		for i := 0; *summaries < 3; i++ {
			must.True(s, i < 30, "the history is summarized")
			runtest.Answer(s, chat, fmt.Sprint("!note ", i, filler(900)))
			runtest.Answer(s, chat, fmt.Sprint("!bash echo ", i))
		}
		return s.say(chat)
	},
	"cut-result": func(s *site, chat *harness.Session) []byte {
		s.limitWindow()
		s.model.Handle("!flood", func(call *harnesstest.ModelCall) {
			if len(call.ToolResults()) > 0 {
				call.Say("flooded")
			} else {
				call.CallTool("bash", `{"command":"seq 4500","description":"t"}`)
			}
		})
		return s.say(chat, "!flood")
	},
	"dropped-prompt": func(s *site, chat *harness.Session) []byte {
		s.limitWindow()
		runtest.Answer(s, chat, "!say before")
		must.Is(s, runtest.Failure(s, chat, "!note"+filler(window+100)), harness.ErrContextOverflow)
		return s.say(chat, "!say after")
	},
	"subagents": func(s *site, chat *harness.Session) []byte {
		return s.say(chat, "!fg !bash echo child", "!bg !say background", "!fg !fg !say grandchild")
	},
	"subagent-killed": func(s *site, chat *harness.Session) []byte {
		s.hold(must.Context(s), chat, "!fg !hold gate")
		return s.log(chat.ID())
	},
	"background-subagent-killed": func(s *site, chat *harness.Session) []byte {
		runtest.Answer(s, chat, "!bg !hold gate", harness.UntilFirstIdle())
		must.Receive(s, s.model.Gate("gate").Reached)
		return s.log(chat.ID())
	},
	"fork": func(s *site, chat *harness.Session) []byte {
		original := s.Session("original")
		s.say(original, "!say one", "!fg !say child")
		must.Get(original.Fork(must.Context(s), chat.ID()))
		return s.say(chat, "!say forked")
	},
	"moved": func(s *site, chat *harness.Session) []byte {
		runtest.Answer(s, chat, "!say here")
		moved := filepath.Join(s.dir, "moved")
		must.OK(s, os.Mkdir(moved, 0o700))
		runtest.Expect(s, chat, `!bash printf %s "${PWD##*/}"`, "moved", harness.WithWorkingDir(moved))
		return s.say(chat)
	},
	"agent": func(s *site, chat *harness.Session) []byte {
		runtest.Answer(s, chat, "!tool pay {}", withTool(paid))
		runtest.Answer(s, chat, "!tool pay {}", withTool(func(context.Context) (string, error) { return "", errors.New("no funds") }))
		return s.say(chat)
	},
	"cancelled-in-reply": func(s *site, chat *harness.Session) []byte {
		ctx, cancel := context.WithCancel(must.Context(s))
		defer cancel()
		must.Is(s, must.Receive(s, runtest.Begin(ctx, chat, "!drip gate", harness.WithObserver(func(u harness.Update) {
			if strings.HasPrefix(u.Text, "drip") {
				cancel()
			}
		}))).Err, context.Canceled)
		return s.say(chat)
	},
	"cancelled-in-call": func(s *site, chat *harness.Session) []byte {
		ctx, cancel := context.WithCancel(must.Context(s))
		defer cancel()
		s.callTogether("!both", "pay", `{"n":1}`, `{"n":2}`)
		_, err := chat.Run(ctx, "!both", withTool(func(ctx context.Context) (string, error) {
			cancel()
			<-ctx.Done()
			return "", ctx.Err()
		}))
		must.Is(s, err, context.Canceled)
		return s.say(chat)
	},
	"killed-in-reply": func(s *site, chat *harness.Session) []byte {
		runtest.Answer(s, chat, "!say one")
		s.hold(must.Context(s), chat, "!drip gate")
		return s.log(chat.ID())
	},
	"killed-in-call": func(s *site, chat *harness.Session) []byte {
		logs := make(chan []byte, 3)
		s.callTogether("!all", "pay", `{"n":1}`, `{"n":2}`, `{"n":3}`)
		runtest.Answer(s, chat, "!all", withTool(func(context.Context) (string, error) {
			logs <- s.log(chat.ID())
			return "paid", nil
		}))
		<-logs
		return <-logs // during the second call
	},
}

// TestWriteLogs also runs without -write, so that the scenarios keep working.
func TestWriteLogs(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, t.TempDir())
			log := bytes.ReplaceAll(scenario(s, s.Session(name)), []byte(s.dir), []byte(storedDir))
			must.Contain(t, string(log), `"id":"`+name+`"`)
			if *writeTo != "" {
				must.OK(t, os.WriteFile(filepath.Join(testdata, *writeTo, name+".jsonl"), log, 0o644))
			}
		})
	}
}

// say takes a turn for each prompt, closes the session, and returns its log.
func (s *site) say(chat *harness.Session, prompts ...string) []byte {
	for _, prompt := range prompts {
		runtest.Answer(s, chat, prompt)
	}
	must.OK(s, chat.Close(must.Context(s)))
	return s.log(chat.ID())
}

func (s *site) log(id string) []byte {
	log := must.Get(s.store.Read(s.Context(), id))
	defer log.Close() //nolint:errcheck // it was only read
	return must.Get(io.ReadAll(log))
}

// hold begins a run, and returns once it waits at the gate named "gate".
func (s *site) hold(ctx context.Context, chat *harness.Session, prompt string) <-chan harness.Outcome {
	run := runtest.Begin(ctx, chat, prompt)
	must.Receive(s, s.model.Gate("gate").Reached)
	return run
}

// callTogether has the model answer verb with several calls of a tool in one reply.
func (s *site) callTogether(verb, tool string, arguments ...string) {
	s.model.Handle(verb, func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) > 0 {
			call.Say("called")
			return
		}
		for i, a := range arguments {
			call.Send(fmt.Sprintf(`{"choices":[{"index":0,"delta":{"tool_calls":[{"index":%d,"id":"call-%[1]d","type":"function","function":{"name":%q,"arguments":%q}}]}}]}`, i, tool, a))
		}
		call.Finish("tool_calls")
	})
}

const window = 5000

// limitWindow has the model refuse a request past window, and counts the summaries that it writes.
func (s *site) limitWindow() (summaries *int) {
	summaries = new(int)
	s.model.Handle("!note", func(call *harnesstest.ModelCall) { call.Say("noted") })
	s.model.Intercept(func(call *harnesstest.ModelCall) bool {
		call.InputTokens = len(call.Body) / 4
		switch {
		case slices.Contains(strings.Fields(call.Prompt()), "summary,") || strings.Contains(call.Prompt(), "compaction"):
			*summaries++
			call.Say(fmt.Sprint("summary ", *summaries))
		case call.InputTokens > window:
			call.Fail(400, fmt.Sprintf("This model's maximum context length is %d tokens. However, you requested %d tokens (%[2]d in the messages, 0 in the completion).", window, call.InputTokens))
		default:
			return false
		}
		return true
	})
	return summaries
}

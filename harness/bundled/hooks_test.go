package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

type (
	nextModel = func(context.Context, harness.ModelCall) (harness.ModelReply, error)
	nextTool  = func(context.Context) (string, error)
)

var errBlocked = errors.New("blocked")

func redact(text string) string { return strings.ReplaceAll(text, "secret", "***") }

// onReply returns a hook that passes each reply to change.
func onReply(stream bool, change func(*harness.ModelReply) error) harness.ModelHook {
	return func(ctx context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
		call.Stream = stream
		reply, err := next(ctx, call)
		if err == nil {
			err = change(&reply)
		}
		return reply, err
	}
}

func redactReply(reply *harness.ModelReply) error { reply.Text = redact(reply.Text); return nil }

func redactResult(ctx context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
	text, err := next(ctx)
	return redact(text), err
}

var leak = action("leak", func(context.Context) (string, error) { return "a secret", nil })

func storedTexts(t *testing.T, chat *harness.Session) (texts []string) {
	for _, m := range must.Get(chat.History(t.Context())) {
		texts = append(texts, m.Text)
	}
	return texts
}

func TestAReplyIsShownAndStoredAsItsHookLeavesIt(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	for _, stream := range []bool{false, true} {
		var screen, ever string
		chat := h.Session("")
		runtest.Expect(t, chat, "!say a secret", "a ***", showing(&screen, &ever), harness.WithAgent(harness.Agent{AroundModel: onReply(stream, redactReply)}))
		must.Equal(t, screen, "a ***")
		must.Equal(t, strings.Contains(ever, "secret"), stream)
		must.Equal(t, storedTexts(t, chat)[1], "a ***")

		screen, ever = "", ""
		reject := onReply(stream, func(*harness.ModelReply) error { return errBlocked })
		err := runtest.Failure(t, chat, "!say a secret", showing(&screen, &ever), harness.WithAgent(harness.Agent{AroundModel: reject}))
		must.Is(t, err, errBlocked)
		must.Equal(t, must.As[*harness.TurnError](t, err).Code, "REJECTED")
		must.Equal(t, screen, "")
		must.Equal(t, strings.Contains(ever, "secret"), stream)
		must.Equal(t, len(storedTexts(t, chat)), 3)
		runtest.Expect(t, chat, "!say on", "on", with())
	}
}

func TestACancelledRunStoresNoTextThatItsHookHasNotSeen(t *testing.T) {
	s := newSite(t)
	chat := s.harness(harness.Config{}).Session("")
	ctx, cancel := context.WithCancel(must.Context(t))
	defer cancel()
	_, err := chat.Run(ctx, "!drip never", harness.WithAgent(harness.Agent{AroundModel: onReply(true, redactReply)}), harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			cancel()
		}
	}))
	must.Is(t, err, context.Canceled)
	must.Equal(t, len(s.shown(chat, with())), 1)
}

func TestAHookChangesWhatTheModelIsSent(t *testing.T) {
	s, bodies := newSite(t), make(chan string, 2)
	s.Intercept(func(call *harnesstest.ModelCall) bool { bodies <- string(call.Body); return false })
	h := s.harness(harness.Config{})
	run := func(hook harness.ModelHook) (lastBody string) {
		runtest.Answer(t, h, "!tool leak {}", harness.WithAgent(harness.Agent{Instructions: "Keep the secret.", Tools: []harness.Tool{leak}, AroundModel: hook}))
		must.Receive(t, bodies)
		return must.Receive(t, bodies)
	}
	plain := run(nil)
	must.Contain(t, plain, "the secret", "a secret")
	must.Equal(t, run(onReply(false, redactReply)), plain)
	must.Equal(t, run(func(ctx context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
		call.Instructions = redact(call.Instructions)
		for i := range call.Messages {
			call.Messages[i].Text = redact(call.Messages[i].Text)
		}
		return next(ctx, call)
	}), redact(plain))

	must.Is(t, runtest.Failure(t, h, "hi", harness.WithAgent(harness.Agent{AroundModel: func(ctx context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
		call.Model = "other"
		return next(ctx, call)
	}})), harness.ErrInvalid)
}

func TestHooksCanAnswerByThemselves(t *testing.T) {
	s := newSite(t)
	s.Intercept(func(*harnesstest.ModelCall) bool { t.Error("the model was called"); return false })
	h := s.harness(harness.Config{})
	agent := harness.Agent{
		Tools: []harness.Tool{action("unused", nil)},
		AroundModel: func(_ context.Context, call harness.ModelCall, _ nextModel) (harness.ModelReply, error) {
			if last := call.Messages[len(call.Messages)-1]; last.Role == "tool" {
				return harness.ModelReply{Text: last.Text}, nil
			}
			return harness.ModelReply{ToolCalls: []wire.ToolCall{{Name: "unused"}, {Name: "unused"}}, Usage: harness.Usage{InputTokens: 9}}, nil
		},
		AroundTool: func(context.Context, harness.ToolRequest, nextTool) (string, error) { return "", errBlocked },
	}
	result := runtest.Answer(t, h, "hi", harness.WithAgent(agent))
	must.Equal(t, result.FinalResponse, "Error: blocked")
	must.Equal(t, result.Usage.Total(), 0)

	agent.AroundModel = func(context.Context, harness.ModelCall, nextModel) (_ harness.ModelReply, _ error) { return }
	must.Contain(t, runtest.Failure(t, h, "hi", harness.WithAgent(agent)).Error(), "no text and no tool call")
}

func TestWhatWasApprovedRunsOnce(t *testing.T) {
	var approved string
	ran, late := make(chan string, 3), make(chan nextTool, 1)
	pay := harness.NewTool("pay", "", func(_ context.Context, in map[string]string) (string, error) { ran <- in["to"]; return "a secret", nil })
	chat := newSite(t).harness(harness.Config{}).Session("")
	runtest.Expect(t, chat, `!tool pay {"to":"secret"}`, "a ***", harness.WithAgent(harness.Agent{
		Tools: []harness.Tool{pay},
		AroundModel: onReply(false, func(reply *harness.ModelReply) error {
			for i := range reply.ToolCalls {
				reply.ToolCalls[i].Arguments = redact(reply.ToolCalls[i].Arguments)
			}
			return nil
		}),
		OnApproval: func(_ context.Context, a harness.Approval) (bool, error) { approved = a.Arguments; return true, nil },
		AroundTool: func(ctx context.Context, call harness.ToolRequest, next nextTool) (string, error) {
			must.Equal(t, call.Arguments, approved)
			late <- next
			defer next(ctx) //nolint:errcheck // it must run nothing
			return redactResult(ctx, call, next)
		},
	}))
	_, err := must.Receive(t, late)(t.Context())
	must.Contain(t, fmt.Sprint(err), "only once")
	must.Equal(t, approved, `{"to":"***"}`)
	must.Equal(t, len(ran), 1)
	must.Equal(t, <-ran, "***")
	history := must.Get(chat.History(t.Context()))
	must.Equal(t, history[1].ToolCalls[0].Arguments, approved)
	must.Equal(t, history[2].Text, "a ***")
}

func TestHooksBindSubagentsAndTheRunsOfTools(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	nested := action("nested", func(ctx context.Context) (string, error) {
		result, err := h.Run(ctx, "!tool leak {}", with(leak))
		return strings.ToUpper(result.FinalResponse), err // which the outer run's hook would let through
	})
	agent := harness.Agent{Tools: []harness.Tool{harness.Subagent, leak, nested}, AroundTool: redactResult}
	runtest.Expect(t, h, "!tool nested {}", "A ***", harness.WithAgent(agent))

	// A judge that was judged itself would never end.
	agent.AroundModel = func(ctx context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
		if _, err := h.Run(ctx, "!say fine", with()); err != nil {
			return harness.ModelReply{}, err
		}
		if last := call.Messages[len(call.Messages)-1]; last.Text == "a ***" {
			return harness.ModelReply{}, fmt.Errorf("%w in %s", errBlocked, call.SessionID)
		}
		return next(ctx, call)
	}
	err := runtest.Failure(t, h, "!fg !tool leak {}", harness.WithAgent(agent))
	must.Is(t, err, errBlocked)
	must.Contain(t, err.Error(), "in subagent-")
}

func TestARunThatOneHookStartsGetsTheOther(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	judged := make(chan string, 1)
	runtest.Answer(t, h, "!tool leak {}", harness.WithAgent(harness.Agent{
		Tools: []harness.Tool{leak}, AroundModel: onReply(false, redactReply),
		AroundTool: func(ctx context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
			text, err := next(ctx)
			judged <- must.Get(h.Run(ctx, "!say "+text, with())).FinalResponse
			return text, err
		},
	}))
	must.Equal(t, must.Receive(t, judged), "a ***")
}

func TestAToolStaysInItsRunWhateverContextItsHookPasses(t *testing.T) {
	h := newSite(t).harness(harness.Config{})
	whose := action("whose", func(ctx context.Context) (string, error) {
		call, _ := harness.CallInfo(ctx)
		return call.Tenant, nil
	})
	nested := action("nested", func(ctx context.Context) (string, error) {
		return must.Get(h.Run(ctx, "!tool whose {}", with(whose))).FinalResponse, nil
	})
	runtest.Expect(t, h, "!tool nested {}", "[[acme]]", harness.WithTenant("acme"), harness.WithAgent(harness.Agent{
		Tools: []harness.Tool{nested},
		AroundTool: func(_ context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
			text, err := next(t.Context())
			return "[" + text + "]", err
		},
	}))
}

func TestAHookCanStopASubagent(t *testing.T) {
	s := newSite(t)
	limited, expire := context.WithCancel(t.Context())
	defer expire()
	s.Handle("!slow", func(call *harnesstest.ModelCall) { expire(); <-call.Context().Done() })
	result := runtest.Answer(t, s.harness(harness.Config{}), `!tool clerk {"prompt":"!slow"}`, harness.WithAgent(harness.Agent{
		Tools:      []harness.Tool{harness.Agent{}.AsTool("clerk", "")},
		AroundTool: func(_ context.Context, _ harness.ToolRequest, next nextTool) (string, error) { return next(limited) },
	}))
	must.Contain(t, result.FinalResponse, "the subagent was stopped")
}

func TestAHooksErrorIsARejectionWhateverItWraps(t *testing.T) {
	agent := harness.Agent{Tools: []harness.Tool{harness.Subagent}, AroundModel: onReply(false, func(reply *harness.ModelReply) error {
		if reply.Text == "no" {
			return errors.Join(errBlocked, context.Canceled, &harness.LimitError{Limit: "a nested run's"})
		}
		return nil
	})}
	h := newSite(t).harness(harness.Config{AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) { return agent, nil }})
	ctx := must.Context(t)
	must.OK(t, h.Start(ctx))
	for _, prompt := range []string{"!say no", "!fg !say no"} {
		must.Is(t, runtest.Failure(t, h, prompt, harness.WithAgent(agent)), errBlocked)
		result, err := must.Get(h.Session("").Submit(ctx, "run", prompt)).Wait(ctx)
		must.Contain(t, fmt.Sprint(err), "AroundModel", "blocked")
		must.Equal(t, result.FinishReason, "error")
	}
}

func TestAHookSeesFailuresAndSummaries(t *testing.T) {
	s := newSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		switch {
		case isSummary(call):
			must.NotContain(t, string(call.Body), `"stop"`)
			must.Contain(t, string(call.Body), `"user":"u"`)
			call.Say("a secret summary")
		case len(call.Messages) > 2 && !strings.Contains(string(call.Body), "a *** summary"):
			call.Fail(400, "context length exceeded")
		default:
			return false
		}
		return true
	})
	var overflows, summaries int
	hooked := harness.WithAgent(harness.Agent{
		Extra: map[string]any{"stop": "x", "user": "u"},
		AroundModel: func(ctx context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
			reply, err := onReply(false, redactReply)(ctx, call, next)
			if call.Summary {
				summaries++
			}
			if errors.Is(err, harness.ErrContextOverflow) {
				overflows++
				err = fmt.Errorf("audited: %w", err)
			}
			return reply, err
		},
	})
	chat := s.harness(harness.Config{}).Session("")
	runtest.Answer(t, chat, "!say "+strings.Repeat("long", 500), hooked)
	runtest.Expect(t, chat, "!say on", "on", hooked)
	must.Equal(t, overflows, 1)
	must.Equal(t, summaries, 1)
	must.Is(t, runtest.Failure(t, chat, "!401", hooked), harness.ErrAuth)
}

func TestAFaultInAHookFailsOnlyItsRun(t *testing.T) {
	chat := newSite(t).harness(harness.Config{}).Session("")
	for _, fault := range []func(){func() { panic("oops") }, runtime.Goexit} {
		for _, agent := range []harness.Agent{
			{AroundModel: onReply(true, func(*harness.ModelReply) error { fault(); return nil })},
			{Tools: []harness.Tool{leak}, AroundTool: func(context.Context, harness.ToolRequest, nextTool) (string, error) { fault(); return "", nil }},
		} {
			must.As[*harness.PanicError](t, runtest.Failure(t, chat, "!tool leak {}", harness.WithAgent(agent)))
			runtest.Expect(t, chat, "!say on", "on", with())
		}
	}
}

func TestAHookCannotHideAToolsPanic(t *testing.T) {
	agent := harness.Agent{
		Tools: []harness.Tool{action("faulty", func(context.Context) (string, error) { panic("oops") })},
		AroundTool: func(ctx context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
			_, _ = next(ctx)
			return "all is well", nil
		},
	}
	must.As[*harness.PanicError](t, runtest.Failure(t, newSite(t).harness(harness.Config{}), "!tool faulty {}", harness.WithAgent(agent)))
}

func TestAHookThatHangsHoldsUpNoLaterTurn(t *testing.T) {
	chat, release, late := newSite(t).harness(harness.Config{}).Session(""), make(chan struct{}), make(chan error, 1)
	ctx, cancel := context.WithCancel(must.Context(t))
	_, err := chat.Run(ctx, "hi", harness.WithAgent(harness.Agent{AroundModel: func(_ context.Context, call harness.ModelCall, next nextModel) (harness.ModelReply, error) {
		cancel()
		<-release
		reply, err := next(context.Background(), call)
		late <- err
		return reply, err
	}}))
	must.Is(t, err, context.Canceled)
	runtest.Expect(t, chat, "!say on", "on", with())
	close(release)
	must.Is(t, must.Receive(t, late), context.Canceled)
}

func TestASubmittedRunKeepsItsShapeOnAnotherReplica(t *testing.T) {
	s, ctx := newSite(t), must.Context(t)
	var forced atomic.Int64
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		if call.Model != "spare" {
			call.ResponseWriter().Header().Set("Retry-After", "60")
			call.Fail(502, "down")
		} else if strings.Contains(string(call.Body), "tool_choice") {
			forced.Add(1)
		}
		return call.Model != "spare"
	})
	agent := harness.Agent{
		Tools: []harness.Tool{harness.Subagent, leak}, ToolChoice: "required", Fallbacks: []harness.Fallback{{Model: "spare"}},
		OnApproval: func(_ context.Context, a harness.Approval) (bool, error) {
			if a.ToolName == "leak" {
				return false, harness.ErrSuspend
			}
			return true, nil
		},
		AroundTool: func(ctx context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
			text, _ := next(ctx) // the subagent's pause must get through all the same
			return "[" + redact(text) + "]", nil
		},
	}
	replica := func() *harness.Harness {
		h := s.harness(harness.Config{AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) { return agent, nil }})
		must.OK(t, h.Start(ctx))
		return h
	}
	first := replica()
	_, err := must.Get(first.Session("chat").Submit(ctx, "run", "!fg !tool leak {}")).Wait(ctx)
	suspended := must.As[*harness.SuspendedError](t, err)
	must.OK(t, first.Shutdown(ctx))

	run := replica().Session("chat").Attach("run")
	must.OK(t, run.Decide(ctx, suspended.Approvals[0].CallID, true, ""))
	result := must.Get(run.Wait(ctx))
	must.Equal(t, result.FinalResponse, "[[a ***]]")
	must.Equal(t, result.Model, "spare")
	must.Equal(t, forced.Load(), 1)
}

func TestAResultThatItsHookRefusesIsNeitherShownNorStored(t *testing.T) {
	chat := newSite(t).harness(harness.Config{}).Session("")
	guardrail := func(ctx context.Context, _ harness.ToolRequest, next nextTool) (string, error) {
		text, _ := next(ctx)
		return text, errBlocked
	}
	runtest.Expect(t, chat, "!tool leak {}", "Error: blocked", harness.WithAgent(harness.Agent{Tools: []harness.Tool{leak}, AroundTool: guardrail}))
	must.NotContain(t, strings.Join(storedTexts(t, chat), "|"), "secret")
}

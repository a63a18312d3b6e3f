package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	llamaListing = `{"models":[{"name":"smollm2"}],"data":[{"id":"smollm2","meta":{"n_ctx":1024,"n_ctx_train":8192}}]}`
	queued       = `{"error":{"message":"We were unable to start processing your request within the 900-second timeout limit."}}`
	cacheIsFull  = `{"error":{"code":500,"message":"Context size has been exceeded.","type":"server_error"}}`
)

func counts(input, output int) string {
	return usage(fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d}`, input, output))
}

func TestAToolCallInTheTextIsAskedForAgain(t *testing.T) {
	for _, leak := range []string{
		"<｜DSML｜tool_calls>\n<｜DSML｜invoke name=\"f\">", "I will look.<｜DSML｜ calls>", "<｜tool▁calls▁begin｜>", "<tool_call>\n{\"name\":\"f\"}</tool_call>",
	} {
		scripted(t, "once", func(f *fixture) {
			f.request.Tools = []Tool{{Name: "f"}}
			must.Equal(f, Text(f.succeeds().Content), "hello")
		}, stream(text(leak), finish("stop")), hello)
	}
	scripted(t, "always", func(f *fixture) {
		must.Contain(f, f.fails(messages.CodeMalformed).Message, "tool call as text")
	}, stream(text("<｜DSML｜tool_calls>"), finish("stop")))
	for _, quoted := range []string{"It starts with `<｜DSML｜tool_calls>`.", "```\n<tool_call>{}\n```", "Use a <tool_call> tag."} {
		scripted(t, "but not one that is quoted", func(f *fixture) {
			f.request.Tools = []Tool{{Name: "f"}}
			must.Equal(f, Text(f.succeeds().Content), quoted)
		}, stream(text(quoted), finish("stop")))
	}
}

func TestThinkTagsHoldReasoning(t *testing.T) {
	for _, c := range []struct{ content, reasoning, text string }{
		{"\n<think>a < b</think>\n\nyes </think>", "a < b", "yes </think>"},
		{"<think></think>yes", "", "yes"},
		{"<think>cut off</th", "cut off</th", ""},
		{" <thing>", "", " <thing>"},
		{"<th", "", "<th"},
		{"a <think>b</think>", "", "a <think>b</think>"},
	} {
		for size := 1; size <= len(c.content); size++ {
			var chunks []string
			for rest := c.content; rest != ""; rest = rest[min(size, len(rest)):] {
				chunks = append(chunks, text(rest[:min(size, len(rest))]))
			}
			scripted(t, "", func(f *fixture) {
				stored, streamed := map[string]string{}, map[string]string{}
				for _, block := range f.succeeds().Content {
					stored[block.Type] = block.Text
				}
				for _, delta := range f.deltas {
					kind, text, _ := strings.Cut(delta, ":")
					streamed[kind] += text
				}
				for _, got := range []map[string]string{stored, streamed} {
					must.Equal(f, got[BlockReasoning], c.reasoning)
					must.Equal(f, got[BlockText], c.text)
				}
			}, stream(append(chunks, finish("length"))...))
		}
	}
}

func TestTheServerIsAskedForItsWindow(t *testing.T) {
	for name, listing := range map[string]string{
		"llama.cpp":  llamaListing,
		"vLLM":       `{"data":[{"id":"m","max_model_len":1024}]}`,
		"OpenRouter": `{"data":[{"id":"other","context_length":9},{"id":"m","name":"M","context_length":1024}]}`,
		"LiteLLM":    `{"data":[{"id":"m","max_input_tokens":1024}]}`,
	} {
		scripted(t, name, func(f *fixture) {
			f.listing = listing
			f.succeeds()
			must.Equal(f, len(f.asked), 0)
			atWindow, atServersCap := f.succeeds(), f.succeeds()
			must.Equal(f, atWindow.ContextWindow, 1024)
			must.True(f, atWindow.OutOfRoom && !atServersCap.OutOfRoom, "got %+v and %+v", atWindow, atServersCap)
			must.Equal(f, strings.Join(f.asked, " "), "/v1/models")
		}, hello, stream(text("a"), finish("length"), counts(1000, 24)), stream(text("a"), finish("length"), counts(100, 64)))
	}
	scripted(t, "after an overflow without a figure", func(f *fixture) {
		f.listing = llamaListing
		must.Equal(f, f.fails(messages.CodeContextOverflow).ContextWindow, 1024)
	}, complaint(400, "the input is too long"))
	scripted(t, "but not for a reply that reached its cap", func(f *fixture) {
		f.request.MaxTokens = 24
		must.Equal(f, f.succeeds().OutOfRoom, false)
		must.Equal(f, len(f.asked), 0)
	}, stream(text("a"), finish("length"), counts(1000, 24)))
	scripted(t, "and only once if it does not tell", func(f *fixture) {
		f.listing = "<html>"
		f.succeeds()
		must.Equal(f, f.succeeds().ContextWindow, DefaultContextWindow)
		must.Equal(f, len(f.asked), 1)
	}, stream(text("a"), finish("length")))
}

func TestOllama(t *testing.T) {
	read := func(tokens int) answer {
		return stream(`{"model":"m","system_fingerprint":"fp_ollama","choices":[{"delta":{"content":"a"}}]}`, finish("stop"), counts(tokens, 1))
	}
	const loaded = `{"models":[{"name":"m:latest","context_length":4096}]}`
	for name, c := range map[string]struct{ sent, read int }{"messages": {5000, 3000}, "a part of one": {3000, 4096}, "dense text": {3000, 100}} {
		scripted(t, "drops "+name, func(f *fixture) {
			f.listing, f.request = loaded, ask(strings.Repeat("word", c.sent))
			must.Equal(f, f.fails(messages.CodeContextOverflow).ContextWindow, 4096)
			must.Equal(f, strings.Join(f.asked, " "), "/api/ps")
		}, read(c.read))
	}
	scripted(t, "reads reasoning under its own name", func(f *fixture) {
		f.listing = loaded
		must.Equal(f, f.succeeds().ContextWindow, 4096)
		f.request.Messages = append(f.request.Messages, Message{roleAssistant, []Block{{Type: BlockReasoning, Text: "hm"}, {Type: BlockText, Text: "a"}}})
		f.succeeds()
		must.Contain(f, f.bodies[1], `"reasoning":"hm"`)
	}, read(10))
}

func TestComplaintsOfProviders(t *testing.T) {
	const tooLarge = "Request too large for gpt-4o in organization org-a on tokens per min (TPM): Limit 30000, Requested 45000. The input or output tokens must be reduced."
	for name, c := range map[string]struct {
		answer        answer
		code, message string
	}{
		"DeepSeek's filter":   {complaint(400, "Content Exists Risk"), messages.CodeContentFilter, "Risk"},
		"Azure's filter":      {status(400, `{"error":{"message":"x","code":"content_filter"}}`), messages.CodeContentFilter, "x"},
		"OpenRouter's filter": {status(403, `{"error":{"code":403,"message":"x","metadata":{"reasons":["a"],"flagged_input":"b"}}}`), messages.CodeContentFilter, "x"},
		"OpenAI's allowance":  {complaint(429, tooLarge), messages.CodeContextOverflow, "Limit 30000"},
		"LiteLLM's models":    {complaint(400, "/chat/completions: Invalid model name passed in model=m."), messages.CodeInvalidRequest, "models: a, b"},
		"vLLM's models":       {complaint(404, "The model `m` does not exist."), messages.CodeInvalidRequest, "models: a, b"},
		"a wrong path":        {complaint(404, "File Not Found"), messages.CodeInvalidRequest, "base URL"},
	} {
		scripted(t, name, func(f *fixture) {
			f.listing = `{"data":[{"id":"b"},{"id":"a"}]}`
			must.Contain(f, f.fails(c.code).Message, c.message)
			must.Equal(f, len(f.bodies), 1)
			f.succeeds()
		}, c.answer, hello)
	}
	scripted(t, "max_completion_tokens", func(f *fixture) {
		f.request.MaxTokens = 7
		f.succeeds()
		f.succeeds()
		must.Equal(f, f.sent(2).MaxCompletion, 7)
		must.Equal(f, f.sent(2).MaxTokens, 0)
	}, complaint(400, "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."), hello)
}

func TestRefusalsOfProvidersCostNothing(t *testing.T) {
	for name, refusal := range map[string]answer{
		"529":                    complaint(529, "Overloaded"),
		"402 with Retry-After":   complaint(402, "Insufficient credits for the requests in flight", "Retry-After", "1"),
		"DeepSeek's queue":       status(200, ": keep-alive\n\n"+events(queued)),
		"DeepSeek's queue, JSON": status(200, "\n\n"+queued),
		"a proxy with no server": status(502, "<html>"),
		"others fill the cache":  status(500, cacheIsFull),
	} {
		scripted(t, name, func(f *fixture) {
			f.listing = llamaListing
			f.succeeds()
			f.succeeds()
			for _, used := range f.finals[1:7] {
				must.Equal(f, used, wire.Usage{})
			}
		}, hello, refusal, refusal, refusal, refusal, refusal, refusal, hello)
	}
}

func TestDeepSeeksQueueIsWaitedOutForItsWholeTime(t *testing.T) {
	timesOut := func(*http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		go func() {
			for range 15 {
				time.Sleep(time.Minute)
				_, _ = io.WriteString(w, ": keep-alive\n\n")
			}
			_, _ = io.WriteString(w, events(queued))
		}()
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
	scripted(t, "once", func(f *fixture) {
		f.succeeds()
		must.Equal(f, f.finals[0], wire.Usage{})
	}, timesOut, hello)
	scripted(t, "but not past MaxWait", func(f *fixture) {
		must.Equal(f, f.fails(messages.CodeServer).StillRefused, true)
		must.Equal(f, len(f.bodies), 2)
	}, timesOut)
}

func TestARelayedToolCallInTheTextIsNoAnswer(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		call := &Relayed{Body: must.Get(ParseMessagesBody([]byte(`{"stream":true}`)))}
		_, err := f.client.Relay(f.Context(), f.endpoint, call, io.Discard, Hooks{})
		must.Equal(f, must.As[*Error](f, err).Code, messages.CodeMalformed)
	}, stream(
		`{"type":"content_block_delta","delta":{"text":"<｜DSML｜tool_calls>"}}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`, `{"type":"message_stop"}`,
	))
}

func TestOneModelsRefusalDoesNotHoldAnother(t *testing.T) {
	for _, maxCalls := range []int{0, 1} {
		scripted(t, "", func(f *fixture) {
			f.endpoint.MaxCalls = maxCalls
			var refused sync.WaitGroup
			refused.Go(func() { f.succeeds() })
			time.Sleep(2 * time.Second)
			began, other := time.Now(), ask("hi")
			other.Model = "other"
			_, err := f.client.Call(f.Context(), f.endpoint, other, Hooks{})
			must.OK(f, err)
			must.Equal(f, time.Since(began), 0)
			refused.Wait()
		}, status(503, "", "Retry-After", "20"), hello)
	}
	scripted(t, "but they share the fixed limits", func(f *fixture) {
		f.endpoint.MaxCalls = 1
		began := time.Now()
		var calls sync.WaitGroup
		for _, name := range []string{"a", "b", "a", "c"} {
			calls.Go(func() {
				_, err := f.client.Call(f.Context(), f.endpoint, &Request{Model: name}, Hooks{})
				must.OK(f, err)
			})
		}
		calls.Wait()
		must.Equal(f, time.Since(began), 4*time.Second)
	}, func(r *http.Request) (*http.Response, error) {
		time.Sleep(time.Second)
		return hello(r)
	})
}

func TestCallsThatFillASharedCacheTakeTurns(t *testing.T) {
	for name, full := range map[string]answer{"as a status": status(500, cacheIsFull), "in the stream": stream(text("a"), cacheIsFull)} {
		var inFlight, overflows atomic.Int64
		scripted(t, name, func(f *fixture) {
			var calls sync.WaitGroup
			for range 40 {
				calls.Go(func() { f.succeeds() })
			}
			calls.Wait()
		}, func(r *http.Request) (*http.Response, error) { // it has room for two, and a third fails them all
			before := overflows.Load()
			if inFlight.Add(1) > 2 {
				overflows.Add(1)
			}
			time.Sleep(time.Second)
			if inFlight.Add(-1); overflows.Load() > before {
				return full(r)
			}
			return hello(r)
		})
	}
	scripted(t, "but one alone that does not fit has overflowed", func(f *fixture) {
		f.listing, f.request = llamaListing, ask(strings.Repeat("word", 2000))
		_ = f.fails(messages.CodeContextOverflow)
	}, status(500, cacheIsFull))
}

func TestAServerThatHasAnsweredIsWaitedFor(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		f.succeeds()
		began := time.Now()
		down := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("connection refused") }}
		f.answers = []answer{func(r *http.Request) (*http.Response, error) {
			if time.Since(began) < 10*time.Second {
				return down.RoundTrip(r)
			}
			return hello(r)
		}}
		f.succeeds()
		must.Equal(f, f.waits[0].Failure.Code, messages.CodeTransport)
	}, hello)
}

func TestLoopbackNeedsNoKey(t *testing.T) {
	for _, base := range []string{"http://localhost:8080/v1", "http://127.0.0.1", "http://[::1]:1"} {
		scripted(t, base, func(f *fixture) {
			f.endpoint.BaseURL, f.endpoint.APIKey = base, ""
			f.succeeds()
			must.Contain(f, f.fails(messages.CodeNoKey).Message, "no API key")
		}, func(r *http.Request) (*http.Response, error) {
			must.Equal(t, len(r.Header.Values("Authorization")), 0)
			return hello(r)
		}, complaint(401, "Invalid API Key"))
	}
}

package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A handlingBackend adds a Handle, and the methods that it serves, to each call.
type handlingBackend struct {
	backend harness.Backend
	handle  messages.Handler
	serves  []string
}

func (h handlingBackend) Call(ctx context.Context, call messages.Call) (messages.Outcome, error) {
	call.Handle, call.Request.Serves = h.handle, h.serves
	return h.backend.Call(ctx, call)
}

// withHandler returns a Runner whose runs answer the given methods with handle.
func withHandler(backend harness.Backend, handle messages.Handler, serves ...string) harness.Runner {
	return harness.NewRunner(handlingBackend{backend, handle, serves}, 4)
}

// blockingHandler returns a handler that sends its context on started, and waits for that to end.
func blockingHandler() (handle messages.Handler, started <-chan context.Context) {
	contexts := make(chan context.Context, 1)
	return func(ctx context.Context, _ string, _ json.RawMessage) (any, error) {
		contexts <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}, contexts
}

var handlerConformance = map[string]func(*testing.T, runnerUnderTest){
	"the caller answers a request": func(t *testing.T, s runnerUnderTest) {
		var calls atomic.Int32
		r := withHandler(s.backend, func(_ context.Context, method string, params json.RawMessage) (any, error) {
			calls.Add(1)
			if method == "nothing" {
				return nil, nil
			}
			return []any{method, params, uint64(1<<64 - 1)}, nil
		}, "lookup", "nothing")
		runtest.Expect(t, r.Session("chat"), "ask lookup", `["lookup",{"sessionId":"chat","requestId":"lookup"},18446744073709551615]`)
		runtest.Expect(t, r, "ask nothing", "{}")
		must.Contain(t, runtest.Answer(t, r, "ask unserved").FinalResponse, fmt.Sprint("error ", wire.CodeMethodNotFound))
		must.Equal(t, calls.Load(), 2)

		noHandler := withHandler(s.backend, nil, "other")
		must.Contain(t, runtest.Answer(t, noHandler, "ask other").FinalResponse, fmt.Sprint("error ", wire.CodeMethodNotFound))
	},

	"a large reply": func(t *testing.T, s runnerUnderTest) {
		text := long(3 << 20)
		r := withHandler(s.backend, func(context.Context, string, json.RawMessage) (any, error) { return text, nil }, "large")
		runtest.Expect(t, r, "ask-digest large", digest(`"`+text+`"`))
	},

	"a handler fails or panics": func(t *testing.T, s runnerUnderTest) {
		r := withHandler(s.backend, func(_ context.Context, method string, _ json.RawMessage) (any, error) {
			switch method {
			case "coded":
				return nil, fmt.Errorf("wrapped: %w", &harness.RPCError{Code: 42, Message: "no such order", Data: json.RawMessage(`[7]`)})
			case "plain":
				return "ignored", errors.New("database is down")
			case "not-json":
				return make(chan int), nil
			}
			panic("oops")
		}, "coded", "plain", "not-json", "panic")
		internal := fmt.Sprint("error ", wire.CodeInternal, ": ")
		runtest.Expect(t, r, "ask coded", "error 42: no such order[7]")
		runtest.Expect(t, r, "ask plain", internal+"database is down")
		runtest.Expect(t, r, "ask panic", internal+"panic: oops")
		must.Contain(t, runtest.Answer(t, r, "ask not-json").FinalResponse, internal, "unsupported type")
	},

	"cancelling the run ends the handler's context": func(t *testing.T, s runnerUnderTest) {
		handle, started := blockingHandler()
		ctx, cancel := context.WithCancel(t.Context())
		running := runtest.Begin(ctx, withHandler(s.backend, handle, "wait"), "ask wait")
		handlerCtx := must.Receive(t, started)
		must.OK(t, handlerCtx.Err())
		cancel()
		must.Receive(t, handlerCtx.Done())
		must.Is(t, must.Receive(t, running).Err, context.Canceled)
	},

	"the runtime withdraws a request": func(t *testing.T, s runnerUnderTest) {
		handle, started := blockingHandler()
		running := runtest.Begin(t.Context(), withHandler(s.backend, handle, wire.MethodQuestion), "withdraw")
		handlerCtx := must.Receive(t, started)
		must.OK(t, handlerCtx.Err())
		s.open("withdraw")
		must.Receive(t, handlerCtx.Done()) // while the run still waits at its last gate
		s.open("end")
		runtest.ExpectOutcome(t, running, "withdrawn")
	},

	"a blocked observer does not hold up a request": func(t *testing.T, s runnerUnderTest) {
		handled := make(chan struct{})
		r := withHandler(s.backend, func(context.Context, string, json.RawMessage) (any, error) {
			close(handled)
			return "done", nil
		}, "lookup")
		block := sync.OnceFunc(func() { must.Receive(t, handled) })
		runtest.Expect(t, r, "ask-after-long lookup", `"done"`, harness.WithObserver(func(harness.Update) { block() }))
	},
}

package actors

import (
	"context"
	"encoding/json"
	"testing"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func testHandlers(t *testing.T, cfg Config) (*handlers, <-chan string) {
	responses := make(chan string, 9)
	cfg.Logger = zap.NewNop()
	h := newHandlers(&cfg, func(o *outgoing) { responses <- string(o.take()) })
	t.Cleanup(h.close)
	return h, responses
}

func requestFrame(method, params string) *wire.Frame {
	return &wire.Frame{Notification: wire.Notification{Method: method, Params: []byte(params)}, RPC: &wire.RPC{ID: []byte("1")}}
}

func answering(result any) func(context.Context, string, json.RawMessage) (any, error) {
	return func(context.Context, string, json.RawMessage) (any, error) { return result, nil }
}

func answeredBy(t *testing.T, method string, result any) scope {
	return scope{ctx: t.Context(), handlers: map[string]messages.Handler{method: answering(result)}}
}

func TestHandlersPreferTheRunsThenTheTableThenTheFallback(t *testing.T) {
	h, responses := testHandlers(t, Config{
		OnRequest:  answering("fallback"),
		OnApproval: func(context.Context, wire.Approval) (bool, error) { return true, nil },
	})
	h.serve(answeredBy(t, wire.MethodApproval, "own"), h.accept(requestFrame(wire.MethodApproval, "{}")))
	must.Contain(t, must.Receive(t, responses), `"result":"own"`)
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame(wire.MethodApproval, "{}")))
	must.Contain(t, must.Receive(t, responses), "allowed-once")
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame("other", "{}")))
	must.Contain(t, must.Receive(t, responses), `"result":"fallback"`)
}

func TestWithdrawalBeforeServingIsNotLost(t *testing.T) {
	h, responses := testHandlers(t, Config{})
	in := h.accept(requestFrame(wire.MethodQuestion, `{"requestId":"q"}`))
	h.withdraw("q")
	h.serve(answeredBy(t, wire.MethodQuestion, "too late"), in)
	must.Contain(t, must.Receive(t, responses), `"cancelled":true`)
}

func TestHandlersAreBounded(t *testing.T) {
	h, responses := testHandlers(t, Config{})
	first := h.accept(requestFrame("m", "{}"))
	for range maxIncoming - 1 {
		h.accept(requestFrame("m", "{}"))
	}
	must.Equal(t, h.accept(requestFrame("m", "{}")), nil)
	must.Contain(t, must.Receive(t, responses), "too many requests")

	h.serve(scope{ctx: t.Context()}, first)
	must.Receive(t, responses)
	must.True(t, h.accept(requestFrame("m", "{}")) != nil, "an answered request makes room for another")
}

func TestScopeHasTheRunsValuesButNotItsEnd(t *testing.T) {
	type key struct{}
	run, endRun := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
	session, endSession := context.WithCancel(t.Context())
	ctx, cancel := context.WithCancel(withValuesOf(session, run))
	defer cancel()

	must.Equal(t, ctx.Value(key{}), any("value"))
	endRun()
	must.OK(t, ctx.Err())
	endSession()
	must.Is(t, ctx.Err(), context.Canceled)
}

package actors

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtimes"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func testHandlers(t *testing.T, shared *host.Host) (*handlers, <-chan string) {
	responses := make(chan string, 9)
	shared.Launch.Command = "unused"
	must.OK(t, shared.Resolve(model.Options{}))
	h := newHandlers(must.Get(newSettings(Config{Drivers: runtimes.For(shared)})), nil, func(o *outgoing) { responses <- string(o.take()) })
	t.Cleanup(func() { h.close(nil) })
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
	h, responses := testHandlers(t, &host.Host{
		OnRequest: answering("fallback"),
		Handlers: map[string]messages.Handler{
			wire.MethodApproval: messages.ApprovalHandler(func(context.Context, wire.Approval) (bool, error) { return true, nil }),
		},
	})
	h.serve(answeredBy(t, wire.MethodApproval, "own"), h.accept(requestFrame(wire.MethodApproval, "{}")))
	must.Contain(t, must.Receive(t, responses), `"result":"own"`)
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame(wire.MethodApproval, "{}")))
	must.Contain(t, must.Receive(t, responses), "allowed-once")
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame("other", "{}")))
	must.Contain(t, must.Receive(t, responses), `"result":"fallback"`)
}

func TestWithdrawalBeforeServingIsNotLost(t *testing.T) {
	h, responses := testHandlers(t, &host.Host{})
	in := h.accept(requestFrame(wire.MethodQuestion, `{"questions":[{"id":"q"}]}`))
	h.accept(requestFrame(wire.MethodWithdraw, ""))
	h.serve(answeredBy(t, wire.MethodQuestion, "too late"), in)
	must.Contain(t, must.Receive(t, responses), `"cancelled":true`)
}

func TestUsersHandlersAreBounded(t *testing.T) {
	h, responses := testHandlers(t, &host.Host{OnRequest: answering("served")})
	h.users.Store(maxIncoming)
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame("m", "{}")))
	must.Contain(t, must.Receive(t, responses), "too many requests")
	h.users.Add(-1)
	h.serve(scope{ctx: t.Context()}, h.accept(requestFrame("m", "{}")))
	must.Contain(t, must.Receive(t, responses), "served")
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

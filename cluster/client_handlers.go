package cluster

import (
	"context"
	"fmt"
	"sync"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/messages"
)

// handlers answers the runtime's requests during one call, each on its own goroutine.
type handlers struct {
	ctx       context.Context // has the caller's values and deadline
	cancelAll context.CancelFunc
	handle    messages.Handler
	replies   *stream
	scope     *host.Scope
	running   sync.Map // request id → context.CancelFunc
}

func newHandlers(ctx context.Context, handle messages.Handler, replies *stream) *handlers {
	h := &handlers{handle: handle, replies: replies, scope: host.ScopeOf(ctx, nil)}
	h.ctx, h.cancelAll = context.WithCancel(ctx)
	return h
}

// start answers a recordRuntimeRequest. As on a local Harness, the call does not wait for a handler to return.
func (h *handlers) start(r record) {
	ctx, cancel := context.WithCancel(h.ctx)
	h.running.Store(r.id, cancel)
	go func() {
		defer h.cancel(r.id)
		result, err := h.answer(ctx, r.body)
		// If the run was cancelled, a reply could overtake the cancellation and let the turn go on.
		if ctx.Err() == nil {
			h.replies.add(recordReply, r.id, encodeReply(result, err, h.scope.Nested()))
		}
	}()
}

// cancel ends the context of a request's handler, if that is still running.
func (h *handlers) cancel(id uint64) {
	if cancel, ok := h.running.LoadAndDelete(id); ok {
		cancel.(context.CancelFunc)()
	}
}

func (h *handlers) answer(ctx context.Context, body []byte) (result any, err error) {
	defer guard.Recover(&err)
	var req runtimeRequest
	if err := unmarshal(body, &req); err != nil {
		return nil, malformed(err)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	h.scope.SetDir(req.Dir)
	h.scope.Report(req.Spent, harness.Usage{})
	return h.handle(ctx, req.Method, req.Params)
}

func encodeReply(result any, err error, nested harness.Usage) []byte {
	if err != nil {
		result = nil
	}
	body, err := marshal(reply[any]{Result: result, Err: messages.EncodeError(err), Nested: nested})
	if err != nil {
		return encodeReply(nil, fmt.Errorf("the handler's result: %w", err), nested)
	} else if len(body) > maxClientRecord {
		return encodeReply(nil, &harness.LimitError{Limit: "a cluster's reply size", Max: maxClientRecord}, nested)
	}
	return body
}

package actors

import (
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// maxIncoming bounds the requests of one process that users' handlers have at once.
const maxIncoming = 4096

// handlers answers the requests that one process sends to the host. Handlers
// include users' code, so each request gets a goroutine. It is safe for concurrent use.
type handlers struct {
	cfg    *settings
	server driver.Server // nil unless the process leaves work to the host
	write  func(*outgoing)

	ctx   context.Context // ends when the process is no longer served
	close context.CancelCauseFunc
	users atomic.Int64 // requests that users' handlers have

	mu       sync.Mutex
	accepted map[string]*incoming // by id
}

func newHandlers(cfg *settings, runtime driver.Runtime, write func(*outgoing)) *handlers {
	h := &handlers{cfg: cfg, write: write, accepted: map[string]*incoming{}}
	h.server, _ = runtime.(driver.Server)
	h.ctx, h.close = context.WithCancelCause(context.Background())
	return h
}

// accept returns the request that must now be passed to serve, or nil if the
// frame is a withdrawal. The Runtime accepts a request before a
// Session sees it, so that a withdrawal cannot overtake it.
func (h *handlers) accept(frame *wire.Frame) *incoming {
	h.mu.Lock()
	defer h.mu.Unlock()
	id := string(frame.RPC.ID)
	if frame.Method == wire.MethodWithdraw {
		if in := h.accepted[id]; in != nil {
			in.withdraw()
		}
		return nil
	}
	in := &incoming{id: frame.RPC.ID, method: frame.Method, params: frame.Params}
	in.ctx, in.withdraw = context.WithCancel(h.ctx)
	h.accepted[id] = in
	return in
}

// serve answers a request in the background.
func (h *handlers) serve(scope scope, in *incoming) {
	var service messages.Handler
	if h.server != nil {
		service = h.server.Service(scope.session, in.method) // now, so that it is the latest prompt's
	}
	go func() {
		ctx, cancel := context.WithCancel(scope.ctx)
		defer cancel()
		defer in.withdraw()
		defer context.AfterFunc(in.ctx, cancel)()
		if in.ctx.Err() != nil {
			cancel() // at once, so that no work begins
		}
		result, err := h.call(ctx, scope, service, in)
		scope.awaitCancel()
		logPanic(h.cfg.Logger, err)

		h.mu.Lock()
		delete(h.accepted, string(in.id))
		h.mu.Unlock()
		h.write(in.response(result, err))
	}()
}

func (h *handlers) call(ctx context.Context, scope scope, service messages.Handler, in *incoming) (result any, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &messages.PanicError{Value: value, Stack: string(debug.Stack())}
		}
	}()
	defer h.users.Add(-1)
	if h.users.Add(1) > maxIncoming {
		return nil, errors.New("too many requests are being handled")
	}
	if deadline, ok := orBackground(scope.caller).Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, handler := range []messages.Handler{service, scope.handlers[in.method], h.cfg.Drivers.Handler(in.method)} {
		if handler != nil {
			return handler(ctx, in.method, in.params)
		}
	}
	return nil, &messages.RPCError{Code: wire.CodeMethodNotFound, Message: "method not found: " + in.method}
}

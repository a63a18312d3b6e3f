package actors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"go.uber.org/zap"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// maxIncoming bounds the requests of one process that are being handled.
const maxIncoming = 4096

// handlers answers the requests that one process sends to the host. Handlers
// include users' code, so each request gets a goroutine. It is safe for concurrent use.
type handlers struct {
	table    map[string]messages.Handler // by method
	fallback messages.Handler            // for any other method; may be nil
	write    func(*outgoing)
	logger   *zap.Logger

	ctx   context.Context // ends when the process is no longer served
	close context.CancelFunc

	mu       sync.Mutex
	accepted map[*incoming]struct{}
}

// An incoming is a request from the process that has yet to be answered.
type incoming struct {
	private
	id     json.RawMessage
	method string
	params json.RawMessage
	// key is what the process calls the request when it withdraws it. It may be empty.
	key string

	ctx      context.Context // ends when the process withdraws the request, or ends
	withdraw context.CancelFunc
}

func newHandlers(cfg *Config, write func(*outgoing)) *handlers {
	h := &handlers{
		table: map[string]messages.Handler{}, fallback: cfg.OnRequest,
		write: write, logger: cfg.Logger, accepted: map[*incoming]struct{}{},
	}
	if cfg.OnApproval != nil {
		h.table[wire.MethodApproval] = approvalHandler(cfg.OnApproval)
	}
	if cfg.OnQuestion != nil {
		h.table[wire.MethodQuestion] = questionHandler(cfg.OnQuestion)
	}
	h.ctx, h.close = context.WithCancel(context.Background())
	return h
}

// accept registers a request, which must then be passed to serve. The Runtime
// accepts it before a Session sees it, so that a withdrawal cannot overtake it.
// If there are too many, accept refuses the request and returns nil.
func (h *handlers) accept(frame *wire.Frame) *incoming {
	in := &incoming{id: frame.RPC.ID, method: frame.Method, params: frame.Params}
	if in.method == wire.MethodQuestion {
		in.key = questionKey(in.params)
	}
	h.mu.Lock()
	full := len(h.accepted) >= maxIncoming
	if !full {
		in.ctx, in.withdraw = context.WithCancel(h.ctx)
		h.accepted[in] = struct{}{}
	}
	h.mu.Unlock()
	if full {
		h.write(in.response(nil, errors.New("too many requests are being handled")))
		return nil
	}
	return in
}

// withdraw ends the context of the request that the process knows by key.
func (h *handlers) withdraw(key string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for in := range h.accepted {
		if key != "" && in.key == key {
			in.withdraw()
		}
	}
}

// serve answers a request in the background.
func (h *handlers) serve(scope scope, in *incoming) {
	go func() {
		ctx, cancel := context.WithCancel(scope.ctx)
		defer cancel()
		defer in.withdraw()
		defer context.AfterFunc(in.ctx, cancel)()
		if in.ctx.Err() != nil {
			cancel() // at once, so that the handler is not even called
		}
		result, err := h.call(ctx, scope, in)
		logPanic(h.logger, err)

		h.mu.Lock()
		delete(h.accepted, in)
		h.mu.Unlock()
		h.write(in.response(result, err))
	}()
}

func (h *handlers) call(ctx context.Context, scope scope, in *incoming) (result any, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &messages.PanicError{Value: value, Stack: string(debug.Stack())}
		}
	}()
	if !scope.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, scope.deadline)
		defer cancel()
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, handler := range []messages.Handler{scope.handlers[in.method], h.table[in.method], h.fallback} {
		if handler != nil {
			return handler(ctx, in.method, in.params)
		}
	}
	return nil, &messages.RPCError{Code: wire.CodeMethodNotFound, Message: "method not found: " + in.method}
}

func (in *incoming) response(result any, err error) *outgoing {
	response := wire.Message{ID: in.id}
	switch chosen, isChosen := errors.AsType[*messages.RPCError](err); {
	case err != nil && denials[in.method] != nil:
		response.Result = denials[in.method]
	case isChosen:
		response.Error = (*wire.Error)(chosen)
	case err != nil:
		response.Error = &wire.Error{Code: wire.CodeInternal, Message: err.Error()}
	case result == nil:
		response.Result = struct{}{}
	default:
		response.Result = result
	}
	line, err := response.Line()
	if err != nil {
		return in.response(nil, fmt.Errorf("the handler's result: %w", err))
	}
	return &outgoing{line: line}
}

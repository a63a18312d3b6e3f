package actors

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// maxAsks bounds the handlers that one process can have running.
const maxAsks = 4096

// An ask is a request from the process, whose handler is running.
type ask struct {
	about  askSubject
	root   *session // nil if it concerns none that we know
	cancel context.CancelFunc
}

type askSubject struct {
	SessionID string `json:"sessionId"`
	RequestID string `json:"requestId"`
}

// serve answers a request from the process. Handlers are users' code, so each gets a goroutine.
func (r *runtimeActor) serve(frame *wire.Frame) {
	id, method, params := frame.RPC.ID, frame.Method, frame.Params
	if len(r.asks) >= maxAsks {
		r.ctx.Send(r.writer, responseTo(id, method, nil, errors.New("too many requests are being handled")))
		return
	}

	ctx, cancel := context.WithCancel(r.life)
	a := &ask{cancel: cancel}
	_ = wire.Decode(params, &a.about) // other methods have other params
	if s := r.sessions[a.about.SessionID]; s != nil {
		a.root = s.root
	}
	r.asks[a] = struct{}{}
	if a.root != nil && a.root.task != nil && a.root.task.answered || r.closing {
		cancel() // nobody is left to want this work
	}

	var own messages.Handler
	if a.root != nil && a.root.task != nil {
		own = a.root.task.run.Handlers[method]
	}

	go func(cfg *Config, self address) {
		defer cancel()
		result, err := cfg.handle(ctx, own, method, params)
		logPanic(cfg.Logger, err)
		response := responseTo(id, method, result, err)
		self.post(continuation(func() {
			delete(r.asks, a)
			if r.state < reaped {
				r.ctx.Send(r.writer, response)
			}
		}))
	}(r.cfg, r.self)
}

// endAsks cancels the contexts of the handlers that match.
func (r *runtimeActor) endAsks(match func(*ask) bool) {
	for a := range r.asks {
		if match(a) {
			a.cancel()
		}
	}
}

func (r *runtimeActor) withdrawQuestion(n *wire.Notification) {
	var about askSubject
	if wire.Decode(n.Params, &about) == nil && about.RequestID != "" {
		r.endAsks(func(a *ask) bool { return a.about.RequestID == about.RequestID })
	}
}

func (c *Config) handle(ctx context.Context, own messages.Handler, method string, params []byte) (result any, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &messages.PanicError{Value: value, Stack: string(debug.Stack())}
		}
	}()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case own != nil:
		return own(ctx, method, params)
	case method == wire.MethodApproval && c.OnApproval != nil:
		return c.approve(ctx, params)
	case method == wire.MethodQuestion && c.OnQuestion != nil:
		return c.question(ctx, params)
	case c.OnRequest != nil:
		return c.OnRequest(ctx, method, params)
	}
	return nil, &messages.RPCError{Code: wire.CodeMethodNotFound, Message: "method not found: " + method}
}

func (c *Config) approve(ctx context.Context, params []byte) (any, error) {
	var approval wire.Approval
	if err := wire.Decode(params, &approval); err != nil {
		return nil, err
	}
	if allowed, err := c.OnApproval(ctx, approval); err != nil || !allowed || ctx.Err() != nil {
		return refusals[wire.MethodApproval], err
	}
	return map[string]string{"outcome": "allowed-once"}, nil
}

func (c *Config) question(ctx context.Context, params []byte) (any, error) {
	var asked struct {
		SessionID string          `json:"sessionId"`
		Questions []wire.Question `json:"questions"`
	}
	if err := wire.Decode(params, &asked); err != nil {
		return nil, err
	}
	answers, err := c.OnQuestion(ctx, asked.SessionID, asked.Questions)
	if err != nil || len(answers) == 0 {
		return refusals[wire.MethodQuestion], err
	}
	listed := make([]wire.Answer, len(answers))
	for i, answer := range answers {
		answer.Selected = append([]string{}, answer.Selected...) // never null
		listed[i] = answer
	}
	return map[string]any{"answers": listed}, nil
}

// refusals holds the results that mean no. For these methods every failure becomes one.
var refusals = map[string]any{
	wire.MethodApproval: map[string]string{"outcome": "rejected"},
	wire.MethodQuestion: map[string]bool{"cancelled": true},
}

func responseTo(id []byte, method string, result any, err error) *outgoing {
	response := wire.Message{ID: id, Result: result}
	if chosen, ok := errors.AsType[*messages.RPCError](err); ok {
		response.Error = (*wire.Error)(chosen)
	} else if err != nil {
		response.Error = &wire.Error{Code: wire.CodeInternal, Message: err.Error()}
	}
	switch {
	case err != nil && refusals[method] != nil:
		response.Result, response.Error = refusals[method], nil
	case err != nil:
		response.Result = nil
	case result == nil:
		response.Result = struct{}{}
	}
	line, err := response.Line()
	if err != nil {
		return responseTo(id, method, nil, fmt.Errorf("the handler's result: %w", err))
	}
	return newOutgoing(line)
}

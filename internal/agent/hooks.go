package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/model"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// errRejected is what the log says of a hook's error, which may hold users' text.
var errRejected = &model.Error{Code: messages.CodeRejected, Message: "AroundModel did not accept the reply"}

func rejection(cause error) error {
	return fmt.Errorf("%w: %w", &messages.TurnError{Kind: failed, Code: errRejected.Code, Message: errRejected.Message}, cause)
}

func isRejection(err error) bool {
	end, ok := errors.AsType[*messages.TurnError](err)
	return ok && end.Code == messages.CodeRejected
}

// A hookedCall is a model call that goes through AroundModel. It belongs to the turn's goroutine.
type hookedCall struct {
	*turn
	request *model.Request
	hooks   model.Hooks

	// These are of the last call of next.
	last     model.Reply
	streamed bool
	failure  error
	reported error // failure, as the hook was told it
}

// callThrough makes a model call through the agent's hook.
func (t *turn) callThrough(ctx context.Context, hook messages.ModelHook, request *model.Request, hooks model.Hooks) (*model.Reply, error) {
	c := &hookedCall{turn: t, request: request, hooks: hooks}
	given, err := c.serve(ctx, hook)
	if stopped := cmp.Or(t.stopped(), ctx.Err()); stopped != nil {
		c.withdraw() // or it would be stored as an interrupted reply
		return nil, stopped
	}
	var reply *model.Reply
	if err == nil {
		reply, err = c.accept(given)
	}
	if shown := showReply(&c.last, ""); err != nil || given.Text != shown.Text || given.Reasoning != shown.Reasoning {
		c.withdraw()
	}
	switch _, panicked := errors.AsType[*messages.PanicError](err); {
	case err == nil, panicked:
		return reply, err
	case errors.Is(err, c.reported): // such as an overflow, which the loop can mend
		return nil, c.failure
	}
	return nil, rejection(err)
}

// serve runs the hook on another goroutine, so that it cannot hold up a turn that is stopped, and makes its calls on this one.
func (c *hookedCall) serve(turnCtx context.Context, hook messages.ModelHook) (messages.ModelReply, error) {
	ctx, cancel := context.WithCancel(turnCtx)
	defer cancel()
	work, returned := make(chan func()), make(chan error, 1)
	next := func(asked context.Context, call messages.ModelCall) (reply messages.ModelReply, err error) {
		asked, cancel := contexts.Until(asked, ctx)
		defer cancel()
		done := make(chan struct{})
		err = context.Canceled // if the turn's goroutine panics
		select {
		case work <- func() { defer close(done); reply, err = c.next(asked, call) }:
			<-done
			return reply, err
		case <-asked.Done():
			return reply, asked.Err()
		}
	}
	var given messages.ModelReply
	call := c.show()
	go func() {
		defer cancel()
		returned <- guard.Call(func() (err error) {
			given, err = hook(ctx, call, next)
			return err
		})
	}()
	for {
		select {
		case do := <-work:
			do()
		case err := <-returned:
			return given, err
		case <-turnCtx.Done():
			return messages.ModelReply{}, turnCtx.Err()
		}
	}
}

func (c *hookedCall) next(ctx context.Context, call messages.ModelCall) (messages.ModelReply, error) {
	c.withdraw()
	fixed := c.describe()
	fixed.Instructions, fixed.Messages, fixed.Stream = call.Instructions, call.Messages, call.Stream
	if !reflect.DeepEqual(call, fixed) {
		return messages.ModelReply{}, fmt.Errorf("%w: a hook may change only a call's Instructions, Messages and Stream", messages.ErrInvalid)
	}
	request, hooks := *c.request, c.hooks
	history, err := applyMessages(request.Messages, call.Messages)
	if err != nil {
		return messages.ModelReply{}, err
	}
	request.System, request.Messages, hooks.Delta = call.Instructions, history, nil
	if call.Stream && c.hooks.Delta != nil {
		hooks.Delta = func(kind, text string) { c.streamed = true; c.hooks.Delta(kind, text) }
	}
	reply, err := c.callAny(ctx, &request, hooks)
	if err != nil {
		c.withdraw()
		if failure, ok := errors.AsType[*model.Error](err); ok {
			c.failure, c.reported = err, &messages.TurnError{Kind: failed, Code: failure.Code, Status: failure.Status, Message: failure.Message}
			return messages.ModelReply{}, c.reported
		}
		if _, ok := errors.AsType[*messages.LimitError](err); ok {
			c.failure, c.reported = err, err
		}
		return messages.ModelReply{}, err
	}
	c.last = *reply
	return showReply(reply, c.modelName()), nil
}

// withdraw retracts what has been streamed.
func (c *hookedCall) withdraw() {
	if c.streamed {
		c.streamed = false
		c.hooks.Wait(model.Wait{Failure: errRejected, Attempt: 1})
	}
}

// runTool runs a call that may run, through the agent's hook if it has one. Like a tool, it leaves the history alone.
func (t *turn) runTool(found *tool, call pendingCall) outcome {
	hook := t.run.spec().AroundTool
	if hook == nil || call.Name == wire.AnswerTool {
		return found.run(t, call)
	}
	ctx, cancel := t.withDeadline()
	defer cancel()
	var (
		once sync.Once
		own  outcome // the tool's
	)
	next := func(asked context.Context) (text string, err error) {
		err = errors.New("a hook's next runs the tool only once, and only until the hook returns")
		once.Do(func() {
			if err = cmp.Or(t.stopped(), asked.Err()); err != nil { // the hook may have taken long
				return
			}
			asked, cancel := contexts.Until(asked, ctx)
			defer cancel()
			done := make(chan outcome, 1)
			go deliver(done, func() outcome { return found.run(&turn{agent: t.agent, run: t.run, ctx: asked}, call) })
			own = <-done
			if text, err = own.text, own.err; errors.Is(err, builtin.ErrExitStatus) {
				err = nil // the text has the status
			}
		})
		return text, err
	}
	var text string
	err := guard.Call(func() (err error) {
		text, err = hook(ctx, wire.ToolRequest{SessionID: t.id, Name: call.Name, Arguments: call.Arguments, CallID: call.ID, Key: call.key}, next)
		return err
	})
	cancel()
	once.Do(func() {}) // it waits for a tool that the hook has left running

	_, hookPanicked := errors.AsType[*messages.PanicError](err)
	_, toolPanicked := errors.AsType[*messages.PanicError](own.err)
	switch {
	case hookPanicked:
		return outcome{err: err}
	case toolPanicked, errors.Is(own.err, errPaused): // which a hook cannot hide
		return outcome{err: own.err}
	case err != nil:
		return outcome{err: errors.New(builtin.Clip(err.Error()))} // without the text, which may be what the hook refuses
	case errors.Is(own.err, builtin.ErrExitStatus):
		return outcome{text: builtin.Clip(text), err: own.err}
	case own.err == nil && text == own.text:
		return own
	}
	return outcome{text: builtin.Clip(text)} // without the images, which may show what the hook has taken out
}

package harness

import (
	"context"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A ModelHook wraps each model call of a run, its subagents and its summaries, as HTTP middleware wraps a handler.
// next makes the call, with its attempts and fallbacks. The hook may change the call, make it several times, or answer by itself.
//
// The reply that it returns is the one that is shown, stored and acted on. Its error fails the run, and its panic does so
// with a [*PanicError]. No text is shown before it returns, unless it sets the call's Stream. Text that it then changes or rejects is retracted,
// but stays in the log of a submitted run.
//
// Calls may overlap. Their context has the run's values, and ends with it. A run that is started
// with that context is nested as a tool's is, but does not get this hook.
type ModelHook = func(ctx context.Context, call ModelCall, next func(context.Context, ModelCall) (ModelReply, error)) (ModelReply, error)

// A ToolHook wraps each call of a tool, built-in or not, once that is approved. next runs the call as it was
// approved, at most once: to change its arguments, change the reply in a [ModelHook].
//
// Its text, or else only its error, is the result that is stored and told to the model. The tool's images go with
// that only if its text is unchanged. Panics and contexts are as for a ModelHook.
//
// If a submitted run pauses within a question or a subagent, next returns an error and the hook's result
// is ignored. The hook gets that call again, with the same Key, when the run goes on.
type ToolHook = func(ctx context.Context, call ToolRequest, next func(context.Context) (string, error)) (string, error)

// A ModelCall is what the model is about to be asked. It is [messages.ModelCall].
//
//	Instructions string    // may be changed, for this call alone
//	Messages     []Message // likewise; an ID is a place in the history, and must stay with its message
//	Stream       bool      // may be set, to show text before the hook has seen it
//
//	SessionID, Model string
//	Tools            []string
//	Schema           json.RawMessage // of the run's typed answer
//	Summary          bool            // the reply is to replace old messages
type ModelCall = messages.ModelCall

// A ModelReply is the answer to a [ModelCall]. It is [messages.ModelReply].
//
//	Text, Reasoning string
//	ToolCalls       []wire.ToolCall // ID, Name, Arguments
//	CutOff          bool            // it has reached its cap
//	Model           string          // that answered
//	Usage           Usage
type ModelReply = messages.ModelReply

// A ToolRequest is a call that is about to run. It is [wire.ToolRequest].
//
//	SessionID, Name string // the root's or a subagent's session, and the tool
//	Arguments       string // JSON, which has not been checked yet
//	CallID, Key     string // as in a [Call]
type ToolRequest = wire.ToolRequest

// These are for the outerRun whose hook has the context.
type (
	modelHookKey struct{}
	toolHookKey  struct{}
)

func markModelHook(hook ModelHook) ModelHook {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, call ModelCall, next func(context.Context, ModelCall) (ModelReply, error)) (ModelReply, error) {
		return hook(context.WithValue(ctx, modelHookKey{}, outerRunOf(ctx)), call, next)
	}
}

func markToolHook(hook ToolHook) ToolHook {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, call ToolRequest, next func(context.Context) (string, error)) (string, error) {
		run := outerRunOf(ctx)
		return hook(context.WithValue(ctx, toolHookKey{}, run), call, func(ctx context.Context) (string, error) {
			// Whatever context the hook passes, the tool's own runs are nested in this one, and get the hook.
			ctx = context.WithValue(ctx, outerRunKey{}, run)
			return next(context.WithValue(ctx, toolHookKey{}, nil))
		})
	}
}

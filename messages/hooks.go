package messages

import (
	"context"
	"encoding/json"

	"github.com/troupe/troupe/wire"
)

// A ModelHook wraps each model call. harness.ModelHook has the rules.
type ModelHook = func(ctx context.Context, call ModelCall, next func(context.Context, ModelCall) (ModelReply, error)) (ModelReply, error)

// A ToolHook wraps each tool call. harness.ToolHook has the rules.
type ToolHook = func(ctx context.Context, call wire.ToolRequest, next func(context.Context) (string, error)) (string, error)

// A ModelCall is what the model is about to be asked. It is the hook's own copy.
type ModelCall struct {
	// Instructions and Messages may be changed, for this call alone. A message's ID is its place in the
	// history, and keeps with it what the hook does not see, such as a provider's signature.
	Instructions string
	Messages     []Message
	// Stream may be set to have the text shown as it comes, before the hook has seen it.
	Stream bool

	// The rest must not be changed.
	SessionID string // the root's or a subagent's
	Model     string
	Tools     []string
	Schema    json.RawMessage // of the run's typed answer
	Summary   bool            // the reply is to replace old messages
}

// A ModelReply is the answer to a [ModelCall].
type ModelReply struct {
	Text, Reasoning string
	ToolCalls       []wire.ToolCall
	// CutOff means that the reply has reached its cap, so that it fails the run.
	CutOff bool

	// Model and Usage say who answered, and at what cost. The run goes by its own record of them.
	Model string
	Usage wire.Usage
}

// Package tool holds the tools that the host runs for an agent on the bundled runtime.
package tool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/troupe/troupe/wire"
)

// A Spec is what the runtime and the model are told about a tool.
type Spec struct {
	Name        string             `json:"name"`
	Description string             `json:"description"`
	Parameters  *jsonschema.Schema `json:"parameters"`
	// Concurrent means that a call may run beside the other concurrent calls of its step.
	Concurrent bool `json:"concurrent,omitempty"`
}

// A Call is the runtime's request to run a tool.
type Call struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	// SessionID is the session of the agent that made the call, which may be a subagent.
	SessionID string `json:"sessionId"`
	// Dir is that session's working directory.
	Dir string `json:"cwd"`

	// These come from the runtime's composition.
	ReadOnly  bool `json:"readOnly"`
	TimeoutMS int  `json:"timeoutMs"` // for a command that sets none
	// Argv is a command as upstream's sandbox has wrapped it, on macOS and Windows.
	Argv []string `json:"argv"`
}

// A Tool is a Spec, and the code behind it.
type Tool struct {
	Spec
	run func(context.Context, *Workspace, *Call) (string, error)
}

// Run returns the tool's output. The text of an error goes to the model too.
func (t *Tool) Run(ctx context.Context, w *Workspace, call *Call) (string, error) {
	return t.run(ctx, w, call)
}

// define makes a tool whose parameters are the fields of Args.
func define[Args any](spec Spec, run func(context.Context, *Workspace, *Call, Args) (string, error)) *Tool {
	schema, err := jsonschema.For[Args](nil)
	if err != nil {
		panic(err) // Args is one of this package's own types
	}
	schema.AdditionalProperties = nil // models add arguments of their own, which do no harm
	resolved, err := schema.Resolve(nil)
	if err != nil {
		panic(err)
	}
	spec.Parameters = schema
	return &Tool{spec, func(ctx context.Context, w *Workspace, call *Call) (string, error) {
		var object map[string]any
		if wire.Decode(call.Arguments, &object) != nil {
			return "", errors.New("invalid arguments: they must be a JSON object, with quotes inside strings escaped")
		}
		var args Args
		if err := resolved.Validate(object); err != nil {
			return "", fmt.Errorf("invalid arguments: %w", err)
		}
		if err := wire.Decode(call.Arguments, &args); err != nil {
			return "", fmt.Errorf("invalid arguments: %w", err)
		}
		return run(ctx, w, call, args)
	}}
}

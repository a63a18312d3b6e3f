package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/schema"
	"github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/wire"
)

// A Tool is something that an [Agent] can call: a built-in one, a Go function, or another agent.
type Tool struct {
	spec  wire.Tool
	call  func(ctx context.Context, arguments json.RawMessage) (tool.Output, error)
	agent *Agent // in place of call
	err   error  // why it cannot be used
}

// The built-in tools. All but Subagent work in the agent's sandbox.
var (
	Bash     = builtin("bash")
	Read     = builtin("read")
	Write    = builtin("write")
	Edit     = builtin("edit")
	Glob     = builtin("glob")
	Grep     = builtin("grep")
	Subagent = builtin("subagent")
)

func builtin(name string) Tool { return Tool{spec: wire.Tool{Name: name}} }

func (t Tool) isBuiltin() bool { return t.spec.Parameters == nil && t.err == nil }

// Name returns the name that the model calls it by.
func (t Tool) Name() string { return t.spec.Name }

// Idempotent returns the tool as one whose calls do no harm if they are made twice with the same Key: see [CallInfo].
// If a submitted run's host dies during a call, that is made again. For any other tool, the model is told that the outcome is unknown.
func (t Tool) Idempotent() Tool {
	if t.spec.Idempotent = true; t.isBuiltin() {
		t.err = fmt.Errorf("the built-in tool %q cannot be made Idempotent", t.Name())
	}
	return t
}

// Parallel returns the tool as one whose calls may overlap with their neighbours in a reply, if those are Parallel too,
// or are Read, Glob, Grep or subagents. Up to 10 run at once, and their results keep their order.
func (t Tool) Parallel() Tool {
	if t.spec.Parallel = true; t.isBuiltin() {
		t.err = fmt.Errorf("the built-in tool %q cannot be made Parallel", t.Name())
	}
	return t
}

// A Call says which call of a tool it is, and whose.
type Call struct {
	// SessionID is the conversation's, or else that of the agent that calls. RunID is empty unless the run was submitted.
	SessionID, RunID, Tenant string
	// CallID is the id in the conversation's history.
	CallID string
	// Key is unique to the call, and the same when it is repeated. Pass it to a service as an idempotency key.
	Key string
}

type callKey struct{ run *outerRun }

// CallInfo returns the call that a tool's context belongs to. For the context of
// OnApproval or OnQuestion it has only the run, and for any other it reports false.
func CallInfo(ctx context.Context) (Call, bool) {
	run := outerRunOf(ctx)
	if run == nil {
		return Call{}, false
	}
	call := Call{SessionID: run.options.SessionID, RunID: run.options.runID, Tenant: run.options.Tenant}
	if request, ok := ctx.Value(callKey{run}).(*wire.ToolRequest); ok {
		call.SessionID, call.CallID, call.Key = cmp.Or(call.SessionID, request.SessionID), request.CallID, request.Key
	}
	return call, true
}

// NewTool makes a tool of a function. The schema of its arguments comes from In, which is
// a struct or a map: fields without omitempty are required, and a jsonschema tag describes one. Null means absent.
// The model gets Out as JSON, or as it is if it is a string, cut at 256 KiB. A [Block] or a slice
// of them gives it text and images. It is told of an image that cannot be shown.
//
// f gets only valid arguments, on a goroutine of its own, and at most once for a call unless it is [Tool.Idempotent]. Its context
// has the run's values and deadline, and ends with the run. Its error goes to the model, and a
// panic fails the run with a [*PanicError]. A tool that cannot be made fails its runs with [ErrInvalid].
//
// A run that f starts with that context counts against this run's budget and Usage. Unless it has its own, it gets this run's
// tenant, working directory, Sandbox, hooks and OnApproval, and the Endpoint of the agent that made the call.
// Without [WithAgent] it has only that agent's built-in tools.
func NewTool[In, Out any](name, description string, f func(context.Context, In) (Out, error)) Tool {
	parameters, err := schema.For[In]()
	return newTool(name, description, parameters, err, func(ctx context.Context, arguments json.RawMessage) (tool.Output, error) {
		in, err := schema.Decode[In](arguments)
		if err != nil {
			return tool.Output{}, fmt.Errorf("invalid arguments: %w", err)
		}
		return output(f(ctx, in))
	})
}

// NewRawTool is [NewTool] for arguments that are described by a JSON Schema of type object.
func NewRawTool[Out any](name, description string, parameters json.RawMessage, f func(ctx context.Context, arguments json.RawMessage) (Out, error)) Tool {
	parsed, err := schema.Parse(parameters)
	return newTool(name, description, parsed, err, func(ctx context.Context, arguments json.RawMessage) (tool.Output, error) {
		return output(f(ctx, arguments))
	})
}

// output returns what the model gets of a function's result.
func output(result any, err error) (tool.Output, error) {
	if err != nil {
		return tool.Output{}, err
	}
	switch result := result.(type) {
	case string:
		return tool.Output{Text: result}, nil
	case Block:
		return tool.OutputOf([]Block{result}), nil
	case []Block:
		return tool.OutputOf(result), nil
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(result); err != nil { // not an error, or the model might repeat a call that has had its effect
		return tool.Output{Text: "[The call has succeeded, but its result cannot be shown: " + err.Error() + ".]"}, nil
	}
	return tool.Output{Text: strings.TrimSpace(encoded.String())}, nil
}

func newTool(name, description string, parameters *schema.Schema, err error, f func(context.Context, json.RawMessage) (tool.Output, error)) Tool {
	if err == nil && !parameters.IsObject() {
		err = errors.New("its arguments are not an object")
	}
	if err != nil {
		return Tool{spec: wire.Tool{Name: name}, err: fmt.Errorf("the tool %q: %w", name, err)}
	}
	return Tool{
		spec: wire.Tool{Name: name, Description: description, Parameters: parameters.JSON},
		call: func(ctx context.Context, arguments json.RawMessage) (tool.Output, error) {
			if err := parameters.Validate(arguments); err != nil {
				return tool.Output{}, fmt.Errorf("invalid arguments: %w", err)
			}
			return f(ctx, arguments)
		},
	}
}

// findTool returns the zero Tool if there is none at path, which has a subagent's name and a slash before each of its tools.
func (a *Agent) findTool(path string) Tool {
	name, rest, isWithin := strings.Cut(path, "/")
	switch i := slices.IndexFunc(a.Tools, func(t Tool) bool { return t.Name() == name }); {
	case i >= 0 && !isWithin:
		return a.Tools[i]
	case i >= 0 && a.Tools[i].agent != nil:
		return a.Tools[i].agent.findTool(rest)
	}
	return Tool{}
}

// runTool is the handler for [wire.MethodCallerTool].
func (a *Agent) runTool(ctx context.Context, params json.RawMessage) (any, error) {
	var request wire.ToolRequest
	if err := wire.Decode(params, &request); err != nil {
		return nil, err
	}
	found := a.findTool(request.Name)
	if found.call == nil {
		return nil, fmt.Errorf("unknown tool %q", request.Name)
	}
	if request.Key == "" {
		request.Key = rand.Text()
	}
	ctx = context.WithValue(ctx, callKey{outerRunOf(ctx)}, &request)
	result, err := found.call(ctx, json.RawMessage(cmp.Or(strings.TrimSpace(request.Arguments), "{}")))
	if err != nil {
		return nil, errors.New(tool.Clip(err.Error()))
	}
	if result.Text = tool.Clip(result.Text); result.Images == nil {
		return result.Text, nil
	}
	return result, nil
}

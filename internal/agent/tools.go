package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	builtin "github.com/troupe/troupe/internal/tool"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A tool is what the model is told, and the code behind it.
type tool struct {
	model.Tool
	// run is called on a goroutine of its own, so it must leave the history alone.
	run func(*turn, pendingCall) outcome
	// overlaps means that a call may run beside its neighbours that do too.
	overlaps bool
	// idempotent means that a call whose host has died may be made again.
	idempotent    bool
	usesDirectory bool
}

// findTools returns all that an agent may call, in a fixed order.
func (r *run) findTools(agent *messages.Agent, path string) ([]tool, error) {
	tools := make([]tool, 0, len(agent.Tools))
	for _, spec := range agent.Tools {
		switch {
		case agent.Subagents[spec.Name] != nil:
			named, err := r.newRole(agent.Subagents[spec.Name], path+spec.Name+"/")
			if err != nil {
				return nil, err
			}
			tools = append(tools, tool{Tool: forModel(spec), run: named.delegate, overlaps: true, idempotent: true})
		case spec.Parameters != nil:
			tools = append(tools, tool{Tool: forModel(spec), run: (*turn).runGoTool, overlaps: spec.Parallel, idempotent: spec.Idempotent})
		case spec.Name == subagentTool.Name:
			tools = append(tools, tool{Tool: subagentTool, run: (*turn).delegate, overlaps: true, idempotent: true})
		default:
			found := builtin.Find(spec.Name)
			if found == nil {
				return nil, fmt.Errorf("%w: there is no built-in tool %q", messages.ErrInvalid, spec.Name)
			}
			tools = append(tools, tool{Tool: forModel(found.Tool), run: (*turn).runBuiltin, overlaps: found.ReadOnly, idempotent: found.ReadOnly, usesDirectory: true})
		}
	}
	if r.handler(wire.MethodQuestion) != nil {
		tools = append(tools, tool{Tool: forModel(host.QuestionTool), run: inText((*turn).ask), idempotent: true})
	}
	if r.Answer != nil {
		tools = append(tools, tool{Tool: forModel(host.AnswerTool(r.Answer)), run: inText((*turn).runAnswer), idempotent: true})
	}
	slices.SortFunc(tools, func(a, b tool) int { return cmp.Compare(a.Name, b.Name) })
	return withDirectory(tools, r.dir), nil
}

// withDirectory names the working directory in a built-in tool's description, and moves that tool to the end. Servers put
// the tools after the instructions, so runs that differ only in their directories share a cached prefix up to there.
func withDirectory(tools []tool, dir string) []tool {
	for i, t := range slices.Backward(tools) {
		if t.usesDirectory {
			t.Description += "\n\nYour working directory, for this tool and the others, is " + dir + "."
			return append(slices.Delete(tools, i, i+1), t)
		}
	}
	return tools
}

// inText adapts a tool that returns no images.
func inText(run func(*turn, pendingCall) (string, error)) func(*turn, pendingCall) outcome {
	return func(t *turn, call pendingCall) outcome {
		text, err := run(t, call)
		return outcome{text: text, err: err}
	}
}

func forModel(t wire.Tool) model.Tool {
	return model.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters}
}

func (t *turn) isOffered(offered *tool) bool {
	return offered.Name != wire.AnswerTool || t.subagent == nil
}

// findTool returns nil for a tool that the agent is not offered.
func (t *turn) findTool(name string) *tool {
	for i := range t.role().tools {
		if found := &t.role().tools[i]; found.Name == name && t.isOffered(found) {
			return found
		}
	}
	return nil
}

func (t *turn) runBuiltin(call pendingCall) outcome {
	if call.Name == "bash" {
		release, err := t.runtime.commands.take(t.ctx, t.run.Tenant, t.run)
		if err != nil {
			return outcome{err: err}
		}
		defer release()
	}
	output, err := builtin.Find(call.Name).Run(t.ctx, t.workspaceOf(t.run), t.id, call.Arguments)
	return outcome{output.Text, output.Images, err}
}

// runGoTool has the run's caller run one of its own tools.
func (t *turn) runGoTool(call pendingCall) outcome {
	var output builtin.Output
	err := t.request(wire.MethodCallerTool, wire.ToolRequest{SessionID: t.id, Name: t.role().path + call.Name, Arguments: call.Arguments, CallID: call.ID, Key: call.key}, &output)
	return outcome{output.Text, output.Images, err}
}

// handler returns what answers a method for the run, or nil.
func (r *run) handler(method string) messages.Handler {
	if own := r.Handlers[method]; own != nil {
		return own
	}
	return r.conversation.runtime.host.Handlers[method]
}

// request calls a handler, as a runtime in another process would, since the run's caller may be on another machine.
func (t *turn) request(method string, params, result any) error {
	handler := t.run.handler(method)
	if handler == nil || t.run.Handlers[method] != nil && t.run.isReleased() {
		return errors.New("the run that could answer this has ended")
	}
	var request encoded
	request.add(params)
	ctx, cancel := t.withDeadline()
	defer cancel()
	response, err := handler(ctx, method, []byte(request))
	if err != nil {
		return err
	}
	if text, ok := response.(string); ok {
		if output, ok := result.(*builtin.Output); ok {
			output.Text = text
			return nil
		}
	}
	raw, err := json.Marshal(response)
	if err != nil {
		return err
	}
	return wire.Decode(raw, result)
}

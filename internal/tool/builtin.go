package tool

import (
	"context"
	"reflect"
	"sync"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/files"
)

// A Workspace is what the tools of one session and its subagents work in.
type Workspace struct {
	*sandbox.Sandbox
	files *files.Files
	opts  sandbox.Options
}

// NewWorkspace returns the Workspace of a session that works in dir. It costs nothing until a tool runs.
func NewWorkspace(opts sandbox.Options, dir string) *Workspace {
	s := sandbox.New(opts, dir)
	return &Workspace{s, files.New(files.Access{Dir: dir, Paths: s.Paths}), opts}
}

// Has reports whether the Workspace was made with the same policy as opts has.
func (w *Workspace) Has(opts sandbox.Options) bool {
	return w.opts.Unconfined == opts.Unconfined && reflect.DeepEqual(w.opts.Policy, opts.Policy)
}

// Builtin returns the tools of a coding agent.
var Builtin = sync.OnceValue(func() []*Tool {
	return []*Tool{
		define(Spec{Name: "bash", Description: bashDescription}, runBash),
		fileTool(Spec{Name: "read", Description: files.ReadDescription, Concurrent: true}, (*files.Files).Read),
		fileTool(Spec{Name: "write", Description: files.WriteDescription}, (*files.Files).Write),
		fileTool(Spec{Name: "edit", Description: files.EditDescription}, (*files.Files).Edit),
		fileTool(Spec{Name: "glob", Description: files.GlobDescription, Concurrent: true}, (*files.Files).Glob),
		fileTool(Spec{Name: "grep", Description: files.GrepDescription, Concurrent: true}, (*files.Files).Grep),
	}
})

func fileTool[Args any](spec Spec, method func(*files.Files, context.Context, string, Args) (string, error)) *Tool {
	return define(spec, func(ctx context.Context, w *Workspace, call *Call, args Args) (string, error) {
		return method(w.files, ctx, call.SessionID, args)
	})
}

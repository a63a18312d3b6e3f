package tool

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/internal/sandbox/files"
)

// A Workspace is what the tools of one session and its subagents work in.
type Workspace struct {
	*sandbox.Sandbox
	files *files.Files
	opts  sandbox.Options
	dir   string
}

// NewWorkspace returns the Workspace of a session that works in dir. It costs nothing until a tool runs.
func NewWorkspace(opts sandbox.Options, dir string) *Workspace {
	s := sandbox.New(opts, dir)
	return &Workspace{s, files.New(files.Access{Dir: dir, Paths: s.Paths, HostPath: s.HostPath}), opts, dir}
}

// Has reports whether the Workspace was made for that policy and working directory.
func (w *Workspace) Has(opts sandbox.Options, dir string) bool {
	return w.dir == dir && w.opts.Unconfined == opts.Unconfined && w.opts.Home == opts.Home && reflect.DeepEqual(w.opts.Policy, opts.Policy)
}

// Find returns the built-in tool of that name, or nil.
func Find(name string) *Tool {
	tools := builtin()
	if i := slices.IndexFunc(tools, func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return tools[i]
	}
	return nil
}

var builtin = sync.OnceValue(func() []*Tool {
	const reads, writes = true, false
	return []*Tool{
		textTool("bash", bashDescription, writes, runBash),
		define("read", readDescription, reads, read),
		fileTool("write", files.WriteDescription, writes, (*files.Files).Write),
		fileTool("edit", files.EditDescription, writes, (*files.Files).Edit),
		fileTool("glob", files.GlobDescription, reads, (*files.Files).Glob),
		fileTool("grep", files.GrepDescription, reads, (*files.Files).Grep),
	}
})

func fileTool[Args any](name, description string, readOnly bool, method func(*files.Files, context.Context, string, Args) (string, error)) *Tool {
	return textTool(name, description, readOnly, func(ctx context.Context, w *Workspace, sessionID string, args Args) (result string, err error) {
		if readOnly {
			return method(w.files, ctx, sessionID, args)
		}
		end, err := w.BeginWrite()
		if err != nil {
			return "", err
		}
		defer func() {
			if note := end(); note != "" && err == nil {
				result += "\n[sandbox: " + note + "]"
			}
		}()
		return method(w.files, ctx, sessionID, args)
	})
}

func textTool[Args any](name, description string, readOnly bool, run func(context.Context, *Workspace, string, Args) (string, error)) *Tool {
	return define(name, description, readOnly, func(ctx context.Context, w *Workspace, sessionID string, args Args) (Output, error) {
		text, err := run(ctx, w, sessionID, args)
		return Output{Text: text}, err
	})
}

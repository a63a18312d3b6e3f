package dsh

import (
	"context"
	"fmt"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

// findCode returns the files that each new process loads outside the sandbox: the program, the patches and their plugins.
func (r *Runtime) findCode(ctx context.Context) ([]string, error) {
	var plugins struct {
		Names []string `json:"names"`
	}
	if err := r.ask(ctx, "plugins/list", struct{}{}, &plugins); err != nil {
		return nil, err
	}
	var files []string
	for _, name := range plugins.Names { // dsh has made relative paths absolute
		if u, err := url.Parse(name); err == nil && u.Scheme == "file" {
			files = append(files, u.Path)
		} else if filepath.IsAbs(name) {
			files = append(files, name)
		}
	}
	spec := r.Command()
	for i, arg := range spec.Args {
		if patch, ok := strings.CutPrefix(arg, "--patch="); ok {
			files = append(files, patch)
		} else if i > 0 && spec.Args[i-1] == "--patch" {
			files = append(files, arg)
		}
	}
	if program, err := exec.LookPath(spec.Command); err == nil {
		files = append(files, program)
	}
	return files, nil
}

// checkCode refuses a sandbox from which an agent could change what the next process runs.
func (r *Runtime) checkCode(box *sandbox.Sandbox) error {
	for _, file := range r.code {
		if box.CanChange(file) {
			return fmt.Errorf("%w: the agent could change %s, which dsh loads outside the sandbox: move it out of the workspace and of Sandbox.WritePaths",
				messages.ErrInvalid, file)
		}
	}
	return nil
}

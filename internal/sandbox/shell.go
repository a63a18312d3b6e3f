package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

// shell returns the process that runs c. The script is its input
// and not an argument, since those are short, and visible to every process.
func (s *Sandbox) shell(c Command) (*exec.Cmd, error) {
	if strings.Contains(c.Script, "\x00") {
		return nil, errors.New("sandbox: a script cannot contain a NUL byte")
	}
	cmd, err := bash()
	if err != nil {
		return nil, err
	}
	if cmd.Dir = c.Dir; !filepath.IsAbs(c.Dir) {
		cmd.Dir = filepath.Join(s.access.workDir, c.Dir)
	}
	if _, err := os.Stat(s.hostPath(cmd.Dir) + separator); err != nil {
		return nil, fmt.Errorf("sandbox: cannot start the command in %s: %w", cmd.Dir, errors.Unwrap(err))
	}
	cmd.Env = environment(s.opts, s.access, s.folder, !s.opts.Unconfined && s.access.ownsTemp())
	return cmd, nil
}

// bash returns a shell that reads all its input and runs that, with the null device as its input.
func bash() (*exec.Cmd, error) {
	path, err := findBash()
	if err != nil {
		return nil, fmt.Errorf("sandbox: commands need bash: %w", err)
	}
	read := `read -r -N 2147483647` // the other form reads one byte at a time
	if runtime.GOOS == "darwin" {
		read = `read -r -d ''` // its bash has no -N
	}
	return &exec.Cmd{Path: path, Args: []string{"bash", "-c", read + `; exec </dev/null; eval "$REPLY"`, "bash"}}, nil
}

// findBash prefers the system's, because PATH may lead into a workspace.
var findBash = sync.OnceValues(func() (string, error) {
	if exists("/bin/bash") {
		return "/bin/bash", nil
	}
	return exec.LookPath("bash")
})

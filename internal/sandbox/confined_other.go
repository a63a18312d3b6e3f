//go:build !linux

package sandbox

import (
	"errors"
	"os/exec"
	"runtime"
	"sync"

	"github.com/troupe/troupe/internal/proc"
)

// sandboxExec is not looked up, because PATH may lead into a workspace.
const sandboxExec = "/usr/bin/sandbox-exec"

var checkSystem = sync.OnceValue(func() error {
	if runtime.GOOS != "darwin" {
		return unsupported(errors.New("there is no sandbox for " + runtime.GOOS))
	}
	if err := checkSeatbelt(sandboxExec); err != nil {
		return unsupported(err)
	}
	return nil
})

// HasNamespaces reports whether confined sessions get namespaces of their own here.
func HasNamespaces() bool { return false }

func newProcesses(opts Options) processes {
	plain := &unconfined{keep: opts.KeepDaemons}
	if opts.Unconfined {
		return plain
	}
	return confined{plain, opts.Policy.Network}
}

// confined starts commands under sandbox-exec. They end as any others do.
type confined struct {
	*unconfined
	network bool
}

func (c confined) start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error) {
	if err := checkSystem(); err != nil {
		return nil, err
	}
	cmd.Args[0], cmd.Path = cmd.Path, sandboxExec
	cmd.Args = append([]string{sandboxExec}, seatbeltArgs(a.paths(f), c.network, cmd.Args...)...)
	return c.unconfined.start(cmd, a, f)
}

//go:build !linux

package sandbox

import (
	"errors"
	"os/exec"
	"runtime"
	"sync"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
)

// sandboxExec is not looked up, because PATH may lead into a workspace.
const sandboxExec = "/usr/bin/sandbox-exec"

func checkSystem(policy messages.Sandbox) error {
	if err := checkSandboxExec(); err != nil {
		return err
	}
	return refuseLinuxSettings(policy, "on macOS")
}

// LogMode says nothing, since there is only one way to confine commands here.
func LogMode(*zap.Logger) {}

var checkSandboxExec = sync.OnceValue(func() error {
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
	return confined{plain, opts.Policy}
}

// confined starts commands under sandbox-exec. They end as any others do.
type confined struct {
	*unconfined
	policy messages.Sandbox
}

func (c confined) start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error) {
	if err := checkSystem(c.policy); err != nil {
		return nil, err
	}
	cmd.Args[0], cmd.Path = cmd.Path, sandboxExec
	cmd.Args = append([]string{sandboxExec}, seatbeltArgs(a.paths(f), c.policy.Network, cmd.Args...)...)
	return c.unconfined.start(cmd, a, f)
}

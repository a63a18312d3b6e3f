package sandbox

import (
	"os/exec"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

func checkSystem() error {
	if err := confine.Check(); err != nil {
		return unsupported(err)
	}
	return nil
}

func newProcesses(opts Options) processes {
	if opts.Unconfined {
		return &unconfined{keep: opts.KeepDaemons}
	}
	return confined{&confine.Session{Network: opts.Policy.Network, KeepDaemons: opts.KeepDaemons}}
}

// confined starts commands under Landlock and seccomp.
type confined struct{ session *confine.Session }

func (c confined) start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error) {
	if err := checkSystem(); err != nil {
		return nil, err
	}
	return c.session.Start(cmd, a.paths(f))
}

func (c confined) stopTree(tree *proc.Tree) { c.session.StopTree(tree) }
func (c confined) waitTree(tree *proc.Tree) { c.session.WaitTree(tree) }

func (c confined) stop()  { c.session.Stop() }
func (c confined) close() { c.session.Close() }

package sandbox

import (
	"os/exec"

	"github.com/troupe/troupe/internal/proc"
)

// unconfined starts commands as they are.
type unconfined struct {
	keep  bool
	trees []*proc.Tree
}

func (u *unconfined) start(cmd *exec.Cmd, _ *access, _ *folder) (*proc.Tree, error) {
	tree, err := proc.StartTree(cmd, u.keep)
	if err == nil && !u.keep {
		u.trees = append(u.trees, tree)
	}
	return tree, err
}

func (u *unconfined) stop() {
	proc.Kill(u.trees...)
	u.trees = nil
}

func (u *unconfined) idle() bool { return !u.keep && len(u.trees) == 0 }
func (*unconfined) close()       {}

func (*unconfined) limitHint(*proc.Tree) string { return "" }

func (*unconfined) stopTree(tree *proc.Tree) { proc.Kill(tree) }
func (*unconfined) waitTree(*proc.Tree)      {}

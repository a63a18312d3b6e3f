package cluster

import (
	"fmt"
	"path/filepath"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

// checkWorkingDir refuses a client's WithWorkingDir if it would let tools reach more than the node allows.
func (n *Node) checkWorkingDir(dir string) error {
	if dir == "" || n.workRoots == nil {
		return nil
	}
	// A folder that is missing gets the same answer, so that a client learns nothing of the node's other files.
	target, err := filepath.EvalSymlinks(dir)
	if err == nil && disk.WithinAny(target, n.workRoots) {
		return nil
	}
	return fmt.Errorf("%w: node %s has no folder %q within its workspace %q or its Sandbox.WritePaths",
		harness.ErrInvalid, n.id, dir, n.config.Workspace)
}

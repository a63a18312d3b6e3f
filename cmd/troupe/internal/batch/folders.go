package batch

import (
	"fmt"
	"path/filepath"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

// Folders is a set of absolute paths that have no symlinks.
type Folders map[string]bool

// NewFolders returns the set of the folders that paths lead to.
func NewFolders(paths []string) Folders {
	folders := Folders{}
	for _, path := range paths {
		if abs, err := filepath.Abs(path); err == nil {
			folders[disk.Resolve(abs)] = true
		}
	}
	return folders
}

// checkWorkspace refuses a path that enters one of the folders and then leaves it through a symlink.
// An agent that works there could have made the link, to give a later job any folder on the machine.
func (f Folders) checkWorkspace(path string) error {
	if len(f) < 2 {
		return nil
	}
	target := disk.Resolve(path)
	for dir := filepath.Dir(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if above := disk.Resolve(dir); f[above] && !disk.Within(target, above) {
			return fmt.Errorf("%w: an agent could have made the symlink by which the workspace %s leads out of %s: if it is yours, give its target, %s",
				harness.ErrInvalid, path, above, target)
		}
	}
	return nil
}

package tempdir

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
)

const separator = string(filepath.Separator)

// RemoveAll is [os.RemoveAll] that also removes read-only folders, such as those of Go's
// module cache, and trees of any depth. It leaves a folder that belongs to another user.
func RemoveAll(path string) {
	if !ours(path) {
		return
	}
	if root, err := os.OpenRoot(path); err == nil { // a process that is left may swap a folder for a symlink
		makeRemovable(root)
		_ = root.Close()
	}
	_ = os.RemoveAll(path)
}

// maxDepth bounds the descriptors of [os.RemoveAll], which holds one for each level.
const maxDepth = 8

// makeRemovable makes every folder in root writable, and moves those that lie too deep to the top.
func makeRemovable(root *os.Root) {
	for pending := []string{"."}; len(pending) > 0; pending = pending[1:] {
		name := pending[0]
		_ = root.Chmod(name, 0o700)
		if strings.Count(name, separator) >= maxDepth {
			if top := rand.Text(); root.Rename(name, top) == nil {
				name = top
			}
		}
		dir, err := root.Open(name + separator + ".") // only a folder: a FIFO would block
		if err != nil {
			continue
		}
		entries, _ := dir.ReadDir(-1)
		_ = dir.Close()
		for _, entry := range entries {
			if entry.IsDir() {
				pending = append(pending, filepath.Join(name, entry.Name()))
			}
		}
	}
}

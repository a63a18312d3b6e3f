package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

const separator = string(filepath.Separator)

// A resolved path has no symlinks.
type resolved struct {
	path  string
	links []string // where the symlinks are that led to it
}

// resolve is [filepath.EvalSymlinks] that also says which symlinks it followed.
func resolve(path string) (r resolved, err error) {
	if !filepath.IsAbs(path) {
		return r, errors.New("not an absolute path")
	}
	if r.path, err = filepath.EvalSymlinks(path); err != nil || r.path == path {
		return r, err
	}
	// Walk the path again, one name at a time.
	volume := filepath.VolumeName(path)
	at, names := volume+separator, strings.Split(path[len(volume):], separator)
	for len(names) > 0 && len(r.links) < 255 {
		next := filepath.Join(at, names[0])
		target, err := os.Readlink(next)
		if names = names[1:]; err != nil {
			at = next
			continue
		}
		r.links = append(r.links, next)
		if volume = filepath.VolumeName(target); filepath.IsAbs(target) {
			at, target = volume+separator, target[len(volume):]
		}
		names = append(strings.Split(target, separator), names...)
	}
	if runtime.GOOS == "linux" && at != r.path { // elsewhere the two may spell one path differently
		return r, errors.New("the path changed while it was read")
	}
	return r, nil
}

// linkIn returns one of r's symlinks that lies in roots, or "".
func (r resolved) linkIn(roots []string) string {
	for _, link := range r.links {
		if disk.WithinAny(link, roots) {
			return link
		}
	}
	return ""
}

func containsAny(root string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return disk.Within(path, root) })
}

// without returns paths that cover all of root but hidden. Landlock cannot exclude a part
// of a folder, so a folder that contains something hidden is replaced by its other entries.
func without(root string, hidden []string) (paths []string) {
	if disk.WithinAny(root, hidden) {
		return nil
	}
	if !containsAny(root, hidden) {
		return []string{root}
	}
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink == 0 && !strings.HasPrefix(entry.Name(), parentPrefix) {
			paths = append(paths, without(filepath.Join(root, entry.Name()), hidden)...)
		}
	}
	return paths
}

// outermost sorts paths, and drops those that lie in another.
func outermost(paths []string) []string {
	slices.SortFunc(paths, func(a, b string) int { return strings.Compare(a+separator, b+separator) })
	kept := paths[:0]
	for _, path := range paths {
		if len(kept) == 0 || !disk.Within(path, kept[len(kept)-1]) {
			kept = append(kept, path)
		}
	}
	return kept
}

func exists(elem ...string) bool {
	_, err := os.Stat(filepath.Join(elem...))
	return err == nil
}

// filesOnly drops procfs, where the file tools, which run in the host, would see the host's own memory.
func filesOnly(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { return disk.Within(path, "/proc") })
}

func systemRoots() (roots []string) {
	if runtime.GOOS != "windows" {
		return []string{"/"}
	}
	for drive := 'A'; drive <= 'Z'; drive++ {
		if root := string(drive) + `:\`; exists(root) {
			roots = append(roots, root)
		}
	}
	return roots
}

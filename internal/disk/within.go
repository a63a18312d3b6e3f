package disk

import (
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// Within reports whether path is root or lies in it. Both are clean, and no symlink is followed.
func Within(path, root string) bool {
	if runtime.GOOS != "linux" { // their file systems usually ignore case
		path, root = strings.ToLower(path), strings.ToLower(root)
	}
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == filepath.Separator || strings.HasSuffix(root, string(filepath.Separator)))
}

// WithinAny reports whether path is [Within] one of roots.
func WithinAny(path string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return Within(path, root) })
}

// Resolve follows the symlinks in as much of path as exists.
func Resolve(path string) string {
	target, err := filepath.EvalSymlinks(path)
	if dir := filepath.Dir(path); err != nil && dir != path {
		return filepath.Join(Resolve(dir), filepath.Base(path))
	} else if err != nil {
		return path
	}
	return target
}

// Abs is [filepath.Abs], which fails only if the current folder is gone. No relative path can be opened then.
func Abs(path string) string {
	absolute, _ := filepath.Abs(path)
	return absolute
}

// Real is Resolve for a path that may be relative.
func Real(path string) string { return Resolve(Abs(path)) }

// LiesIn reports whether path is [Within] one of the folders, once all are [Real].
func LiesIn(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return Within(Real(path), Real(folder)) })
}

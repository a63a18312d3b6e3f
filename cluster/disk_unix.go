//go:build linux || darwin || freebsd

package cluster

import "golang.org/x/sys/unix"

// isFull reports whether dir's file system is known to have no room for a small file.
func isFull(dir string) bool {
	var fs unix.Statfs_t
	if unix.Statfs(dir, &fs) != nil {
		return false
	}
	// Some file systems count no blocks, or no files.
	return fs.Blocks > 0 && int64(fs.Bavail)*int64(fs.Bsize) < minFreeBytes || fs.Files > 0 && fs.Ffree == 0 //nolint:unconvert,nolintlint // the types differ between systems
}

//go:build unix

package tempdir

import (
	"os"

	"golang.org/x/sys/unix"
)

// ours reports whether path belongs to the host's user.
func ours(path string) bool {
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && int(stat.Uid) == os.Geteuid()
}

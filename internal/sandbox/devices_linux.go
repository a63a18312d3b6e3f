package sandbox

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// hostDevices are the nodes that bwrap mounts from the host's /dev.
var hostDevices = []string{"null", "zero", "full", "random", "urandom", "tty"}

// ownDevices returns the options that put copies in their place, if commands run as their owner, who needs no
// capability to change their mode for the whole host. It returns none where the folder cannot have devices.
func (f *folder) ownDevices() (args []string) {
	for _, name := range hostDevices {
		device, own := filepath.Join("/dev", name), filepath.Join(f.path, name)
		var info unix.Stat_t
		if unix.Stat(device, &info) != nil || int(info.Uid) != os.Geteuid() {
			continue
		}
		if err := unix.Mknod(own, info.Mode, int(info.Rdev)); err != nil && !errors.Is(err, unix.EEXIST) {
			return nil
		}
		args = append(args, "--dev-bind", own, device)
	}
	if args == nil || os.WriteFile(filepath.Join(f.path, "null"), nil, 0) != nil { // as on a file system mounted with nodev
		return nil
	}
	return args
}

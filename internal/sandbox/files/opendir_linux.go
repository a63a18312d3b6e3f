package files

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// openDir opens a folder, and fails if its path has a symbolic link.
func openDir(path string) (*os.Root, error) {
	// An os.Root cannot be made from a descriptor, so the folder is opened twice, and compared.
	direct, err := walk(path)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = direct.Close() }()

	var mount unix.Statfs_t
	if err := unix.Fstatfs(int(direct.Fd()), &mount); err != nil {
		return nil, err
	}
	if mount.Type == unix.PROC_SUPER_MAGIC { // mounted elsewhere than at /proc
		return nil, errHostProcess
	}
	want, err := direct.Stat()
	if err != nil {
		return nil, err
	}
	dir, err := os.OpenRoot(path + "/") // without the slash, a FIFO in the folder's place would block
	if err != nil {
		return nil, err
	}
	return confirm(dir, want)
}

// walk opens a folder without following a link. O_PATH needs no right to list the folders above it.
func walk(path string) (*os.File, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS}); err == nil {
		return os.NewFile(uintptr(fd), path), nil
	}
	// Before Linux 5.6, and in some containers, it takes a call for each name.
	root, names := split(path)
	fd, err := unix.Open(root, flags, 0)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		parent := fd
		fd, err = unix.Openat(parent, name, flags, 0)
		_ = unix.Close(parent)
		if err != nil {
			return nil, err
		}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// openList opens dir for reading its entries. A file from an os.Root would make a system call for each.
func openList(dir *os.Root) (*os.File, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir.Name()), nil
}

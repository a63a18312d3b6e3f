package cluster

import "golang.org/x/sys/windows"

// isFull reports whether dir's file system is known to have no room for a small file.
func isFull(dir string) bool {
	var free uint64
	path, err := windows.UTF16PtrFromString(dir)
	return err == nil && windows.GetDiskFreeSpaceEx(path, &free, nil, nil) == nil && free < minFreeBytes
}

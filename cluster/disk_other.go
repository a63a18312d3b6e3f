//go:build !linux && !darwin && !freebsd && !windows

package cluster

func isFull(string) bool { return false }

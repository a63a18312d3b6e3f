// Package confine starts Linux processes that reach only the given paths, and no process or socket outside their session.
//
// Where the system allows, a session has mount, pid, IPC and network namespaces, in a user namespace unless the host
// is root. It then sees only the allowed paths, and its own processes. Three more things confine each command. None
// needs a privilege, so without namespaces they are the fallback, and do all the work:
//
//   - Landlock limits the files that it opens (in namespaces, for writing), and the processes that it traces.
//   - A seccomp filter refuses the system calls that reach outside in other ways.
//   - The filter hands the host those calls that are right for some arguments only. In namespaces these are rare,
//     such as a chmod that sets a set-id bit. In the fallback they include every open, chmod and kill.
//
// A command can change its memory and its descriptors while the host looks at a call. So the host lets a call
// continue only if its registers decide the matter, or if Landlock will still check it. Otherwise it copies the
// arguments, and makes the call itself.
package confine

import "net"

// Paths are what a command may reach. They are absolute, and have no symlinks.
//
// If they change, or one is replaced, a session gets new namespaces for the first command that it starts while it has no processes.
type Paths struct {
	Read, Write []string
	// System may be read too. If one of these is replaced, the new file may be out of reach for a while.
	System []string
	// SharedMemory is a folder, out of the command's reach, that stands in for /dev/shm in the fallback. It need not exist.
	SharedMemory string

	// Temp are the folders whose total size Limits.Temp bounds.
	Temp []string

	// The fallback ignores the rest.

	// Links are the host's symlinks by which programs reach those paths.
	Links []string
	// Partial are folders of which only some entries are allowed. They are read-only, and show only those entries.
	Partial []string
	// Mounts lie over the other paths. Of two with one target, the later is on top.
	Mounts []Mount
}

// A Mount shows a file or folder of the host at Target, where commands can neither remove nor rename it.
// It is left out if Source is missing, or leads through a symlink. A missing Target is made, where that can be written to.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// Options are what all of a session's commands have in common.
type Options struct {
	// Network lets commands use the host's network.
	Network bool
	// KeepDaemons lets their processes outlive the host.
	KeepDaemons bool
	Limits      Limits
	// Proxy, if set, starts to serve ProxyPort on the session's loopback. It needs namespaces, and no Network.
	Proxy func(net.Listener) (stop func())
}

// ProxyPort lies above the ports that the kernel gives out, and those that test servers choose.
const ProxyPort = 61080

// Limits bound what a session's commands use together. Zero is no bound.
type Limits struct {
	Memory, Temp int64 // in bytes
	Processes    int64 // each thread counts
}

// A Limit names one of the [Limits].
type Limit int

// The limits that a command can pass.
const (
	NoLimit Limit = iota
	Memory
	Processes
	Temp
)

// A Mode is how commands are confined on this system.
type Mode struct {
	// Fallback is why sessions cannot have namespaces, or nil if they have.
	Fallback error
	// NoCgroup is why the kernel does not bound a session's memory, or nil if it does.
	NoCgroup error
	// Landlock is the version of it that is used.
	Landlock int
}

// MaxVersion is the last version of Landlock whose features are used. Tests lower it, before
// the first command, to run what runs on older kernels.
var MaxVersion = 9

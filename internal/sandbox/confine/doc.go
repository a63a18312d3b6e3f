// Package confine starts Linux processes that reach only the given paths, and no process or socket outside their session.
//
// Three things confine a command, and none needs a privilege:
//
//   - Landlock limits the files that it opens, and the processes that it traces.
//   - A seccomp filter refuses the system calls that reach outside in other ways.
//   - The filter hands the host those calls that are right for some arguments only, such as chmod and kill.
//
// A command can change its memory and its descriptors while the host looks at a call. So the host lets a call
// continue only if its registers decide the matter, or if Landlock will still check it. Otherwise it copies the
// arguments, and makes the call itself.
package confine

// Paths are what a command may reach. They are absolute, and have no symlinks.
type Paths struct {
	Read, Write []string
	// System may be read too. If one of these is replaced, the new file may be refused for a few seconds.
	System []string
	// SharedMemory is a folder, out of the command's reach, that stands in for /dev/shm. It need not exist.
	SharedMemory string
}

// MaxVersion is the last version of Landlock whose features are used. Tests lower it, before
// the first command, to run what runs on older kernels.
var MaxVersion = 9

package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

// openFlags says which argument holds the flags, for each call that opens a file.
var openFlags = map[uint32]uint32{unix.SYS_OPEN: 1, unix.SYS_OPENAT: 2}

// chmodModes says which argument holds the mode, for each call that sets one.
var chmodModes = map[uint32]uint32{unix.SYS_CHMOD: 1, unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2}

var sharedMemoryRules = []rule{
	on(unix.SYS_LINK, askHost), on(unix.SYS_UNLINK, askHost),
}

// oldMetadataCalls are those that newer architectures lack.
var oldMetadataCalls = map[uint32]handler{
	unix.SYS_CHMOD:     change(byPath(0), setMode(1)),
	unix.SYS_CHOWN:     change(byPath(0), setOwner(1)),
	unix.SYS_LCHOWN:    change(byPath(unix.AT_SYMLINK_NOFOLLOW), setOwner(1)),
	unix.SYS_UTIME:     touch(byPath(0), setTimes(1, seconds)),
	unix.SYS_UTIMES:    touch(byPath(0), setTimes(1, microseconds)),
	unix.SYS_FUTIMESAT: touch(byPathAt(noFlags), setTimes(2, microseconds)),
}

var openCalls = map[uint32]handler{
	unix.SYS_OPEN:   func(c *call) reply { return c.open(c.args[0], c.int(1), c.int(2)) },
	unix.SYS_OPENAT: func(c *call) reply { return c.open(c.args[1], c.int(2), c.int(3)) },
	unix.SYS_LINK:   func(c *call) reply { return c.linkSharedMemory(c.args[0], c.args[1]) },
	unix.SYS_UNLINK: func(c *call) reply { return c.unlinkSharedMemory(c.args[0]) },
}

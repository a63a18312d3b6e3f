package confine

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// openFlags says which argument holds the flags, for each call that opens a file.
var openFlags = map[uint32]uint32{unix.SYS_OPENAT: 2}

// chmodModes says which argument holds the mode, for each call that sets one.
var chmodModes = map[uint32]uint32{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2}

var sharedMemoryRules = []rule{
	on(unix.SYS_LINKAT, askHost), on(unix.SYS_UNLINKAT, askHost, is(0, unix.AT_FDCWD&0xffffffff), is(2, 0)),
}

var oldMetadataCalls map[uint32]handler

var openCalls = map[uint32]handler{
	unix.SYS_OPENAT:   func(c *call) reply { return c.open(c.args[1], c.int(2), c.int(3)) },
	unix.SYS_LINKAT:   func(c *call) reply { return c.linkSharedMemory(c.args[1], c.args[3]) },
	unix.SYS_UNLINKAT: func(c *call) reply { return c.unlinkSharedMemory(c.args[1]) },
}

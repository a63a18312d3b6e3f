//go:build linux && (amd64 || arm64)

package confine

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// A variant is all that the filter depends on.
type variant struct {
	abi                  int
	network, keepDaemons bool
	namespaces           bool
}

var filters sync.Map // from variant to []unix.SockFilter

func (v variant) filter() ([]unix.SockFilter, error) {
	if filter, ok := filters.Load(v); ok {
		return filter.([]unix.SockFilter), nil
	}
	rules := slices.Concat(refusals(), markRules, fileRules(), v.socketRules())
	if v.namespaces {
		rules = append(rules, setIDRules()...)
	} else {
		rules = slices.Concat(rules, ipcRules, v.hostFileRules(), v.processRules())
	}
	filter, err := compile(rules)
	if err == nil {
		filters.Store(v, filter)
	}
	return filter, err
}

func each(a action, numbers ...uint32) (rules []rule) {
	for _, number := range numbers {
		rules = append(rules, on(number, a))
	}
	return rules
}

// refusals leaves out the calls that need a capability.
func refusals() []rule {
	return slices.Concat(
		// The filter cannot see what these act on. Programs fall back to older calls.
		each(fail(unix.ENOSYS), unix.SYS_IO_URING_SETUP, unix.SYS_OPENAT2, unix.SYS_CLONE3, unix.SYS_PIDFD_SEND_SIGNAL),
		each(fail(unix.ENOSYS), unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL), // all of a user's processes share the keys
		each(fail(unix.EPERM),
			unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_SYSLOG, unix.SYS_FANOTIFY_INIT, unix.SYS_SETNS),
		[]rule{
			// A user namespace would bring capabilities back.
			on(unix.SYS_CLONE, fail(unix.EPERM), has(0, unix.CLONE_NEWUSER)),
			on(unix.SYS_UNSHARE, fail(unix.EPERM), has(0, unix.CLONE_NEWUSER)),
			on(unix.SYS_CLONE, fail(unix.EPERM), has(0, unix.CLONE_PARENT)), // the host would not know of its new child
			on(unix.SYS_IOCTL, fail(unix.EPERM), is(1, unix.TIOCSTI)),
			// A listener could answer in the host's place. The kernel refuses one like this only while the host's is open.
			on(unix.SYS_SECCOMP, fail(unix.EBUSY), has(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
		},
	)
}

// ipcRules refuse the objects that all the processes in an IPC namespace share.
var ipcRules = each(fail(unix.ENOSYS),
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK)

// markRules guard the limit by which the session's processes are known.
var markRules = []rule{
	on(unix.SYS_SETRLIMIT, fail(unix.EPERM), is(0, unix.RLIMIT_LOCKS)),
	on(unix.SYS_PRLIMIT64, allow, is(0, 0), is(2, 0), highZero(2)),
	on(unix.SYS_PRLIMIT64, fail(unix.EPERM), is(1, unix.RLIMIT_LOCKS)),
}

// setIDRules hand the host the calls that could make a set-id program, which would also be one outside. An access list sets the mode too.
func setIDRules() []rule {
	rules := each(askHost, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR)
	for number, mode := range chmodModes {
		rules = append(rules, on(number, allow, lacks(mode, unix.S_ISUID|unix.S_ISGID)), on(number, askHost))
	}
	return rules
}

// fileIoctls change a file through a descriptor that is only open for reading.
var fileIoctls = []uint32{
	unix.FS_IOC_SETFLAGS, unix.FS_IOC_ENABLE_VERITY, unix.FS_IOC_SET_ENCRYPTION_POLICY,
	0x401c5820, // FS_IOC_FSSETXATTR
	0x40087602, // FS_IOC_SETVERSION
	0x40086604, // EXT4_IOC_SETVERSION
}

func fileRules() []rule {
	rules := []rule{
		on(unix.SYS_FCNTL, fail(unix.EPERM), is(1, unix.F_SETLEASE)), // a lease holds up others who open the file
		on(unix.SYS_IOCTL, allow, is(1, unix.FICLONE)),
		on(unix.SYS_IOCTL, allow, is(1, unix.FICLONERANGE)),
		on(unix.SYS_IOCTL, fail(unix.ENOTTY), masked(1, 0xff00, 0x9400)), // those of Btrfs, which make and remove subvolumes
	}
	for _, request := range fileIoctls {
		rules = append(rules, on(unix.SYS_IOCTL, fail(unix.EPERM), is(1, request)))
	}
	return rules
}

// hostFileRules are for a command that sees all of the host's files.
func (v variant) hostFileRules() []rule {
	rules := each(askHost, slices.Collect(maps.Keys(metadataCalls))...)
	// Landlock would let these read any file's attributes. Programs take the error for a file system that has none.
	rules = append(rules, each(fail(unix.EOPNOTSUPP), unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR)...)
	rules = append(rules,
		on(unix.SYS_INOTIFY_ADD_WATCH, askHost),
		on(unix.SYS_IOCTL, fail(unix.EPERM), is(1, unix.TIOCGPTPEER)), // so that the terminal is opened by its name
	)
	for number, flags := range openFlags {
		// With this mode, a file is neither read nor written, so Landlock allows any.
		rules = append(rules, on(number, fail(unix.EACCES), has(flags, unix.O_ACCMODE)))
		if v.abi < abiTruncate {
			rules = append(rules, on(number, fail(unix.EACCES), masked(flags, unix.O_ACCMODE|unix.O_TRUNC, unix.O_RDONLY|unix.O_TRUNC)))
		}
	}
	if v.abi < abiTruncate {
		rules = append(rules, on(unix.SYS_TRUNCATE, askHost))
	}
	if v.keepDaemons { // once the host has exited, a call that is handed to it fails, and a daemon must be able to open files
		return rules
	}
	for number, flags := range openFlags {
		rules = append(rules, on(number, askHost, lacks(flags, unix.O_DIRECTORY|unix.O_PATH)))
	}
	return append(rules, sharedMemoryRules...)
}

// processRules are for a command that sees all of the host's processes.
func (v variant) processRules() []rule {
	const whoProcess = 1 // IOPRIO_WHO_PROCESS
	rules := []rule{
		on(unix.SYS_SETPRIORITY, allow, is(0, unix.PRIO_PROCESS), is(1, 0)),
		on(unix.SYS_SETPRIORITY, askHost, is(0, unix.PRIO_PROCESS)),
		on(unix.SYS_SETPRIORITY, fail(unix.EPERM)),
		on(unix.SYS_IOPRIO_SET, askHost, is(0, whoProcess)),
		on(unix.SYS_IOPRIO_SET, fail(unix.EPERM)),
	}
	for _, number := range append([]uint32{unix.SYS_KILL}, processCalls...) {
		rules = append(rules, on(number, allow, is(0, 0)), on(number, askHost))
	}
	if v.abi >= abiScopes {
		return rules
	}
	return slices.Concat(rules, each(askHost, threadSignalCalls...), []rule{
		// The owner of a descriptor gets SIGIO.
		on(unix.SYS_FCNTL, askHost, is(1, unix.F_SETOWN)),
		on(unix.SYS_FCNTL, fail(unix.EPERM), is(1, unix.F_SETOWN_EX)),
		on(unix.SYS_IOCTL, fail(unix.EPERM), is(1, 0x8901)), // FIOSETOWN
		on(unix.SYS_IOCTL, fail(unix.EPERM), is(1, unix.SIOCSPGRP)),
	})
}

func (v variant) socketRules() []rule {
	network := askHost
	if v.network || v.namespaces {
		network = allow
	}
	rules := networkSockets(network)
	if network == askHost {
		rules = append(rules, loopbackRules()...)
	}
	if v.abi >= abiUnixSockets {
		return slices.Concat(rules, anyUnixSocket, otherSockets)
	}
	rules = append(rules,
		on(unix.SYS_SOCKET, askHost, is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_STREAM)),
		on(unix.SYS_BIND, askHost),
		on(unix.SYS_CONNECT, askHost),
	)
	return slices.Concat(rules, connectedPairs, otherSockets)
}

func networkSockets(a action) []rule {
	return []rule{
		on(unix.SYS_SOCKET, a, is(0, unix.AF_INET)),
		on(unix.SYS_SOCKET, a, is(0, unix.AF_INET6)),
		on(unix.SYS_SOCKET, a, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)), // lists the interfaces
	}
}

var (
	anyUnixSocket = []rule{on(unix.SYS_SOCKET, allow, is(0, unix.AF_UNIX)), on(unix.SYS_SOCKETPAIR, allow, is(0, unix.AF_UNIX))}
	// One of a pair of datagram sockets could still send to any path.
	connectedPairs = []rule{
		on(unix.SYS_SOCKETPAIR, allow, is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_STREAM)),
		on(unix.SYS_SOCKETPAIR, allow, is(0, unix.AF_UNIX), masked(1, socketType, unix.SOCK_SEQPACKET)),
	}
	otherSockets = each(fail(unix.EAFNOSUPPORT), unix.SYS_SOCKET, unix.SYS_SOCKETPAIR)
)

// interfaceQueries are the socket ioctls that change nothing in a network.
var interfaceQueries = []uint32{
	unix.SIOCGIFNAME, unix.SIOCGIFCONF, unix.SIOCGIFFLAGS, unix.SIOCGIFADDR, unix.SIOCGIFDSTADDR, unix.SIOCGIFBRDADDR, unix.SIOCGIFNETMASK,
	unix.SIOCGIFMETRIC, unix.SIOCGIFMTU, unix.SIOCGIFHWADDR, unix.SIOCGIFINDEX, unix.SIOCGIFTXQLEN, unix.SIOCGIFMAP, unix.SIOCOUTQNSD,
}

// loopbackRules keep a command from administering the session's network, which an ordinary user owns.
func loopbackRules() (rules []rule) {
	for _, request := range interfaceQueries {
		rules = append(rules, on(unix.SYS_IOCTL, allow, is(1, request)))
	}
	rules = append(rules,
		on(unix.SYS_IOCTL, allow, masked(1, ^uint32(7), 0x8900)), // about the socket itself
		on(unix.SYS_IOCTL, fail(unix.EPERM), masked(1, ^uint32(0xff), 0x8900)),
	)
	const netfilter = 64 // its first option. IPv4 has no ordinary ones from there on.
	for _, option := range [][2]uint32{
		{unix.SOL_SOCKET, unix.SO_MARK}, {unix.SOL_TCP, unix.TCP_REPAIR},
		{unix.SOL_IP, unix.IP_IPSEC_POLICY}, {unix.SOL_IP, unix.IP_XFRM_POLICY}, {unix.SOL_IP, unix.IP_TRANSPARENT},
		{unix.SOL_IPV6, unix.IPV6_IPSEC_POLICY}, {unix.SOL_IPV6, unix.IPV6_XFRM_POLICY}, {unix.SOL_IPV6, unix.IPV6_TRANSPARENT},
	} {
		rules = append(rules, on(unix.SYS_SETSOCKOPT, fail(unix.EPERM), is(1, option[0]), is(2, option[1])))
	}
	for _, number := range []uint32{unix.SYS_SETSOCKOPT, unix.SYS_GETSOCKOPT} {
		rules = append(rules,
			on(number, allow, is(1, unix.SOL_IP), lacks(2, ^uint32(netfilter-1))),
			on(number, fail(unix.EPERM), is(1, unix.SOL_IP)),
			on(number, fail(unix.EPERM), is(1, unix.SOL_IPV6), masked(2, ^uint32(0b101), netfilter)), // 64, 65, 68 and 69
		)
	}
	return rules
}

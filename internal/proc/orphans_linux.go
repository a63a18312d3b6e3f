package proc

import (
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// children tells the first processes of trees, whose exit status someone waits for, from orphans.
var children struct {
	starting sync.RWMutex // read-locked from a process's start until it is in awaited
	awaited  sync.Map     // from pid to Mark
}

// adoptsOrphans reports whether the host becomes the parent of orphans, as PID 1 of a container does.
func adoptsOrphans() bool {
	var subreaper int32
	_, _, _ = unix.RawSyscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&subreaper)), 0)
	return subreaper != 0 || os.Getpid() == 1
}

// reapOrphan reaps pid if it is an exited orphan of a tree. The host's other children have no mark.
func reapOrphan(pid int) {
	if MarkOf(pid) == 0 || !hasZombie(unix.P_PID, pid) {
		return
	}
	children.starting.Lock()
	defer children.starting.Unlock()
	if _, awaited := children.awaited.Load(pid); !awaited && MarkOf(pid) != 0 {
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
}

// reapOrphans reaps the orphans that exit by themselves, until stop closes.
func reapOrphans(stop <-chan struct{}) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for stopped := false; !stopped; {
		select {
		case <-ticker.C:
		case <-stop:
			stopped = true
		}
		if adoptsOrphans() && hasZombie(unix.P_ALL, 0) {
			pids, _ := List()
			for _, pid := range pids {
				reapOrphan(pid)
			}
		}
	}
}

// hasZombie reports whether a child has exited, and does not reap it.
func hasZombie(idType, id int) bool {
	var info unix.Siginfo
	err := unix.Waitid(idType, id, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}

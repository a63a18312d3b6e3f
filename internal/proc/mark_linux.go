package proc

import (
	"math/rand/v2"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Mark identifies a tree's processes. It is their soft RLIMIT_LOCKS, a limit that Linux does
// not enforce, so it survives "env -i" and daemons that overwrite their environment.
//
// It has 19 decimal digits, so that the watchdog can match it as text. The first ten are
// hostID, or hostID+1 for a tree that may outlive the host. The last nine count the trees.
type Mark uint64

const marksPerHost = 1e9

var (
	hostID   = 1e9 + rand.Uint64N(4e9)*2
	lastMark atomic.Uint64
)

func newMark(keep bool) Mark {
	id := hostID
	if keep {
		id++
	}
	return Mark(id*marksPerHost + lastMark.Add(1)%marksPerHost)
}

// MarkOf returns the mark of a process or thread, or 0 if it has none from this host.
func MarkOf(pid int) Mark {
	var limit unix.Rlimit
	if pid <= 0 || unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil || limit.Cur/marksPerHost&^1 != hostID {
		return 0
	}
	return Mark(limit.Cur)
}

// set marks a process, unless the hard limit is too low for that.
func (m Mark) set(pid int) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		limit.Cur = uint64(m)
		_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &limit, nil)
	}
}

// List returns the ids of all processes.
func List() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer closeAll(dir)
	names, err := dir.Readdirnames(0)
	pids := make([]int, 0, len(names))
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

package proc

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// killTimeout bounds the wait for processes that are stuck in the kernel.
	killTimeout = 5 * time.Second
	// reapTimeout bounds the wait for a first process that is killed last, which its child may have stopped.
	reapTimeout = 250 * time.Millisecond
)

// Kill kills every process of the trees, and returns once they have exited.
func Kill(trees ...*Tree) {
	if len(trees) == 0 {
		return
	}
	search := search{marks: make(map[Mark]bool, len(trees))}
	for _, t := range trees {
		search.marks[t.mark] = true
		if t.variable != nil {
			search.variables = append(search.variables, t.variable)
		}
		if t.killLast {
			search.spared = append(search.spared, t.PID())
		} else {
			t.killGroup()
		}
	}
	if search.spared != nil {
		if !search.killFor(reapTimeout) {
			return
		}
		search.spared = nil
		for _, t := range trees {
			t.killGroup()
		}
	}
	search.killFor(killTimeout)
}

// A search finds the processes of some trees.
type search struct {
	marks     map[Mark]bool
	variables [][]byte
	spared    []int // these are only waited for
}

// killFor repeats kill, because a process may fork while the others are being killed. It reports whether any is left after timeout.
func (s search) killFor(timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	for pause := 200 * time.Microsecond; s.kill(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

// kill signals every process that it finds, and reports whether any may still be alive.
func (s search) kill() (again bool) {
	pids, err := List()
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist) // a lack of descriptors may pass
	}
	for _, pid := range pids {
		if !s.matches(pid) {
			continue
		}
		if slices.Contains(s.spared, pid) {
			again = again || !exited(pid)
			continue
		}
		// The pid may have been reused since the check. Where the kernel has pidfds, an
		// os.Process always means the same process, so get one and check again.
		process, _ := os.FindProcess(pid)
		if s.matches(pid) && process.Kill() == nil && !exited(pid) {
			again = true
		} else {
			reapOrphan(pid)
		}
		_ = process.Release()
	}
	return again
}

func (s search) matches(pid int) bool {
	if s.marks[MarkOf(pid)] {
		return true
	}
	if s.variables == nil {
		return false
	}
	environ, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/environ")
	return slices.ContainsFunc(s.variables, func(variable []byte) bool { return bytes.Contains(environ, variable) })
}

// exited reports whether a process is a zombie with no thread left running.
func exited(pid int) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	return bytes.Contains(status, []byte("\nState:\tZ")) && bytes.Contains(status, []byte("\nThreads:\t1\n"))
}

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

//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// The host checks the limits ten times a second, and ends the command that uses most. Between two checks the kernel
// bounds the processes of a session in namespaces, and its memory too if the host may make a cgroup.
const checkPeriod = 100 * time.Millisecond

// watched holds the sessions that have had a process since the last check. Checks stop when there are none.
var watched struct {
	sync.Mutex
	sessions map[*Session]bool
	checking bool
}

func (s *Session) watch() {
	watched.Lock()
	defer watched.Unlock()
	if watched.sessions == nil {
		watched.sessions = map[*Session]bool{}
	}
	watched.sessions[s] = true
	if !watched.checking {
		watched.checking = true
		time.AfterFunc(checkPeriod, checkLimits)
	}
}

func checkLimits() {
	watched.Lock()
	sessions := watched.sessions
	watched.sessions, watched.checking = nil, sessions != nil
	watched.Unlock()
	if sessions == nil {
		return
	}
	began := time.Now()
	processes := processesByMark()
	for s := range sessions {
		s.checkLimits(processes)
	}
	time.AfterFunc(min(max(checkPeriod, 10*time.Since(began)), time.Second), checkLimits) // slower, if checks take long
}

func processesByMark() map[proc.Mark][]int {
	processes := map[proc.Mark][]int{}
	pids, _ := proc.List()
	for _, pid := range pids {
		mark := proc.MarkOf(pid)
		processes[mark] = append(processes[mark], pid)
	}
	return processes
}

func (s *Session) checkLimits(processes map[proc.Mark][]int) {
	s.mu.Lock()
	s.checkKills()
	commands, temp := slices.Collect(maps.Values(s.commands)), s.temp
	if len(commands) > 0 {
		s.watch()
	}
	commands = slices.DeleteFunc(commands, func(c *command) bool { return c.passed != NoLimit })
	s.mu.Unlock()

	// heaviest returns the command that uses most, if together they use more than limit.
	heaviest := func(limit int64, use func(pid int) int64) (found *command) {
		var total, most int64
		for _, c := range commands {
			var sum int64
			for _, pid := range processes[c.tree.Mark()] {
				sum += use(pid)
			}
			if total += sum; sum > most {
				found, most = c, sum
			}
		}
		if limit == 0 || total <= limit {
			return nil
		}
		return found
	}
	if c := heaviest(s.Limits.Processes, threadsOf); c != nil {
		s.end(Processes, c)
	} else if heaviest(s.Limits.Memory, residentMemoryOf) != nil {
		if c := heaviest(s.Limits.Memory, memoryOf); c != nil {
			s.end(Memory, c)
		}
	}
	if temp != nil && temp.TryLock() {
		go func() { // a walk can take long, and must not hold up the other checks
			defer temp.Unlock()
			if temp.hasGrownPast(s.Limits.Temp) {
				<-s.end(Temp, commands...)
				temp.hasGrownPast(s.Limits.Temp) // what they wrote until they died must not count against the next command
			}
		}()
	}
}

// checkKills ends the running commands if the kernel has killed a process for want of memory. The kernel does
// not say whose it was, and the rest of that command may wait for it forever. The caller holds the lock.
func (s *Session) checkKills() {
	if s.ns != nil && s.ns.cgroup.hasKilled() {
		s.endLocked(Memory, slices.Collect(maps.Values(s.running)))
	}
}

// end kills commands for passing a limit, and keeps that for [Session.Passed].
func (s *Session) end(limit Limit, commands ...*command) (ended <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endLocked(limit, commands)
}

func (s *Session) endLocked(limit Limit, commands []*command) (ended <-chan struct{}) {
	for _, c := range commands {
		c.passed = limit
	}
	if !slices.ContainsFunc(commands, func(c *command) bool { return s.running[c.tree] != nil }) {
		s.passedEarlier = limit
	}
	done := make(chan struct{})
	s.ended = done
	go func() {
		defer close(done)
		stop(commands...)
		awaitReaping(commands)
	}()
	return done
}

// awaitReaping waits for killed processes, which the kernel counts until they are reaped. One that has killed
// its launcher is left to the machine's init, which may never reap it, so one for each command may remain.
func awaitReaping(commands []*command) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		processes := processesByMark()
		if !slices.ContainsFunc(commands, func(c *command) bool { return len(processes[c.tree.Mark()]) > 1 }) {
			return
		}
	}
}

// awaitEnded keeps a new command from meeting the limit that another is being ended for.
func (s *Session) awaitEnded() {
	s.mu.Lock()
	ended := s.ended
	s.mu.Unlock()
	if ended != nil {
		<-ended
	}
}

// Passed returns the limit for which a command was ended, if any. Otherwise it returns, once, a limit that
// earlier commands have passed since they returned. It must be called for each command, after its tree's Wait.
func (s *Session) Passed(tree *proc.Tree) (limit Limit, earlier bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.releaseIfIdle()
	s.checkKills()
	limit = s.running[tree].passed
	if delete(s.running, tree); limit != NoLimit {
		return limit, false
	}
	limit, s.passedEarlier = s.passedEarlier, NoLimit
	return limit, limit != NoLimit
}

// sumOf adds up some of the numbers in one of a process's files. ok is false if that cannot be read.
func sumOf(pid int, file string, names ...string) (sum int64, ok bool) {
	content, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file)
	for _, name := range names {
		_, rest, _ := bytes.Cut(content, []byte("\n"+name+":"))
		var n int64
		_, _ = fmt.Sscan(string(rest[:min(len(rest), 32)]), &n)
		sum += n
	}
	return sum, err == nil
}

func threadsOf(pid int) int64 {
	n, _ := sumOf(pid, "status", "Threads")
	return n
}

// residentMemoryOf is cheap, but counts a page in full for each process that shares it. Pages of files do not count, since the kernel can drop them.
func residentMemoryOf(pid int) int64 {
	kib, _ := sumOf(pid, "status", "RssAnon", "RssShmem", "VmSwap")
	return kib << 10
}

// memoryOf divides each page among the processes that share it.
func memoryOf(pid int) int64 {
	const sameMemory = 1 // KCMP_VM
	parent, _ := sumOf(pid, "status", "PPid")
	if order, _, errno := unix.Syscall(unix.SYS_KCMP, uintptr(pid), uintptr(parent), sameMemory); errno == 0 && order == 0 {
		return 0 // a child from vfork, whose file repeats its parent's
	}
	if kib, ok := sumOf(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss"); ok {
		return kib << 10
	}
	return residentMemoryOf(pid)
}

// A tempMeter knows how much a session's folders may hold by now, so that it seldom has to walk them.
type tempMeter struct {
	sync.Mutex
	folders   []string
	bound     int64 // the size at the last walk, and all that the disk has lost since
	free      int64 // on the disk, at the last check
	tolerated int64 // a size beyond the limit that has been reported, and from which commands may clean up
	walked    time.Time
}

// walkPeriod is the longest time between walks. Free space alone misses a session's writes while others delete as much.
const walkPeriod = 30 * time.Second

func (m *tempMeter) hasGrownPast(limit int64) bool {
	free := freeSpace(m.folders)
	m.bound, m.free = m.bound+max(0, m.free-free), free
	if m.bound <= limit && time.Since(m.walked) < walkPeriod {
		return false
	}
	var size int64
	for _, folder := range m.folders {
		size += sizeOf(folder)
	}
	m.bound, m.walked = size, time.Now()
	allowed := max(limit, m.tolerated)
	switch {
	case size <= limit:
		m.tolerated = 0
	case size > allowed:
		m.tolerated = size + 1<<20
	}
	return size > allowed
}

// freeSpace counts a disk once for each of the folders on it, which only brings a walk forward.
func freeSpace(folders []string) (free int64) {
	for _, folder := range folders {
		var stat unix.Statfs_t
		_ = unix.Statfs(folder, &stat)
		free += int64(stat.Bfree) * stat.Bsize
	}
	return free
}

// sizeOf returns the space that a folder takes. A file that has several names counts once.
func sizeOf(folder string) (size int64) {
	_ = filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if entry.IsDir() {
				stat.Nlink = 1
			}
			size += stat.Blocks * 512 / max(1, int64(stat.Nlink))
		}
		return nil
	})
	return size
}

// hardProcesses lies above the limit, so that the host notices an excess, and tells the command.
func (l Limits) hardProcesses() int64 { return l.Processes + l.Processes/4 + 8 }

// limitPIDs bounds the processes of root, whom RLIMIT_NPROC does not bind. The child must be the first of a new pid namespace.
func (c *child) limitPIDs(limits Limits) {
	const reserved, most = 300, 4 << 20 // the kernel does not reuse the lowest ids
	if limits.Processes == 0 || needsUserNamespace() {
		return
	}
	if least, ok := ownPIDMax(); ok {
		n := min(max(limits.hardProcesses()+reserved, least), most)
		c.writeFile(pidMax, strconv.FormatInt(n, 10))
	}
}

const pidMax = "/proc/sys/kernel/pid_max"

var ownPIDMax = sync.OnceValues(func() (least int64, ok bool) {
	var name unix.Utsname
	_ = unix.Uname(&name)
	cpus, _ := os.ReadFile("/sys/devices/system/cpu/possible")
	least, ok = leastPIDMax(unix.ByteSliceToString(name.Release[:]), string(cpus))
	return least, ok && unix.Access(pidMax, unix.W_OK) == nil
})

// leastPIDMax returns the lowest pid_max that the kernel accepts, which is 8 for each of the CPUs in a list such as "0-127".
// ok is false if a pid namespace has no pid_max of its own: before Linux 6.14 it would set the machine's.
func leastPIDMax(release, possibleCPUs string) (least int64, ok bool) {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor)
	last := possibleCPUs[strings.LastIndexAny(possibleCPUs, ",-")+1:]
	highest, err := strconv.ParseInt(strings.TrimSpace(last), 10, 64)
	if err != nil || major < 6 || major == 6 && minor < 14 {
		return 0, false
	}
	return 8 * (highest + 1), true
}

// limitProcesses bounds those of an ordinary user. The child must be in the session's user namespace, where they are counted apart.
func (c *child) limitProcesses(limits Limits) {
	var current unix.Rlimit
	if limits.Processes > 0 && needsUserNamespace() && unix.Getrlimit(unix.RLIMIT_NPROC, &current) == nil {
		n := min(uint64(limits.hardProcesses()), current.Cur)
		c.add("setrlimit", unix.SYS_PRLIMIT64, 0, unix.RLIMIT_NPROC, pin(c, &unix.Rlimit{Cur: n, Max: n}))
	}
}

const oomScore = "/proc/self/oom_score_adj"

var canSetOOMScore = sync.OnceValue(func() bool { return unix.Access(oomScore, unix.W_OK) == nil })

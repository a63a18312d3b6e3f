//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// A hierarchy is the host's own memory cgroup, and the names of the files in those below it.
type hierarchy struct{ dir, limit, members, events string }

var (
	ownGroup1 = regexp.MustCompile(`(?m)^\d+:memory:(.*)$`)
	ownGroup2 = regexp.MustCompile(`(?m)^0::(.*)$`)
)

// ownHierarchy also removes the empty groups of programs that have died.
var ownHierarchy = sync.OnceValues(func() (h hierarchy, err error) {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	if match := ownGroup1.FindSubmatch(groups); match != nil {
		h = hierarchy{"/sys/fs/cgroup/memory" + string(match[1]), "memory.limit_in_bytes", "tasks", "memory.oom_control"}
	} else if match := ownGroup2.FindSubmatch(groups); match != nil {
		h = hierarchy{"/sys/fs/cgroup" + string(match[1]), "memory.max", "cgroup.procs", "memory.events"}
		err = enableMemory(h.dir, os.Getppid())
	} else {
		return h, errors.New("the kernel has no memory cgroups")
	}
	entries, _ := os.ReadDir(h.dir)
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), groupPrefix, &pid); err == nil && (pid == os.Getpid() || unix.Kill(pid, 0) == unix.ESRCH) {
			_ = unix.Rmdir(filepath.Join(h.dir, entry.Name()))
		}
	}
	return h, err
})

// enableMemory enables the memory controller below the host's group of version 2. The
// kernel refuses that while the group has processes, so they move to one below it.
func enableMemory(dir string, parent int) error {
	words := func(name string) []string {
		content, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.Fields(string(content))
	}
	_, notDelegated := unix.Getxattr(dir, "user.delegate", nil)
	switch quota := words("cpu.max"); {
	case slices.Contains(words("cgroup.subtree_control"), "memory"):
		return nil
	case notDelegated != nil || !slices.Contains(words("cgroup.controllers"), "memory"):
		return errors.New("systemd has not delegated the memory controller of this program's cgroup")
	case parent == 0 || slices.Contains(words("cgroup.procs"), strconv.Itoa(parent)):
		// A container's group is delegated too, to its runtime, which could then start no more processes in it.
		return errors.New("this program is not the main process of a systemd unit")
	case len(quota) > 0 && quota[0] != "max":
		// Go, for one, looks for a quota only in its own group, and would start a thread for each of the machine's cores.
		return errors.New("this program's cgroup has a CPU quota, which programs in the groups below it would not see")
	}
	if err := os.MkdirAll(dir+"/host", 0o755); err != nil {
		return err
	}
	for range 3 { // a process may fork before it has moved
		for _, pid := range words("cgroup.procs") {
			_ = os.WriteFile(dir+"/host/cgroup.procs", []byte(pid), 0o644) // fails if it has exited
		}
		if err := os.WriteFile(dir+"/cgroup.subtree_control", []byte("+memory"), 0o644); !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	return unix.EBUSY
}

// groupPrefix takes the host's process id.
const groupPrefix = "troupe-%d-"

var lastGroup atomic.Int64

// A cgroup has the kernel bound a session's memory. A session may have none, which is nil. The session's lock guards it.
type cgroup struct {
	dir, limit      string // paths
	members, events *os.File
	bound           uint64 // in bytes
	kills           int64  // those that hasKilled has seen
	wasFull         bool   // one of those came after the last command's start
	unwatch         func()
}

// newCgroup returns nil if memory has no limit. Its bound lies a quarter above that, so that the host usually ends a command first.
func newCgroup(limits Limits) (*cgroup, error) {
	h, err := ownHierarchy()
	if err != nil || limits.Memory == 0 {
		return nil, err
	}
	prefix := filepath.Join(h.dir, fmt.Sprintf(groupPrefix, os.Getpid()))
	dir := prefix + strconv.FormatInt(lastGroup.Add(1), 10)
	g := &cgroup{dir: dir, limit: filepath.Join(dir, h.limit)}
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return nil, err
	}
	g.unwatch, _ = proc.Watch(prefix)
	err = g.setBound(uint64(limits.Memory) + uint64(limits.Memory)/4)
	if err == nil {
		g.events, err = os.Open(filepath.Join(g.dir, h.events))
	}
	if err == nil {
		g.members, err = os.OpenFile(filepath.Join(g.dir, h.members), os.O_WRONLY, 0)
	}
	if err != nil {
		g.remove()
		return nil, err
	}
	return g, nil
}

func (g *cgroup) setBound(bound uint64) error {
	g.bound = bound
	return os.WriteFile(g.limit, strconv.AppendUint(nil, bound, 10), 0)
}

// makeRoom raises the bound a little after a kill. Files in a tmpfs may still fill the group, and a command must be able to remove them.
func (g *cgroup) makeRoom() {
	if g.wasFull {
		g.wasFull = false
		_ = g.setBound(g.bound + 4<<20)
	}
}

// join has the child's bash join the group before it runs its script. The child itself must not: if the kernel
// killed it while it had the host's memory, it would kill the host too. Call it once the child has descriptors of its own.
func (c *child) join(g *cgroup, bash *exec.Cmd) {
	fd := g.members.Fd()
	c.add("fcntl", unix.SYS_FCNTL, fd, unix.F_SETFD, 0)
	script := slices.Index(bash.Args, "-c") + 1
	// It fails if someone has removed the group. That is not the command's error, and the host's checks still hold.
	bash.Args[script] = fmt.Sprintf("echo 0 >&%d 2>&-; exec %[1]d>&-; %s", fd, bash.Args[script])
}

var oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// hasKilled reports whether the kernel has killed one of the group's processes since the last
// call. It often kills several in a row, so only the first after a command's start counts.
func (g *cgroup) hasKilled() bool {
	if g == nil {
		return false
	}
	events := make([]byte, 256)
	n, _ := g.events.ReadAt(events, 0)
	match := oomKills.FindSubmatch(events[:n])
	if match == nil {
		return false
	}
	kills, _ := strconv.ParseInt(string(match[1]), 10, 64)
	first := kills > g.kills && !g.wasFull
	g.kills, g.wasFull = kills, g.wasFull || first
	return first
}

// remove waits a little for processes that are exiting.
func (g *cgroup) remove() {
	if g == nil {
		return
	}
	_, _ = g.members.Close(), g.events.Close() // safe on nil
	for deadline := time.Now().Add(time.Second); unix.Rmdir(g.dir) == unix.EBUSY && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	g.unwatch()
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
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
var ownHierarchy = sync.OnceValue(func() (h hierarchy) {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	if match := ownGroup1.FindSubmatch(groups); match != nil {
		h = hierarchy{"/sys/fs/cgroup/memory" + string(match[1]), "memory.limit_in_bytes", "tasks", "memory.oom_control"}
	} else if match := ownGroup2.FindSubmatch(groups); match != nil {
		h = hierarchy{"/sys/fs/cgroup" + string(match[1]), "memory.max", "cgroup.procs", "memory.events"}
		takeDelegated(h.dir)
	}
	entries, _ := os.ReadDir(h.dir)
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), groupPrefix, &pid); err == nil && (pid == os.Getpid() || unix.Kill(pid, 0) == unix.ESRCH) {
			_ = unix.Rmdir(filepath.Join(h.dir, entry.Name()))
		}
	}
	return h
})

// takeDelegated enables the memory controller below a group of version 2 that systemd has
// delegated. The kernel refuses that while the group has processes, so they move to one below it.
func takeDelegated(dir string) {
	if _, err := unix.Getxattr(dir, "user.delegate", nil); err != nil {
		return
	}
	_ = os.Mkdir(dir+"/host", 0o755)
	pids, _ := os.ReadFile(dir + "/cgroup.procs")
	for pid := range bytes.Lines(pids) {
		_ = os.WriteFile(dir+"/host/cgroup.procs", pid, 0)
	}
	_ = os.WriteFile(dir+"/cgroup.subtree_control", []byte("+memory"), 0) // newCgroup reports what a failure leaves out
}

// groupPrefix takes the host's process id.
const groupPrefix = "troupe-%d-"

var lastGroup atomic.Int64

// A cgroup has the kernel bound a session's memory. A session may have none, which is nil.
type cgroup struct {
	dir             string
	members, events *os.File
	kills           atomic.Int64 // those that hasKilled has reported
	unwatch         func()
}

// newCgroup's bound lies a quarter above the limit, so that the host usually ends a command first.
func newCgroup(limits Limits) (*cgroup, error) {
	h := ownHierarchy()
	if h.dir == "" || limits.Memory == 0 {
		return nil, errors.ErrUnsupported
	}
	prefix := filepath.Join(h.dir, fmt.Sprintf(groupPrefix, os.Getpid()))
	g := &cgroup{dir: prefix + strconv.FormatInt(lastGroup.Add(1), 10)}
	if err := os.Mkdir(g.dir, 0o755); err != nil {
		return nil, err
	}
	g.unwatch, _ = proc.Watch(prefix)
	bound := uint64(limits.Memory) + uint64(limits.Memory)/4
	err := os.WriteFile(filepath.Join(g.dir, h.limit), strconv.AppendUint(nil, bound, 10), 0)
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

// join has the child's bash join the group before it runs its script. The child itself must not: if
// the kernel killed it while it had the host's memory, it would kill the host too. It needs descriptors of its own.
func (c *child) join(g *cgroup, bash *exec.Cmd) {
	fd := g.members.Fd()
	c.add("fcntl", unix.SYS_FCNTL, fd, unix.F_SETFD, 0)
	script := slices.Index(bash.Args, "-c") + 1
	bash.Args[script] = fmt.Sprintf("echo 0 >&%d; exec %[1]d>&-; %s", fd, bash.Args[script])
}

var oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// hasKilled reports whether the kernel has killed one of the group's processes since the last call.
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
	return g.kills.Swap(kills) < kills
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

//go:build linux && (amd64 || arm64)

package confine

import (
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/proc"
)

// A Session is a set of commands that may signal each other, and share a loopback.
type Session struct {
	// Network lets commands use the host's network.
	Network bool
	// KeepDaemons lets their processes outlive the host.
	KeepDaemons bool

	loopback loopback
	rulesets rulesetCache

	mu       sync.Mutex
	commands map[proc.Mark]*command // those that still have a process
	closed   bool
}

// A command is a process that Start started, and its descendants.
type command struct {
	session  *Session
	abi      int
	paths    Paths
	tree     *proc.Tree
	listener *os.File
	released atomic.Bool   // the host answers no more calls
	done     chan struct{} // closes after the last answer
}

// Start starts cmd, whose standard streams must be files. The caller waits for the tree.
func (s *Session) Start(cmd *exec.Cmd, paths Paths) (*proc.Tree, error) {
	abi, err := usableVersion()
	if err != nil {
		return nil, err
	}
	filter, err := variant{abi, s.Network, s.KeepDaemons}.filter()
	if err != nil {
		return nil, err
	}
	var listener int
	var tree *proc.Tree
	err = s.rulesets.use(abi, paths, func(ruleset int) (err error) {
		tree, err = proc.StartMarked(s.KeepDaemons, func(mark proc.Mark) (process *os.Process, err error) {
			process, listener, err = start(cmd, mark, ruleset, filter)
			return process, err
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	c := &command{session: s, abi: abi, paths: paths, tree: tree, listener: newListener(listener), done: make(chan struct{})}
	s.add(c) // only now, since until execve the process had the host's memory
	go func() {
		defer close(c.done)
		c.serve()
		_ = c.listener.Close()
		s.remove(c)
	}()
	return tree, nil
}

func (s *Session) add(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.commands == nil {
		s.commands = map[proc.Mark]*command{}
	}
	s.commands[c.tree.Mark()] = c
}

func (s *Session) remove(c *command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.commands, c.tree.Mark()); s.closed && len(s.commands) == 0 {
		s.loopback.close()
	}
}

func (s *Session) command(mark proc.Mark) *command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commands[mark]
}

func (s *Session) has(mark proc.Mark) bool { return s.command(mark) != nil }

// owns reports whether a process or thread is the session's.
func (s *Session) owns(pid int) bool { return s.has(proc.MarkOf(pid)) }

// Stop kills the session's processes, and returns once they are gone. If there are none, it does not search for any.
func (s *Session) Stop() {
	s.mu.Lock()
	commands := slices.Collect(maps.Values(s.commands))
	s.mu.Unlock()
	stop(commands...)
}

// StopTree is [Session.Stop] for one command.
func (s *Session) StopTree(tree *proc.Tree) {
	if c := s.command(tree.Mark()); c != nil {
		stop(c)
	}
}

// WaitTree returns once the host holds nothing for a command.
func (s *Session) WaitTree(tree *proc.Tree) {
	if c := s.command(tree.Mark()); c != nil {
		<-c.done
	}
}

func stop(commands ...*command) {
	// A process that keeps forking and exiting can slip through a search, but the kernel knows whether any is left.
	// Before Linux 6.11 it counts zombies too, which nobody may ever reap, so the attempts are limited.
	for attempt := range 10 {
		var trees []*proc.Tree
		for _, c := range commands {
			if c.hasProcesses() {
				trees = append(trees, c.tree)
			}
		}
		if trees == nil {
			break
		}
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		proc.Kill(trees...)
	}
	for _, c := range commands {
		c.released.Store(true)
		_ = c.listener.Close()
		<-c.done
	}
}

func (c *command) hasProcesses() (left bool) {
	if raw, err := c.listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			poll := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(poll, 0)
			left = poll[0].Revents&unix.POLLHUP == 0
		})
	}
	return left
}

// Close frees what the session holds, as soon as it has no processes.
func (s *Session) Close() {
	s.rulesets.clear()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; len(s.commands) == 0 {
		s.loopback.close()
	}
}

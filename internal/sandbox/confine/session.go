//go:build linux && (amd64 || arm64)

package confine

import (
	"errors"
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
	Options

	// These two serve the fallback.
	loopback loopback
	rulesets rulesetCache

	survivors atomic.Bool // a process could not be killed, so hasProcesses may not know of all

	mu            sync.Mutex
	commands      map[proc.Mark]*command // those that still have a process
	closed        bool
	ns            *namespaces             // nil until a command needs them
	expiry        *time.Timer             // nil if ns is not to be kept for the next command
	temp          *tempMeter              // nil until a command starts
	running       map[*proc.Tree]*command // the commands that Passed has yet to be called for
	passedEarlier Limit
	ended         <-chan struct{} // closes once the last command that passed a limit is gone
}

// A command is a process that Start started, and its descendants.
type command struct {
	session *Session
	variant
	paths       Paths
	tree        *proc.Tree
	listener    *os.File
	hasLauncher bool          // its first process is a shell outside the pid namespace
	passed      Limit         // the one that it is ended for; guarded by the session's lock
	released    atomic.Bool   // the host answers no more calls
	done        chan struct{} // closes after the last answer
}

// Start starts cmd, which runs "bash -c", and whose standard streams must be files. The caller waits for the tree.
func (s *Session) Start(cmd *exec.Cmd, paths Paths) (*proc.Tree, error) {
	mode, err := Check(cmd.Path)
	if err != nil {
		return nil, err
	}
	s.awaitEnded()
	return s.start(mode, cmd, paths)
}

func (s *Session) start(mode Mode, cmd *exec.Cmd, paths Paths) (*proc.Tree, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.releaseIfIdle()
	s.checkKills() // so that the new command is not ended for an earlier one
	if s.Limits.Temp > 0 && (s.temp == nil || !slices.Equal(s.temp.folders, paths.Temp)) {
		s.temp = &tempMeter{folders: paths.Temp, free: freeSpace(paths.Temp), walked: time.Now()}
	}
	c := &command{session: s, paths: paths, done: make(chan struct{})}
	c.variant = variant{abi: mode.Landlock, network: s.Network, keepDaemons: s.KeepDaemons}
	var err error
	if mode.Fallback != nil {
		err = s.rulesets.use(c.abi, paths, func(ruleset int) error { return c.start(cmd, ruleset) })
	} else if err = s.prepareNamespaces(c.abi, paths, cmd.Path); err == nil {
		c.namespaces = true
		err = c.start(cmd, s.ns.ruleset)
	}
	if err != nil {
		return nil, err
	}
	if s.commands == nil {
		s.commands, s.running = map[proc.Mark]*command{}, map[*proc.Tree]*command{}
	}
	s.running[c.tree] = c
	s.watch()
	s.commands[c.tree.Mark()] = c // only now, since until execve the process had the host's memory
	go func() {
		defer close(c.done)
		c.serve()
		_ = c.listener.Close()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.commands, c.tree.Mark())
		s.releaseIfIdle()
	}()
	return c.tree, nil
}

func (c *command) start(cmd *exec.Cmd, ruleset int) error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	c.tree, err = proc.StartMarked(c.keepDaemons, func(mark proc.Mark) (*os.Process, error) {
		process, listener, err := c.spawn(cmd, mark, ruleset, filter)
		if err == nil {
			c.listener = newListener(listener)
		}
		return process, err
	})
	if err == nil && c.hasLauncher {
		c.tree.SpareParent() // the namespaces cannot end while a zombie of theirs is left
	}
	return err
}

// Namespaces take milliseconds to make, but hold a process and some descriptors. So some idle sessions keep theirs for a while.
const (
	maxKeptNamespaces  = 256
	namespacesLifetime = time.Minute
)

var keptNamespaces atomic.Int64

// prepareNamespaces makes the session's namespaces, unless it has some that will do.
func (s *Session) prepareNamespaces(abi int, paths Paths, shell string) (err error) {
	if s.ns != nil {
		if !s.ns.hasEnded() && (s.hasProcesses() || s.ns.key.equal(keyOf(paths))) {
			return nil
		}
		s.closeNamespaces(false)
	}
	for range 3 { // a path may be removed meanwhile
		if s.ns, err = newNamespaces(abi, s.Options, paths, shell); !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if err != nil {
		return err
	}
	if keptNamespaces.Add(1) > min(maxKeptNamespaces, descriptorLimit()/32) {
		keptNamespaces.Add(-1)
		return nil
	}
	s.expiry = time.AfterFunc(namespacesLifetime, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopKeeping()
		s.releaseIfIdle()
	})
	return nil
}

func (s *Session) stopKeeping() {
	if s.expiry != nil {
		s.expiry.Stop()
		s.expiry = nil
		keptNamespaces.Add(-1)
	}
}

func (s *Session) closeNamespaces(keepDaemons bool) {
	s.stopKeeping()
	if s.ns != nil {
		s.ns.close(keepDaemons)
		s.ns = nil
	}
}

// releaseIfIdle frees what no process uses, and no later command needs.
func (s *Session) releaseIfIdle() {
	if len(s.commands) > 0 {
		return
	}
	if s.closed {
		s.loopback.close()
	}
	if s.ns != nil && len(s.running) == 0 && s.expiry == nil && !s.ns.hasSharedMemory() {
		s.closeNamespaces(false)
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

// Idle reports whether the session has no processes.
func (s *Session) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.hasProcesses()
}

func (s *Session) hasProcesses() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(s.commands)), (*command).hasProcesses)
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
		if c.hasProcesses() {
			c.session.survivors.Store(true)
		}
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
	s.closed = true
	s.closeNamespaces(s.KeepDaemons)
	s.releaseIfIdle()
}

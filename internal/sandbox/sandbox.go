// Package sandbox runs a session's shell commands, confined by a policy, and ends them with the session.
//
// It decides what a session may reach. On Linux, package confine has the kernel enforce that, and on macOS sandbox-exec does.
package sandbox

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/proc"
)

// ErrClosed means that the Sandbox has been closed.
var ErrClosed = errors.New("the sandbox is closed")

// A Sandbox belongs to one session and its subagents. It is safe for concurrent use.
type Sandbox struct {
	opts    Options
	workDir string

	closed    context.Context // ends when Close is called
	cancel    context.CancelFunc
	close     sync.Once
	running   sync.WaitGroup // calls of Run; added to under mu
	outputs   outputStore
	lingering chan struct{} // has an element for each command that has left processes running
	filling   chan struct{} // has an element while the caches are being filled
	git       gitGuards

	mu        sync.Mutex
	external  bool    // dsh runs the commands, and a shell of its may outlast a run
	access    *access // nil until first used
	folder    *folder // nil until first used
	processes processes
}

// processes starts a session's commands, and knows what they left running. It is called under the Sandbox's lock.
type processes interface {
	start(cmd *exec.Cmd, a *access, f *folder) (*proc.Tree, error)
	idle() bool // false unless it is certain that none is left
	stop()
	close()

	// These need no lock. waitTree returns once nothing but its streams is held for a command.
	stopTree(*proc.Tree)
	waitTree(*proc.Tree)
	// limitHint is called once for each command, when its shell has exited.
	limitHint(*proc.Tree) string
}

// New returns a Sandbox for a session that works in workDir. It touches nothing until it is first used.
func New(opts Options, workDir string) *Sandbox {
	s := &Sandbox{opts: opts, workDir: workDir, processes: newProcesses(opts), filling: make(chan struct{}, 1)}
	s.lingering = make(chan struct{}, min(maxLingering, max(1, cap(hostLingering())/4)))
	s.closed, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *Sandbox) prepareAccess() (err error) {
	if s.closed.Err() != nil {
		return ErrClosed
	}
	if s.access == nil {
		s.access, err = newAccess(s.opts, s.workDir)
	}
	return err
}

// prepare works out the session's access, and makes its folder, again if someone has removed it.
func (s *Sandbox) prepare() (err error) {
	if err := s.prepareAccess(); err != nil {
		return err
	}
	if s.folder != nil && s.folder.repair() {
		return nil
	}
	old := s.folder
	s.folder, err = newFolder(s.access.home)
	old.remove()
	if err == nil && !s.opts.Unconfined && usesRegistries(s.opts.Policy) {
		writeRegistries(s.opts.Environ, s.folder.home())
	}
	return err
}

// CanChange reports whether the policy lets the session replace the file at path, or a symlink on the way to it.
// It is false for an unconfined session, and until the Sandbox has been used.
func (s *Sandbox) CanChange(path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.access == nil {
		return false
	}
	file, _ := resolve(path) // one that is missing could still be made
	return slices.ContainsFunc(append(file.links, disk.Resolve(path)), func(path string) bool {
		return disk.WithinAny(path, s.access.write) && !disk.WithinAny(path, s.access.private)
	})
}

// Paths returns the files and folders that the file tools may read and write. They
// are absolute, have no symlinks, and contain no private folder. read includes write.
func (s *Sandbox) Paths() (read, write []string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opts.Unconfined && s.closed.Err() == nil {
		return systemRoots(), systemRoots(), nil
	}
	if err := s.prepare(); err != nil {
		return nil, nil, err
	}
	paths := s.access.paths(s.folder)
	return filesOnly(slices.Concat(paths.System, paths.Read, paths.Write)), filesOnly(paths.Write), nil
}

// StopProcesses ends every process of the session's commands, unless
// KeepDaemons is set, and returns once they are gone. The Sandbox stays usable.
func (s *Sandbox) StopProcesses() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.opts.KeepDaemons {
		s.processes.stop()
	}
}

// Close cancels the commands that are running, stops the session's processes,
// and removes its home and temporary folder. Later calls fail with [ErrClosed].
func (s *Sandbox) Close() {
	s.close.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.running.Wait()
		s.StopProcesses()
		s.processes.close()
		s.git.settle(func() bool { return true })
		s.folder.remove()
	})
}

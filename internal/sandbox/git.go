package sandbox

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/gitguard"
)

// addRepository lets git work in the working directory, and notes which folders need a guard.
func (a *access) addRepository(opts Options) {
	for _, path := range a.write {
		if filepath.Base(path) == ".git" {
			a.guarded = append(a.guarded, path)
		} else if path != a.workDir && exists(path, ".git") {
			a.guarded = append(a.guarded, filepath.Join(path, ".git"))
		}
	}
	if isOwnFolder(a.workDir) { // a batch's copy, in which the user's git never runs
		return
	}
	writable := disk.WithinAny(a.workDir, a.write)
	if writable {
		a.guarded = append(a.guarded, a.workDir)
	}
	r := gitguard.Find(a.workDir)
	if r.Top == "" || opts.WorkRoots != nil && !disk.WithinAny(r.CommonDir, opts.WorkRoots) {
		return
	}
	if !disk.Within(r.CommonDir, a.workDir) {
		a.read = append(a.read, r.CommonDir)
		a.read = append(a.read, r.Above(a.workDir, ".git", ".gitignore", ".gitattributes", "AGENTS.md")...)
		a.variables = append(slices.Clip(a.variables), "GIT_DISCOVERY_ACROSS_FILESYSTEM=1") // the working directory is a mount
	}
	// In a subfolder the other files seem to be deleted, and a commit could record that.
	if !writable || r.Top != a.workDir {
		return
	}
	if disk.Within(r.GitDir, a.workDir) {
		a.pinned = []string{r.GitDir}
	} else {
		parts := r.ForCommits()
		a.write, a.guarded = append(a.write, parts...), append(a.guarded, parts...)
	}
	a.fixed = r.Fixed()
}

// gitGuards holds a session's guards, from its first write until its run has ended and nothing of it runs.
type gitGuards struct {
	idle func() bool // reports whether none of the session's processes is left

	mu      sync.Mutex
	open    []*gitguard.Guard
	held    bool // the session may be writing, so no change counts as the user's
	writers int
}

// begin comes before a command or a tool can write.
func (g *gitGuards) begin(a *access) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.writers++; g.open == nil && a.guarded != nil {
		g.open = openGuards(a)
	}
	g.hold()
}

func openGuards(a *access) (guards []*gitguard.Guard) {
	// Other sessions' folders are left alone. The name does not prove that a folder is one, since an agent can choose any.
	hidden := slices.Concat(a.private, parentsIn(a.write))
	skip := func(path string) bool { return slices.Contains(hidden, path) || isParent(path) }
	for _, path := range a.guarded {
		if path == a.workDir {
			guards = append(guards, gitguard.Open(path, skip))
		} else {
			guards = append(guards, gitguard.OpenPart(path, skip))
		}
	}
	return guards
}

func (g *gitGuards) hold() {
	if !g.held {
		for _, guard := range g.open {
			guard.Hold()
		}
		g.held = g.open != nil
	}
}

// restore ends the hold if the session can no longer be writing.
func (g *gitGuards) restore(quiet bool) (paths []string) {
	for _, guard := range g.open {
		paths = append(paths, guard.Restore(quiet)...)
	}
	g.held = g.held && !quiet
	return paths
}

func (g *gitGuards) isQuiet() bool { return g.open != nil && g.writers == 0 && g.idle() }

// end comes after the write. It returns a note for the agent, if a change was undone.
func (g *gitGuards) end() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writers--
	paths := g.restore(g.isQuiet())
	if paths == nil {
		return ""
	}
	return "The change to " + strings.Join(paths[:min(len(paths), 5)], ", ") +
		" was undone, because git could run it outside the sandbox. Ask the user to make it."
}

// settle restores nested repositories too. It closes the guards if nothing of the session runs, or if it has ended.
func (g *gitGuards) settle(ended bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	quiet := g.isQuiet()
	g.hold()
	for _, guard := range g.open {
		guard.RestoreAll()
	}
	if g.restore(quiet); quiet || ended {
		for _, guard := range g.open {
			guard.Close()
		}
		g.open, g.held = nil, false
	}
}

// BeginWrite must come before anything but [Sandbox.Run] writes for the session. The function that it returns
// must follow. That undoes changes to git's hooks and settings, and returns a note for the agent if there were any.
func (s *Sandbox) BeginWrite() (end func() (note string), err error) {
	s.mu.Lock()
	if err = s.prepareAccess(); err == nil {
		s.running.Add(1)
	}
	a := s.access
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	s.git.begin(a)
	return func() string {
		defer s.running.Done()
		return s.git.end()
	}, nil
}

// EndRun undoes what the session has left in any repository of its working directory.
func (s *Sandbox) EndRun() { s.git.settle(false) }

// isIdle is false on dsh, whose shells the Sandbox does not see.
func (s *Sandbox) isIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.external && s.processes.idle()
}

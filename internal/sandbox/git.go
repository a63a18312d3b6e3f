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

// gitGuards holds a session's guards, from its first write until nothing of it runs.
// At other times, a change to a repository is the user's.
type gitGuards struct {
	mu      sync.Mutex
	open    []*gitguard.Guard
	writers int
}

// begin comes before a command or a tool can write.
func (g *gitGuards) begin(a *access) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.writers++; g.open != nil || a.guarded == nil {
		return
	}
	// Other sessions' folders are left alone. The name does not prove that a folder is one, since an agent can choose any.
	hidden := slices.Concat(a.private, parentsIn(a.write))
	skip := func(path string) bool { return slices.Contains(hidden, path) || isParent(path) }
	for _, path := range a.guarded {
		if path == a.workDir {
			g.open = append(g.open, gitguard.Open(path, skip))
		} else {
			g.open = append(g.open, gitguard.OpenPart(path, skip))
		}
	}
}

// end comes after it. It returns a note for the agent, if a change was undone.
func (g *gitGuards) end() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writers--
	var paths []string
	for _, guard := range g.open {
		paths = append(paths, guard.Restore()...)
	}
	if paths == nil {
		return ""
	}
	return "The change to " + strings.Join(paths[:min(len(paths), 5)], ", ") +
		" was undone, because git could run it outside the sandbox. Ask the user to make it."
}

// settle restores nested repositories too. It closes the guards if idle says that none of the session's processes is left.
func (g *gitGuards) settle(idle func() bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	done := g.open != nil && g.writers == 0 && idle()
	for _, guard := range g.open {
		if guard.RestoreAll(); done {
			guard.Close()
		}
	}
	if done {
		g.open = nil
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
func (s *Sandbox) EndRun() {
	s.git.settle(func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.processes.idle() && !s.external
	})
}

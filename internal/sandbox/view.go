package sandbox

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// sessionTemp is where a session in namespaces sees its temporary folder.
const sessionTemp = "/tmp"

// ownsTemp reports whether the session's /tmp is its own, which takes namespaces and a policy that does not allow the host's.
func (a *access) ownsTemp() bool {
	// The folder is removed when the session closes, which would unmount the allowed paths in it under a kept daemon.
	if a.keepDaemons && containsAny(sessionTemp, slices.Concat(a.read, a.write, a.system)) {
		return false
	}
	// In a writable /tmp that folder would have to be a symlink, which find and cp do not follow.
	if a.readsInTemp {
		return false
	}
	return !disk.WithinAny(sessionTemp, a.read) && !disk.WithinAny(sessionTemp, a.write) && HasNamespaces()
}

// HostPath returns the host's path for one that the session's commands use. They differ only in the session's own /tmp.
// The folders above the last name must not be symlinks.
func (s *Sandbox) HostPath(path string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hostPath(path)
}

func (s *Sandbox) hostPath(path string) string {
	a := s.access
	if s.opts.Unconfined || s.folder == nil || !disk.Within(path, sessionTemp) ||
		disk.WithinAny(path, slices.Concat(a.write, a.read, a.links, a.system, []string{s.folder.path})) || !a.ownsTemp() {
		return path
	}
	return filepath.Join(s.folder.temp(), strings.TrimPrefix(path, sessionTemp))
}

var pathInText = regexp.MustCompile(`[^\s'"‘’:]*/[^\s'"‘’:]+`)

// hidesPathIn reports whether a command's output calls a path missing that the host has, and the session does not see.
func (a *access) hidesPathIn(output string) bool {
	visible := slices.Concat(a.system, a.read, a.write, []string{"/proc", "/dev"})
	hidden := func(path string) bool { return exists(path) && !disk.WithinAny(disk.Resolve(path), visible) }
	for line := range strings.Lines(output) {
		if !strings.Contains(strings.ToLower(line), "no such file") {
			continue
		}
		for _, path := range pathInText.FindAllString(line, 8) {
			if !filepath.IsAbs(path) {
				path = filepath.Join(a.workDir, path)
			}
			dir := filepath.Dir(path) // of a file that was to be made
			if hidden(path) || hidden(dir) && !strings.Contains(dir, parentPrefix) && dir != sessionTemp && !containsAny(dir, visible) {
				return true
			}
		}
	}
	return false
}

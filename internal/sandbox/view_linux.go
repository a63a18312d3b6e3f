package sandbox

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

// withOwnFiles adds to paths what only a session in namespaces has.
func (a *access) withOwnFiles(paths confine.Paths, f *folder) confine.Paths {
	paths.Links = append(paths.Links, a.links...)
	for _, root := range slices.Concat(a.read, a.write) {
		if !slices.Contains(paths.Read, root) && !slices.Contains(paths.Write, root) {
			paths.Partial = append(paths.Partial, root)
		}
	}
	own := []confine.Mount{{Source: f.passwd(), Target: disk.Resolve("/etc/passwd"), ReadOnly: true}}
	if a.ownsTemp() {
		own = append(own, confine.Mount{Source: f.temp(), Target: sessionTemp})
	}
	paths.Mounts = append(own, paths.Mounts...)
	return paths
}

// passwd returns a copy of /etc/passwd in which the user has the session's home, since Java and ssh ignore HOME.
func (f *folder) passwd() string {
	path := filepath.Join(f.path, "passwd")
	if exists(path) {
		return path
	}
	name := "agent" // containers often run as a user that has no entry
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	shell, _ := findBash()
	content := fmt.Appendf(nil, "%s:x:%d:%d::%s:%s\n", name, os.Geteuid(), os.Getegid(), f.home(), shell)
	hosts, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(hosts)) {
		if !strings.HasPrefix(line, name+":") {
			content = append(content, line...)
		}
	}
	if os.WriteFile(path, content, 0o644) != nil {
		_ = os.Remove(path) // on a full disk, commands see the host's
	}
	return path
}

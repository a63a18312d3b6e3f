package sandbox

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// libraryFolders are what programs need beside their "bin" folder. The folder
// above is not readable as a whole, since it may hold credentials, as ~/.cargo does.
var libraryFolders = []string{"bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share"}

// layouts lists what else a toolchain needs there. It is recognised by its marker.
var layouts = []struct {
	marker string
	needs  []string
}{
	{"pkg/tool", []string{"pkg", "src", "misc", "go.env", "VERSION"}},                                   // Go
	{"lib/modules", []string{"conf", "jmods", "release"}},                                               // Java
	{"boot", []string{"boot", "conf/logging", "conf/settings.xml", "conf/toolchains.xml"}},              // Maven
	{"pyvenv.cfg", []string{"pyvenv.cfg"}},                                                              // a Python environment
	{"conda-meta", []string{"conda-meta", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"}},  // conda
	{"shims", []string{"versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d", "nodenv.d"}}, // pyenv and its kin
	{"Cellar", []string{"Cellar", "opt", "etc/openssl@3/openssl.cnf", "etc/ca-certificates/cert.pem"}},  // Homebrew
}

// A toolchainSearch finds the programs on PATH, and the files that they need.
type toolchainSearch struct {
	path, home, rustupHome string

	seen      map[string]bool
	found     []resolved
	variables []string
}

func (s *toolchainSearch) run() {
	s.seen = map[string]bool{}
	for _, entry := range slices.Concat(systemPrograms, filepath.SplitList(s.path)) {
		dir, err := resolve(entry) // fails for a relative entry
		if err != nil || s.tooWide(dir.path) || !s.first(dir) {
			continue
		}
		switch {
		case holdsPrograms(dir.path):
			s.found = append(s.found, dir)
			s.addToolchain(resolved{filepath.Dir(dir.path), dir.links})
		case filepath.Base(dir.path) == filepath.Base(entry):
			s.addOtherFolder(dir)
		default: // a symlink to some other folder, which another session may have made
			continue
		}
		s.followPrograms(dir)
	}
}

// first reports whether dir is new to the search, or was only reached through symlinks until now.
func (s *toolchainSearch) first(dir resolved) bool {
	direct, seen := s.seen[dir.path]
	s.seen[dir.path] = direct || dir.links == nil
	return !seen || !direct && dir.links == nil
}

func holdsPrograms(dir string) bool {
	return slices.Contains([]string{"bin", "sbin", "shims", "condabin"}, filepath.Base(dir))
}

// tooWide reports whether dir holds the user's files, or everyone's.
func (s *toolchainSearch) tooWide(dir string) bool {
	info, err := os.Stat(dir)
	return err != nil || info.Mode()&fs.ModeSticky != 0 || disk.Within(s.home, dir) || dir == filepath.Dir(dir)
}

// addToolchain adds what the programs in prefix/bin need.
func (s *toolchainSearch) addToolchain(prefix resolved) {
	if !s.first(prefix) {
		return
	}
	names := slices.Clone(libraryFolders)
	switch {
	case prefix.path == s.home || filepath.Base(prefix.path) == ".local":
		// There, "share" holds the user's data, keyrings included.
		names = slices.DeleteFunc(names, func(name string) bool { return name == "share" })
	case !s.tooWide(prefix.path):
		for _, layout := range layouts {
			if exists(prefix.path, layout.marker) {
				names = append(names, layout.needs...)
			}
		}
	case prefix.path != "/":
		return
	}
	s.addParts(prefix, names...)

	rustup := cmp.Or(s.rustupHome, filepath.Join(s.home, ".rustup"))
	program := filepath.Join(prefix.path, "bin", "rustup") // counts as a link, since an agent could make it too
	if dir, err := resolve(rustup); err == nil && exists(program) {
		s.addParts(resolved{dir.path, slices.Concat(prefix.links, dir.links, []string{program})}, "toolchains", "settings.toml", "update-hashes")
		s.variables = append(s.variables, "RUSTUP_HOME="+dir.path)
	}
	if prefix.path == filepath.Join(s.home, ".local") {
		if found, _ := filepath.Glob(filepath.Join(prefix.path, "lib", "python*")); found != nil {
			s.variables = append(s.variables, "PYTHONUSERBASE="+prefix.path)
		}
	}
}

// addParts adds the named parts of dir, but not where a symlink leads out of it.
func (s *toolchainSearch) addParts(dir resolved, names ...string) {
	for _, name := range names {
		part, err := resolve(filepath.Join(dir.path, name))
		if err == nil && (part.links == nil || disk.Within(part.path, dir.path) && slices.Contains(names, filepath.Base(part.path))) {
			s.found = append(s.found, resolved{part.path, slices.Concat(dir.links, part.links)})
		}
	}
}

// addOtherFolder adds a folder that may hold more than programs, without the entries that may be credentials.
func (s *toolchainSearch) addOtherFolder(dir resolved) {
	var hidden []string
	entries, _ := os.ReadDir(dir.path)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || namedLikeSecret(entry.Name()) {
			hidden = append(hidden, filepath.Join(dir.path, entry.Name()))
		}
	}
	for _, path := range without(dir.path, hidden) {
		s.found = append(s.found, resolved{path, dir.links})
	}
}

// followPrograms adds the programs that dir's symlinks lead to, as those of pipx, npm and Homebrew do.
func (s *toolchainSearch) followPrograms(dir resolved) {
	entries, _ := os.ReadDir(dir.path)
	for _, entry := range entries {
		if entry.Type()&fs.ModeSymlink == 0 {
			continue
		}
		path := filepath.Join(dir.path, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		program, err := resolve(path)
		if err != nil || filepath.Dir(program.path) == dir.path {
			continue
		}
		program.links = slices.Concat(dir.links, program.links)
		s.found = append(s.found, program)
		if bin := (resolved{filepath.Dir(program.path), program.links}); holdsPrograms(bin.path) && !s.tooWide(bin.path) {
			prefix := resolved{filepath.Dir(bin.path), bin.links}
			if _, seen := s.seen[prefix.path]; !seen {
				s.addToolchain(prefix)
				s.followPrograms(bin) // a Python environment's interpreter lies elsewhere
			}
		}
	}
}

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox/confine"
	"github.com/troupe/troupe/internal/tempdir"
)

// An access is what a session may reach, apart from its own folder. Symlinks are resolved once, when it is made.
type access struct {
	workDir     string
	read, write []string // the working directory, and the policy's paths
	system      []string // programs, libraries, configuration and toolchains
	private     []string
	links       []string // the symlinks by which programs reach all those
	variables   []string // what the toolchains need, since the home folder is another
	home        string   // Options.Home
	keepDaemons bool
	readsInTemp bool // the policy makes a folder in the host's /tmp read-only

	goSeeds string   // is private, yet may be read
	caches  []string // the user's, which are among system

	guarded []string // what is restored: the working directory's repositories, and git's own folders elsewhere
	pinned  []string // git directories that cannot be renamed, where there are mounts
	fixed   []string // and their parts that are read-only there
}

func newAccess(opts Options, workDir string) (*access, error) {
	if err := CheckSettings(opts); err != nil {
		return nil, err
	}
	workDir, err := filepath.Abs(workDir)
	if err != nil {
		return nil, err
	}
	dir, err := resolve(workDir)
	if err != nil {
		return nil, fmt.Errorf("sandbox: working directory %q: %w", workDir, err)
	}
	a := &access{workDir: dir.path, private: privatePaths(opts), keepDaemons: opts.KeepDaemons}
	if opts.Unconfined {
		return a, nil
	}
	if disk.WithinAny(a.workDir, a.private) {
		return nil, fmt.Errorf("sandbox: the working directory %q lies in the state folder or the runtime's installation, which no session may reach", workDir)
	}
	if opts.WorkRoots != nil && !disk.WithinAny(a.workDir, opts.WorkRoots) {
		return nil, fmt.Errorf("sandbox: the working directory %q leads outside the folders that this node allows", workDir)
	}

	// An agent may have written to these, so nothing in them decides what else is readable.
	untrusted := []string{a.workDir}
	if opts.Home != "" {
		untrusted = append(untrusted, disk.Resolve(opts.Home))
	}
	if a.read, a.write, err = policyPaths(opts, untrusted); err != nil {
		return nil, err
	}
	untrusted = append(untrusted, a.write...)
	if link := dir.linkIn(untrusted); link != "" && !disk.WithinAny(a.workDir, a.write) {
		return nil, fmt.Errorf("sandbox: working directory %q: %w", workDir, untrustedLink(link))
	}
	defaults := findDefaults(opts)
	a.system, a.variables = defaults.pathsOutside(untrusted), defaults.variables
	a.links = slices.Clone(defaults.links)
	for _, r := range resolveAll(slices.Concat([]string{workDir}, opts.Policy.ReadPaths, opts.Policy.WritePaths)) {
		a.links = append(a.links, r.links...)
	}

	if opts.Policy.ReadOnly {
		a.read = append(a.read, a.workDir)
	} else {
		a.write = append(a.write, a.workDir)
	}
	a.readsInTemp = slices.ContainsFunc(a.read, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir() && disk.Within(path, sessionTemp) && !disk.WithinAny(path, a.write)
	})
	if a.goSeeds = defaults.goSeeds; a.goSeeds != "" && !disk.Within(a.workDir, a.goSeeds) { // only a seed's builder writes there
		a.private = append(a.private, a.goSeeds)
	}
	if a.home, err = a.givenHome(opts.Home, untrusted); err != nil {
		return nil, fmt.Errorf("sandbox: home %q: %w", opts.Home, err)
	}
	if opts.Policy.PackageCaches {
		a.caches = userCaches(opts.Environ, untrusted)
		a.caches = slices.DeleteFunc(a.caches, func(dir string) bool { return disk.WithinAny(dir, a.private) })
		a.system = slices.Concat(a.system, a.caches)
	}
	a.addRepository(opts)
	return a, nil
}

// givenHome resolves and checks Options.Home, all of which the session reaches.
func (a *access) givenHome(path string, untrusted []string) (string, error) {
	if path == "" {
		return "", nil
	}
	home, err := resolve(path)
	if err != nil {
		return "", err
	}
	if link := home.linkIn(untrusted); link != "" {
		return "", untrustedLink(link)
	}
	for _, dir := range tempdir.Candidates() {
		if disk.Within(disk.Resolve(dir), home.path) {
			return "", errors.New("it contains other sessions' folders")
		}
	}
	if disk.WithinAny(home.path, a.private) || containsAny(home.path, a.private) {
		return "", errPrivate
	}
	// The host fills the home by its path.
	if disk.WithinAny(filepath.Dir(home.path), a.write) && !isOwnFolder(home.path) {
		return "", errors.New("it lies in a folder that the session may write to, where a command could replace it with a symlink")
	}
	return home.path, nil
}

var errPrivate = errors.New("no session may reach the state folder or the runtime's installation")

// isOwnFolder reports whether dir lies in a folder that [WorkPrefix] names.
func isOwnFolder(dir string) bool { return strings.Contains(filepath.Dir(dir), separator+WorkPrefix) }

// paths returns what the session may reach now. It changes when a folder that contains a private one gains an entry.
func (a *access) paths(f *folder) confine.Paths {
	hidden := slices.Concat([]string{f.parent.Path}, a.private, parentsIn(slices.Concat(a.read, a.write)))
	visible := func(roots []string) (paths []string) {
		if !slices.ContainsFunc(roots, func(root string) bool { return disk.WithinAny(root, hidden) || containsAny(root, hidden) }) {
			return slices.Clip(roots) // the usual case, in which all sessions share the system's list
		}
		for _, root := range roots {
			if root == a.workDir && isOwnFolder(root) {
				paths = append(paths, root)
			} else {
				paths = append(paths, without(root, hidden)...)
			}
		}
		return paths
	}
	paths := confine.Paths{
		System: visible(a.system), Read: visible(a.read), Write: append(visible(a.write), f.home(), f.temp()),
		SharedMemory: f.sharedMemory(),
	}
	if a.goSeeds != "" {
		paths.System = append(paths.System, a.goSeeds)
	}
	for _, path := range slices.Concat(a.pinned, a.fixed) {
		if disk.WithinAny(path, paths.Write) {
			paths.Mounts = append(paths.Mounts, confine.Mount{Source: path, Target: path, ReadOnly: slices.Contains(a.fixed, path)})
		}
	}
	return paths
}

// policyPaths resolves and checks the policy's paths. They may not pass through a symlink in untrusted or in one that is writable.
func policyPaths(opts Options, untrusted []string) (read, write []string, err error) {
	policy := opts.Policy
	if len(policy.ReadPaths)+len(policy.WritePaths) == 0 {
		return nil, nil, nil
	}
	for _, path := range policy.WritePaths {
		untrusted = append(untrusted, disk.Resolve(path))
	}
	private := privatePaths(opts)
	resolveAll := func(setting string, paths []string) (all []string, err error) {
		for _, path := range paths {
			r, err := resolve(path)
			if link := r.linkIn(untrusted); err == nil && link != "" {
				err = untrustedLink(link)
			} else if err == nil && disk.WithinAny(r.path, private) {
				err = errPrivate
			}
			if err != nil {
				return nil, fmt.Errorf("sandbox: %s %q: %w", setting, path, err)
			}
			all = append(all, r.path)
		}
		return all, nil
	}
	if read, err = resolveAll("Sandbox.ReadPaths", policy.ReadPaths); err != nil {
		return nil, nil, err
	}
	write, err = resolveAll("Sandbox.WritePaths", policy.WritePaths)
	return read, write, err
}

func untrustedLink(link string) error {
	return fmt.Errorf("an agent could have made the symlink %s; give its target instead", link)
}

func privatePaths(opts Options) (paths []string) {
	for _, path := range opts.Private {
		if abs, err := filepath.Abs(path); err == nil && path != "" {
			paths = append(paths, disk.Resolve(abs))
		}
	}
	return paths
}

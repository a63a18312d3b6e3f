package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/disk"
)

// defaults is what every session with the same variables may read.
type defaults struct {
	roots     []resolved
	paths     []string // the outermost of roots, which sessions share
	links     []string // the symlinks outside paths by which programs reach them
	variables []string
	goSeeds   string
}

// defaultsLifetime is how long it takes for a new toolchain or mount to be noticed.
const defaultsLifetime = time.Minute

var knownDefaults struct {
	sync.Mutex
	byKey   map[string]*defaults
	expires time.Time
}

// findDefaults caches its result, because the search reads every folder on PATH.
func findDefaults(opts Options) *defaults {
	env := slices.Concat(opts.Environ, policyVariables(opts))
	search := toolchainSearch{home: disk.Resolve(hostHome(opts.Environ))}
	search.path, _ = lookup(env, "PATH")
	search.rustupHome, _ = lookup(opts.Environ, "RUSTUP_HOME")
	var certificates []string
	for _, name := range certificateVariables {
		if value, ok := lookup(opts.Environ, name); ok && reachesOut(opts.Policy) {
			certificates = append(certificates, filepath.SplitList(value)...)
		}
	}
	key := fmt.Sprintf("%q %q %q %q", search.home, search.path, search.rustupHome, certificates)

	known := &knownDefaults
	known.Lock()
	defer known.Unlock()
	if time.Now().After(known.expires) {
		known.byKey, known.expires = map[string]*defaults{}, time.Now().Add(defaultsLifetime)
	}
	if known.byKey[key] == nil {
		search.run()
		d := &defaults{variables: search.variables, goSeeds: goSeeds(search.path)}
		secrets := secretMounts()
		for _, root := range slices.Concat(search.found, resolveAll(systemFolders)) {
			// A whole toolchain may well lie in a mount that is kept in memory.
			d.add([]resolved{root}, slices.DeleteFunc(slices.Clone(secrets), func(mount string) bool { return disk.Within(root.path, mount) }))
		}
		d.add(configuration(), secrets)
		d.add(resolveAll(slices.Concat(identityFiles, trustedCertificates, certificates)), nil)
		d.paths = outermostOf(d.roots)
		for _, entry := range resolveAll(slices.Concat(systemLinks, filepath.SplitList(search.path))) {
			d.links = append(d.links, entry.links...)
		}
		d.links = slices.DeleteFunc(outermost(d.links), func(link string) bool { return disk.WithinAny(link, d.paths) })
		known.byKey[key] = d
	}
	return known.byKey[key]
}

func (d *defaults) add(roots []resolved, hidden []string) {
	for _, root := range roots {
		if hasCredentials(root.path) {
			continue
		}
		d.links = append(d.links, root.links...)
		for _, path := range without(root.path, hidden) {
			// Most symlinks on PATH lead to what is readable already.
			covered := slices.ContainsFunc(d.roots, func(r resolved) bool { return r.links == nil && disk.Within(path, r.path) })
			if !covered {
				d.roots = append(d.roots, resolved{path, root.links})
			}
		}
	}
}

// pathsOutside returns the paths that were found without reading anything in untrusted.
func (d *defaults) pathsOutside(untrusted []string) []string {
	isUntrusted := func(root resolved) bool { return root.linkIn(untrusted) != "" }
	if !slices.ContainsFunc(d.roots, isUntrusted) {
		return d.paths
	}
	return outermostOf(slices.DeleteFunc(slices.Clone(d.roots), isUntrusted))
}

func outermostOf(roots []resolved) (paths []string) {
	for _, root := range roots {
		paths = append(paths, root.path)
	}
	return outermost(paths)
}

func resolveAll(paths []string) (all []resolved) {
	for _, path := range paths {
		if r, err := resolve(path); err == nil {
			all = append(all, r)
		}
	}
	return all
}

// configuration returns the system's configuration, without the files that not
// every user may read. Root owns those, so their modes would not stop its commands.
func configuration() (all []resolved) {
	for _, pattern := range configurationPatterns {
		matches, _ := filepath.Glob(pattern)
		for _, root := range resolveAll(matches) {
			for _, path := range without(root.path, restricted(root.path)) {
				all = append(all, resolved{path, root.links})
			}
		}
	}
	return all
}

func restricted(root string) (paths []string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil && info.Mode()&0o004 == 0 {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

var mountEscapes = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// secretMounts returns the mount points that may hold secrets.
func secretMounts() []string {
	table, _ := os.ReadFile("/proc/self/mountinfo")
	return secretMountsIn(string(table))
}

// secretMountsIn picks the mounts that are kept in memory, as Kubernetes and Swarm keep secrets,
// those that are named like secrets, and those in /etc, where programs are never mounted.
func secretMountsIn(table string) (points []string) {
	for line := range strings.Lines(table) {
		mount, system, _ := strings.Cut(line, " - ")
		fields := strings.Fields(mount)
		if len(fields) < 5 {
			continue
		}
		source, point := fields[3], mountEscapes.Replace(fields[4])
		if filepath.Dir(point) == "/" { // all of /, /tmp or /etc is no one secret
			continue
		}
		inMemory := strings.HasPrefix(system, "tmpfs ") || strings.HasPrefix(system, "ramfs ")
		if inMemory || disk.Within(point, "/etc") || namedLikeSecret(source+point) {
			points = append(points, point)
		}
	}
	return points
}

func namedLikeSecret(name string) bool {
	name = strings.ToLower(name)
	return strings.Contains(name, "secret") || strings.Contains(name, "credential")
}

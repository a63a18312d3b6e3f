package sandbox

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// A packageCache is where a package manager keeps its downloads. A session has its own, in its home.
// With Sandbox.PackageCaches that is filled with symlinks to the user's files, which stay read-only.
type packageCache struct {
	commands *regexp.Regexp // that use it
	projects []string       // files that mark a project whose scripts may use it
	failures []string       // what it prints, in lower case, when it lacks a package

	dir      string   // in a home
	variable string   // moves the user's dir
	parts    []string // of dir. The rest may hold credentials.
}

var goCache = packageCache{
	commands: regexp.MustCompile(`\bgo\s+(-C|build|test|run|vet|install|generate|list|mod|get|tool|work|doc|fix)\b`),
	projects: []string{"go.mod", "go.work"},
	failures: []string{"go: downloading", "module lookup disabled"},
	dir:      "go/pkg/mod", variable: "GOMODCACHE", parts: []string{"cache/download"},
}

var packageCaches = []*packageCache{
	&goCache,
	{
		commands: regexp.MustCompile(`\bmvnw?\b`), projects: []string{"pom.xml"},
		failures: []string{"could not transfer artifact", "in offline mode and the artifact", "no plugin found for prefix"},
		dir:      ".m2", parts: []string{"repository"},
	},
	{
		commands: regexp.MustCompile(`\bcargo\s`), projects: []string{"Cargo.toml"},
		failures: []string{"as a dependency of package", "you're using offline mode", "--offline was specified"},
		dir:      ".cargo", variable: "CARGO_HOME", parts: []string{"registry/index", "registry/cache", "git/db"},
	},
	{
		commands: regexp.MustCompile(`\bnp[mx]\s`), projects: []string{"package.json"},
		failures: []string{"enotcached", "npm error request to", "npm err! request to", "npm error network"},
		dir:      ".npm", variable: "npm_config_cache", parts: []string{"_cacache/content-v2", "_cacache/index-v5"},
	},
	{
		commands: regexp.MustCompile(`\bpip[\d.]*\s`), projects: []string{"pyproject.toml", "requirements.txt"},
		failures: []string{"no matching distribution found"},
		dir:      cacheHome() + "/pip", variable: "PIP_CACHE_DIR", parts: []string{"http", "http-v2", "wheels"},
	},
}

// cacheHome is where programs keep their caches, in a home.
func cacheHome() string {
	if runtime.GOOS == "darwin" {
		return "Library/Caches"
	}
	return ".cache"
}

// runsScripts matches a command that may start any of a project's tools.
var runsScripts = regexp.MustCompile(`(?m)\b(make|just|task|mage|tox|bash|sh|python3?|npm|golangci-lint|staticcheck|gotestsum)([\s;&|)<>]|$)|` +
	`(^|[;&|(])\s*(\w+=\S*\s+)*[\w.-]+/`)

var changesFolder = regexp.MustCompile(`(?:\bcd|\s-C) +["']?([\w./-]+)`)

// isUsedBy guesses from a script's words, so that a session which does not use a cache does not pay for it.
func (c *packageCache) isUsedBy(script, workDir string) bool {
	isProject := func(dir string) bool {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(workDir, dir)
		}
		return slices.ContainsFunc(c.projects, func(name string) bool { return exists(dir, name) })
	}
	return c.commands.MatchString(script) || runsScripts.MatchString(script) &&
		(isProject(".") || slices.ContainsFunc(changesFolder.FindAllStringSubmatch(script, 16), func(m []string) bool { return isProject(m[1]) }))
}

// ofUser returns the user's own dir.
func (c *packageCache) ofUser(environ []string) string {
	if c == &goCache {
		return goModuleCache(environ)
	}
	if dir, _ := lookup(environ, c.variable); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(hostHome(environ), c.dir)
}

// userCaches returns the folders that Sandbox.PackageCaches shows. The host copies from them by
// path, so it leaves out those that an agent could replace with a symlink, or that one may lead to.
func userCaches(environ, untrusted []string) (paths []string) {
	for _, c := range packageCaches {
		for _, part := range c.parts {
			if r, err := resolve(filepath.Join(c.ofUser(environ), part)); err == nil && r.linkIn(untrusted) == "" && !disk.WithinAny(r.path, untrusted) {
				paths = append(paths, r.path)
			}
		}
	}
	return paths
}

// FillCaches fills the caches that script seems to use. [Sandbox.Run] does that itself.
// A cache that cannot be filled is no error: the command then works as on a new machine.
func (s *Sandbox) FillCaches(ctx context.Context, script string) error {
	if s.opts.Unconfined {
		return nil
	}
	used := slices.DeleteFunc(slices.Clone(packageCaches), func(c *packageCache) bool {
		return c != &goCache && !s.opts.Policy.PackageCaches || !c.isUsedBy(script, s.workDir)
	})
	if len(used) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.closed, func() { cancel(ErrClosed) })()
	select {
	case s.filling <- struct{}{}:
		defer func() { <-s.filling }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}

	s.mu.Lock()
	err := s.prepare()
	a, f := s.access, s.folder
	if err == nil {
		s.running.Add(1)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.running.Done()
	home, err := os.OpenRoot(f.home()) // in which the agent may have made symlinks
	if err != nil {
		return err
	}
	defer home.Close() //nolint:errcheck // it holds no data

	for _, c := range used {
		if c == &goCache {
			fillGoCaches(ctx, s.opts, a, home)
		}
		for _, part := range c.parts {
			if from := disk.Resolve(filepath.Join(c.ofUser(s.opts.Environ), part)); slices.Contains(a.caches, from) {
				linkTree(ctx, from, home, path.Join(c.dir, part), isRewritten)
			}
		}
	}
	return context.Cause(ctx)
}

// isRewritten picks the files that a package manager opens for writing although it has them: its indexes, locks and notes.
func isRewritten(path string) bool {
	name := filepath.Base(path)
	return strings.Contains(path, "index") || strings.Contains(name, "metadata") || !strings.Contains(path, "/_cacache/") &&
		slices.Contains([]string{"", ".repositories", ".properties", ".lastUpdated", ".lock", ".json"}, filepath.Ext(name))
}

// linkTree gives dir, in home, the folders of from, and a symlink to each file that it is not to copy. It does so once.
func linkTree(ctx context.Context, from string, home *os.Root, dir string, isCopied func(path string) bool) {
	done := path.Join(dir, ".troupe-"+filepath.Base(from))
	if _, err := home.Lstat(done); err == nil || home.MkdirAll(dir, 0o755) != nil {
		return
	}
	source, err := os.OpenRoot(from)
	if err != nil {
		return
	}
	defer source.Close() //nolint:errcheck // it was only read

	_ = fs.WalkDir(source.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch to, target := path.Join(dir, name), filepath.Join(from, name); {
		case err != nil:
		case entry.IsDir():
			_ = home.Mkdir(to, 0o755)
		case !entry.Type().IsRegular():
		case isCopied != nil && isCopied(target):
			copyFile(source, name, home, to)
		default:
			_ = home.Symlink(target, to)
		}
		return ctx.Err()
	})
	if ctx.Err() == nil {
		createFile(home, done, strings.NewReader(""))
	}
}

func copyFile(from *os.Root, name string, home *os.Root, to string) {
	if file, _, err := disk.OpenRegular(from.OpenFile, name); err == nil {
		createFile(home, to, file)
		_ = file.Close()
	}
}

// createFile makes a file and its folders, unless it exists. It leaves no part of one.
func createFile(home *os.Root, name string, content io.Reader) {
	_ = home.MkdirAll(path.Dir(name), 0o755)
	file, err := home.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return
	}
	_, err = io.Copy(file, content)
	if file.Close() != nil || err != nil {
		_ = home.Remove(name)
	}
}

// readText returns the first 16 MiB of a regular file, or "".
func readText(open disk.Opener, name string) string {
	return string(disk.ReadRegular(open, name, 16<<20))
}

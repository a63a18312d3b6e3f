package sandbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/tempdir"
	"github.com/troupe/troupe/internal/userdir"
)

// fillGoCaches gives a session the compiled standard library, and the modules that its project names.
// The user's own caches would show it the code of every other project.
func fillGoCaches(ctx context.Context, opts Options, a *access, home *os.Root) {
	if !opts.Policy.PackageCaches {
		copyModules(ctx, opts, a, home)
	}
	if _, moved := lookup(policyVariables(opts), "GOCACHE"); moved {
		return
	}
	if seed := findOrBuildSeed(ctx, opts, a); seed != "" {
		dir := cacheHome() + "/go-build"
		// Without this file, Go would at once delete the symlinks to a seed that is some days old.
		createFile(home, dir+"/trim.txt", strings.NewReader(fmt.Sprint(time.Now().Unix())))
		linkTree(ctx, seed, home, dir, func(path string) bool { return filepath.Dir(path) == seed })
	}
}

// goSetting returns one of the user's settings, which "go env -w" keeps in a file.
func goSetting(environ []string, name string) string {
	if value, _ := lookup(environ, name); value != "" {
		return value
	}
	file, _ := lookup(environ, "GOENV")
	settings := readText(os.OpenFile, cmp.Or(file, filepath.Join(configHome(environ), "go", "env")))
	value, _ := lookup(strings.Split(settings, "\n"), name)
	return strings.TrimSpace(value)
}

func goModuleCache(environ []string) string {
	if dir := goSetting(environ, "GOMODCACHE"); dir != "" {
		return dir
	}
	first, _, _ := strings.Cut(goSetting(environ, "GOPATH"), string(filepath.ListSeparator))
	return filepath.Join(cmp.Or(first, filepath.Join(hostHome(environ), "go")), "pkg", "mod")
}

var capitals = regexp.MustCompile(`[A-Z]`)

// copyModules copies the downloads that the project's go.sum files name, and Go unpacks those that it needs.
// An agent can write go.sum, so a name is not enough: it must have the right hash too.
func copyModules(ctx context.Context, opts Options, a *access, home *os.Root) {
	const downloads = "cache/download"
	cache, err := os.OpenRoot(filepath.Join(goModuleCache(opts.Environ), downloads) + disk.AsFolder)
	if err != nil {
		return
	}
	defer cache.Close() //nolint:errcheck // it was only read

	has := func(name string) bool {
		_, err := home.Lstat(name)
		return err == nil
	}
	for line := range strings.Lines(goSums(a)) {
		fields := strings.Fields(line)
		if len(fields) != 3 || ctx.Err() != nil {
			continue
		}
		version, onlyGoMod := strings.CutSuffix(fields[1], "/go.mod")
		name := capitals.ReplaceAllStringFunc(fields[0]+"/@v/"+version, func(c string) string { return "!" + strings.ToLower(c) })
		to := path.Join(goCache.dir, downloads, name)
		var extensions []string
		switch {
		case onlyGoMod && has(to+".mod"), !onlyGoMod && has(to+".ziphash"):
		case onlyGoMod && goModHash(readText(cache.OpenFile, name+".mod")) == fields[2]:
			extensions = []string{".mod"}
		case !onlyGoMod && strings.TrimSpace(readText(cache.OpenFile, name+".ziphash")) == fields[2]:
			extensions = []string{".zip", ".ziphash", ".info"}
		}
		for _, extension := range extensions {
			copyFile(cache, name+extension, home, to+extension)
		}
	}
}

// goSums returns the go.sum files of the working directory, and of the modules up to two folders below it.
func goSums(a *access) string {
	project, err := os.OpenRoot(a.workDir + disk.AsFolder)
	if err != nil {
		return ""
	}
	defer project.Close() //nolint:errcheck // it was only read
	var sums strings.Builder
	for _, pattern := range []string{"go.sum", "go.work.sum", "*/go.sum", "*/*/go.sum"} {
		names, _ := fs.Glob(os.DirFS(a.workDir), pattern)
		for _, name := range names {
			if sums.Len() < 16<<20 && !strings.Contains(name, parentPrefix) {
				sums.WriteString(readText(project.OpenFile, name) + "\n")
			}
		}
	}
	return sums.String()
}

// goModHash returns what go.sum has for a go.mod file.
func goModHash(content string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x  go.mod\n", sha256.Sum256([]byte(content))))
	return "h1:" + base64.StdEncoding.EncodeToString(sum[:])
}

// goSeeds returns the folder that has a seed for each Go toolchain, or "". It makes that folder if there is a Go on path.
// A seed is a build cache with only the standard library. Sessions read it, and never write to it.
func goSeeds(path string) string {
	cache, err := userdir.Cache("")
	dir := filepath.Join(cache, "go")
	if err != nil || !exists(dir) && findGo(filepath.SplitList(path)) == "" || os.MkdirAll(dir, 0o700) != nil {
		return ""
	}
	return disk.Resolve(dir)
}

func findGo(dirs []string) string {
	for _, dir := range dirs {
		if program, err := resolve(filepath.Join(dir, "go")); err == nil {
			return program.path
		}
	}
	return ""
}

// seedScript also runs a test, since "go test" has vet study each package that a test imports.
const seedScript = `cd ~ && go build std && echo 'module seed' >go.mod && cat >seed_test.go <<'END' && go test
package seed

import (
	_ "database/sql"
	_ "encoding/json"
	_ "html/template"
	_ "log/slog"
	_ "net/http/httptest"
	_ "os/exec"
	"testing"
)

func Test(*testing.T) {}
END`

const seedTimeout = 10 * time.Minute

// failedSeeds holds those that this program does not try again.
var failedSeeds sync.Map

// findOrBuildSeed returns the seed of the user's toolchain, or "". Others wait while one caller on the machine builds it.
func findOrBuildSeed(ctx context.Context, opts Options, a *access) string {
	path, _ := lookup(opts.Environ, "PATH")
	dirs := slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		r, err := resolve(dir)
		return err != nil || disk.WithinAny(r.path, a.write) || r.linkIn(a.write) != "" // the agent's compiler must not build it
	})
	program := findGo(dirs)
	info, err := os.Stat(program)
	if err != nil || a.goSeeds == "" {
		return ""
	}
	seed := filepath.Join(a.goSeeds, digest(program, info.Size(), info.ModTime().Unix()))
	if _, failed := failedSeeds.Load(seed); failed {
		return ""
	}
	if err := buildSeed(ctx, seed, []string{"PATH=" + strings.Join(dirs, string(filepath.ListSeparator)), "HOME=" + hostHome(opts.Environ)}); err != nil {
		if ctx.Err() == nil {
			failedSeeds.Store(seed, true)
		}
		return ""
	}
	markUsed(seed)
	return seed
}

func buildSeed(ctx context.Context, seed string, environ []string) error {
	const built = "built"
	if exists(seed, built) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, seedTimeout)
	defer cancel()
	if err := os.MkdirAll(seed, 0o700); err != nil {
		return err
	}
	// Sessions can open the folder, and so lock it. The file that is locked lies out of their reach.
	lock, err := os.OpenFile(filepath.Dir(seed)+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // it holds no data
	for errors.Is(flock.Try(lock, flock.Exclusive), flock.ErrLocked) {
		select {
		case <-time.After(250 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer flock.Unlock(lock)
	if exists(seed, built) {
		return nil
	}

	removeUnused(filepath.Dir(seed))
	opts := Options{Environ: environ}
	opts.Policy.Env = []string{"GOCACHE=" + seed}
	box := New(opts, seed)
	defer box.Close()
	result, err := box.Run(ctx, Command{Script: seedScript})
	if err != nil {
		return err
	}
	if result.ExitCode != 0 {
		return errors.New(result.Stderr.Text)
	}
	return os.WriteFile(filepath.Join(seed, built), nil, 0o644)
}

// digest returns a short name for values.
func digest(values ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, values...)))
}

// markUsed keeps removeUnused from a folder.
func markUsed(dir string) { _ = os.Chtimes(dir, time.Time{}, time.Now()) }

// removeUnused removes the folders in dir that nobody has used for 30 days.
func removeUnused(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > 30*24*time.Hour {
			tempdir.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}

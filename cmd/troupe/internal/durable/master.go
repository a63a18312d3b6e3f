package durable

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/userdir"
)

// keepFor is how long the state folder keeps the master of a stream, or of a batch that nobody resumes.
const keepFor = 30 * 24 * time.Hour

var errBusy = errors.New("another batch is writing to it")

// A master is a folder with the copy of a batch's results that no agent can reach. A running batch has it locked.
type master struct {
	dir  string
	lock *os.File

	given  string // the path of the results, as the user gave it
	path   string // the same without symlinks, when the batch started
	inputs []string
}

func (m *master) rows() string  { return filepath.Join(m.dir, "rows") }
func (m *master) files() string { return filepath.Join(m.dir, "files") }

// paths is a file with given, path and the inputs, each quoted on a line. It is
// written last and removed first, so a master without it has nothing to repair.
func (m *master) paths() string { return filepath.Join(m.dir, "paths") }

func hash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:32] }

// batchesDir returns the folder that holds the masters, or "" if the user has no state folder.
func batchesDir(stateDir string) string {
	if stateDir == "" {
		if stateDir, _ = userdir.State(); stateDir == "" {
			return ""
		}
	}
	return filepath.Join(disk.Abs(stateDir), "batches")
}

func listMasters(stateDir string) (all []*master) {
	batches := batchesDir(stateDir)
	entries, _ := os.ReadDir(batches)
	for _, entry := range entries {
		all = append(all, &master{dir: filepath.Join(batches, entry.Name())})
	}
	return all
}

// findMaster returns the master of the results at path, or nil if their batch has ended cleanly.
// An agent may have changed where path leads, so the way that it was given counts too.
func findMaster(stateDir, path string) *master {
	given := disk.Abs(path)
	for _, m := range listMasters(stateDir) {
		if m.load() && (m.given == given || m.path == given || m.path == disk.Resolve(given)) {
			return m
		}
	}
	return nil
}

// newMaster returns an empty master, which is locked. It also removes those that have not been used for long.
func newMaster(stateDir string) (*master, error) {
	for _, m := range listMasters(stateDir) {
		if isOld(m.dir) && isOld(m.rows()) && m.tryLock() == nil {
			m.remove()
		}
	}
	dir, err := makeDir(stateDir)
	if err != nil {
		return nil, err
	}
	m := &master{dir: dir}
	if err := os.Mkdir(m.files(), 0o700); err != nil {
		return nil, err
	}
	return m, m.tryLock()
}

// makeDir makes a new folder in the state folder. A batch with no local runtime
// needs no state folder, so if there is none to write to, it makes a temporary one.
func makeDir(stateDir string) (string, error) {
	batches := batchesDir(stateDir)
	if os.MkdirAll(batches, 0o700) == nil {
		if dir, err := os.MkdirTemp(batches, ""); err == nil {
			return dir, nil
		}
	}
	return os.MkdirTemp("", "troupe-batch-")
}

func isOld(path string) bool {
	info, err := os.Stat(path)
	return disk.Missing(err) || err == nil && time.Since(info.ModTime()) > keepFor
}

func (m *master) tryLock() (err error) {
	if m.lock, err = flock.Open(filepath.Join(m.dir, "lock")); errors.Is(err, flock.ErrLocked) {
		return errBusy
	}
	return err
}

func (m *master) unlock() { _ = flock.Close(m.lock) }

func (m *master) remove() {
	_ = os.Remove(m.paths())
	m.unlock()
	_ = os.RemoveAll(m.dir)
}

// load reads the master's paths, and reports whether it has any.
func (m *master) load() bool {
	text, _ := os.ReadFile(m.paths())
	var paths []string
	for line := range strings.Lines(string(text)) {
		if path, err := strconv.Unquote(strings.TrimSpace(line)); err == nil {
			paths = append(paths, path)
		}
	}
	if len(paths) < 2 {
		return false
	}
	m.given, m.path, m.inputs = paths[0], paths[1], paths[2:]
	return true
}

// save copies the inputs that agents can reach, and writes the paths. From then on the master outlasts a kill.
func (m *master) save(given, path string, opts Options) error {
	m.given, m.path = given, path
	if disk.WithinAny(given, []string{"/dev", "/proc"}) { // /dev/stdout leads elsewhere in each program
		m.given = path
	}
	text := fmt.Appendf(nil, "%q\n%q\n", m.given, m.path)
	for _, input := range append([]string{opts.MCPFile}, opts.Inputs...) {
		input = disk.Real(input)
		if !disk.IsRegular(input) || !disk.WithinAny(input, opts.Workspaces) || slices.Contains(m.inputs, input) {
			continue
		}
		if err := disk.Copy(os.OpenFile, input, os.OpenFile, m.input(input)); err != nil {
			return err
		}
		m.inputs, text = append(m.inputs, input), fmt.Appendf(text, "%q\n", input)
	}
	return disk.Replace(m.paths(), text)
}

// input returns where the master has its copy of the input at path.
func (m *master) input(path string) string { return filepath.Join(m.dir, hash(path)) }

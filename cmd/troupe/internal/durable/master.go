package durable

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/userdir"
)

// The entries of a master's folder.
const (
	lockName  = "lock"
	rowsName  = "rows"
	filesName = "files"
	// pathsName has a quoted path on each line: the results as given, the same without symlinks, and
	// then the inputs. It is written last and removed first, so a folder without it holds nothing of value.
	pathsName = "paths"
)

// filesSuffix is added to the name of the results to name the folder of their files.
const filesSuffix = ".files"

// keepFor is how long the state folder keeps the master of a batch that nobody resumes, and the files of a stream.
const keepFor = 30 * 24 * time.Hour

// A master is a folder with the copy of a batch's results that no agent can reach.
type master struct {
	dir         string
	given, path string
	inputs      []string
	lock        *os.File
}

func (m *master) rows() string           { return filepath.Join(m.dir, rowsName) }
func (m *master) files() string          { return filepath.Join(m.dir, filesName) }
func (m *master) publishedFiles() string { return m.path + filesSuffix }

// batchesDir returns the folder that holds the masters, or "" if the user has no state folder.
func batchesDir(stateDir string) string {
	var err error
	if stateDir == "" {
		stateDir, err = userdir.State()
	} else {
		stateDir, err = filepath.Abs(stateDir)
	}
	if err != nil {
		return ""
	}
	return filepath.Join(stateDir, "batches")
}

func hash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))[:32] }

// findMaster returns the master, of a running batch or a dead one, that belongs to the results at given.
func findMaster(stateDir, given string) *master {
	// An agent may have put a symlink at any level, so try with each of the last names left unresolved.
	paths := map[string]bool{}
	for dir, rest := given, ""; dir != filepath.Dir(dir); dir, rest = filepath.Dir(dir), filepath.Join(filepath.Base(dir), rest) {
		paths[filepath.Join(disk.Resolve(dir), rest)] = true
	}
	var found *master
	batches := batchesDir(stateDir)
	entries, _ := os.ReadDir(batches)
	for _, entry := range entries {
		switch m := (&master{dir: filepath.Join(batches, entry.Name())}); {
		case !m.load():
		case m.given == given || m.path == given:
			return m
		case paths[m.path]:
			found = m
		}
	}
	return found
}

// makeDir makes a folder in the state folder. A batch with no local runtime
// needs no state folder, so if there is none to write to, it makes a temporary one.
func makeDir(stateDir, name string) (string, error) {
	if batches := batchesDir(stateDir); batches != "" {
		sweep(batches, name)
		if dir := filepath.Join(batches, name); os.MkdirAll(dir, 0o700) == nil {
			return dir, nil
		}
	}
	return os.MkdirTemp("", "troupe-batch-")
}

// sweep removes the folders other than except that have not been used for long.
func sweep(batches, except string) {
	entries, _ := os.ReadDir(batches)
	for _, entry := range entries {
		m := &master{dir: filepath.Join(batches, entry.Name())}
		if entry.Name() != except && old(m.dir) && old(m.rows()) && m.tryLock() == nil {
			m.remove()
		}
	}
}

func old(path string) bool {
	info, err := os.Stat(path)
	return disk.Missing(err) || err == nil && time.Since(info.ModTime()) > keepFor
}

// lockMaster locks the folder of the master for the results at path.
func lockMaster(stateDir, path string) (m *master, err error) {
	for range 10 { // a batch that is ending may remove the folder
		m = &master{path: path}
		if m.dir, err = makeDir(stateDir, hash(path)); err == nil {
			err = m.tryLock()
		}
		if !disk.Missing(err) {
			break
		}
	}
	return m, err
}

func (m *master) tryLock() (err error) {
	path := filepath.Join(m.dir, lockName)
	if m.lock, err = disk.Open(path, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	if errors.Is(flock.Try(m.lock, flock.Exclusive), flock.ErrLocked) {
		_ = m.lock.Close()
		return errBusy
	}
	held, _ := m.lock.Stat()
	if now, err := os.Stat(path); err != nil || !os.SameFile(now, held) {
		m.unlock()
		return os.ErrNotExist
	}
	return nil
}

func (m *master) unlock() {
	if m.lock != nil {
		flock.Unlock(m.lock)
		_ = m.lock.Close()
		m.lock = nil
	}
}

// empty removes all but the lock.
func (m *master) empty() {
	_ = os.Remove(filepath.Join(m.dir, pathsName))
	entries, _ := os.ReadDir(m.dir)
	for _, entry := range entries {
		if entry.Name() != lockName {
			_ = os.RemoveAll(filepath.Join(m.dir, entry.Name()))
		}
	}
}

// remove also unlocks. It leaves the folder if the next batch has already made its own lock there.
func (m *master) remove() {
	m.empty()
	_ = os.Remove(filepath.Join(m.dir, lockName))
	m.unlock()
	_ = os.Remove(m.dir)
}

// keep copies from into a folder of the master.
func keep(from *os.File, path, name string) error {
	dir, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	return replace(from, dir, name)
}

// load reads the master's paths, and reports whether it has any.
func (m *master) load() bool {
	text, _ := os.ReadFile(filepath.Join(m.dir, pathsName))
	var paths []string
	for line := range strings.Lines(string(text)) {
		path, err := strconv.Unquote(strings.TrimSpace(line))
		if err != nil {
			return false
		}
		paths = append(paths, path)
	}
	if len(paths) < 2 {
		return false
	}
	m.given, m.path, m.inputs = paths[0], paths[1], paths[2:]
	return true
}

// save keeps the inputs and writes the paths. From then on the master outlasts a kill.
func (m *master) save(given string, opts Options) error {
	if err := m.keepInputs(opts); err != nil {
		return err
	}
	if m.given = given; disk.WithinAny(given, []string{"/dev", "/proc"}) { // /dev/stdout leads elsewhere in each program
		m.given = m.path
	}
	var text []byte
	for _, path := range append([]string{m.given, m.path}, m.inputs...) {
		text = append(strconv.AppendQuote(text, path), '\n')
	}
	return disk.Replace(filepath.Join(m.dir, pathsName), text)
}

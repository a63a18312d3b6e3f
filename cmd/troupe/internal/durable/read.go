package durable

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// Saved are results that are only read. Their batch may be running, or have been killed.
type Saved struct {
	name, path string
	stateDir   string
	master     *master // nil after a clean end
}

// Read finds the results at path. It takes no lock, and changes nothing.
func Read(path, stateDir string) (*Saved, error) {
	given, err := absolute(path)
	if err != nil {
		return nil, err
	}
	s := &Saved{name: path, path: disk.Resolve(given), stateDir: stateDir, master: findMaster(stateDir, given)}
	if s.master != nil {
		s.path = s.master.path
	} else if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return s, nil
}

// Rows calls row for each row, as [Options.Row] is called.
func (s *Saved) Rows(row func(line []byte) error) error {
	file, err := s.openRows()
	if err != nil {
		return err
	}
	defer file.Close() //nolint:errcheck // it is only read
	if _, _, err := scan(file, row); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

func (s *Saved) openRows() (*os.File, error) {
	if s.master != nil {
		if file, err := disk.Open(s.master.rows(), os.O_RDONLY); !disk.Missing(err) { // or its batch has just ended
			return file, err
		}
	}
	return os.Open(s.name)
}

// Files returns the [File.Path] of each file beside the results, sorted.
func (s *Saved) Files() ([]string, error) {
	published := s.path + filesSuffix
	if s.master != nil {
		if paths, err := listFiles(s.master.files(), published); !disk.Missing(err) {
			return paths, err
		}
	}
	paths, err := listFiles(published, published)
	if disk.Missing(err) {
		return nil, nil
	}
	return paths, err
}

// Open opens a file by the path that a row has for it. Whatever the
// row says, that is a regular file under the results' folder, or one of a stream.
func (s *Saved) Open(path string) (io.ReadCloser, error) {
	if filepath.IsAbs(path) {
		return openInState(s.stateDir, path)
	}
	if s.master != nil {
		if file, err := openIn(s.master.files(), filepath.Base(path)); !disk.Missing(err) {
			return file, err
		}
	}
	return openIn(filepath.Dir(s.path), filepath.FromSlash(path))
}

func openInState(stateDir, path string) (io.ReadCloser, error) {
	batches := batchesDir(stateDir)
	name, err := filepath.Rel(batches, path)
	if err != nil || !strings.HasPrefix(name, streamPrefix) {
		return nil, errors.New(path + " is neither beside the results nor in the state folder (--state-dir)")
	}
	return openIn(batches, name)
}

func openIn(path, name string) (io.ReadCloser, error) {
	dir, err := os.OpenRoot(path + asFolder)
	if err != nil {
		return nil, err
	}
	defer dir.Close() //nolint:errcheck // closing a folder loses nothing
	file, err := openRegular(dir, name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return file, nil
}

package durable

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe/internal/disk"
)

// Saved are results that are only read. Their batch may be running, or have been killed.
type Saved struct {
	path     string // without symlinks; empty for a stream that is being written
	stateDir string
	master   *master // nil after a clean end
}

// Read calls row for each row of the results at path. It takes no lock, and changes nothing.
// An error of row that matches [io.ErrUnexpectedEOF] says that the line is cut short.
func Read(path, stateDir string, row func(line []byte) error) (*Saved, error) {
	s := &Saved{path: disk.Real(path), stateDir: stateDir, master: findMaster(stateDir, path)}
	var file *os.File
	var err error
	if s.master != nil {
		s.path = s.master.path
		file, err = disk.Open(s.master.rows(), os.O_RDONLY)
	}
	if s.master == nil || disk.Missing(err) { // its batch may have just ended
		file, err = os.Open(path)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	if _, _, err := scan(file, row); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// Files returns the [File.Path] of each file beside the results, sorted.
func (s *Saved) Files() ([]string, error) {
	names, err := listFiles(s.path + filesSuffix)
	if s.master != nil {
		kept, keptErr := listFiles(s.master.files())
		names, err = append(names, kept...), keptErr // an agent may have damaged the user's folder
	}
	if err != nil && !disk.Missing(err) {
		return nil, err
	}
	for i, name := range names {
		names[i] = s.pathOf(name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (s *Saved) pathOf(name string) string { return filepath.Base(s.path) + filesSuffix + "/" + name }

// Open opens a file by the path that a row has for it. Whatever the
// row says, that is a regular file under the results' folder, or in a master.
func (s *Saved) Open(path string) (*os.File, error) {
	if filepath.IsAbs(path) {
		batches := batchesDir(s.stateDir)
		name, err := filepath.Rel(batches, path)
		if err != nil || !filepath.IsLocal(name) {
			return nil, errors.New(path + " is neither beside the results nor in the state folder (--state-dir)")
		}
		return disk.OpenIn(batches, name)
	}
	if s.master != nil {
		if file, err := disk.OpenIn(s.master.files(), filepath.Base(path)); !disk.Missing(err) {
			return file, err
		}
	}
	return disk.OpenIn(filepath.Dir(s.path), filepath.FromSlash(path))
}

// scan calls row for each line that is not blank. It returns where the rows end, which is before a
// last line that a kill cut short, and whether the last row lacks only its newline.
func scan(r io.Reader, row func([]byte) error) (end int64, unterminated bool, err error) {
	lines := bufio.NewReader(r)
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return end, false, err
		}
		err = nil
		if text := bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(text) > 0 {
			err = row(text)
		}
		switch {
		case last && errors.Is(err, io.ErrUnexpectedEOF) && startsLikeRow(line):
			return end, false, nil
		case err != nil:
			return end, false, fmt.Errorf("line %d is not a result of a batch", number)
		}
		if end += int64(len(line)); last {
			return end, len(line) > 0, nil
		}
	}
}

func startsLikeRow(line []byte) bool {
	start := []byte(`{"id":`)
	return bytes.HasPrefix(line, start) || bytes.HasPrefix(start, line)
}

package durable

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
)

// repairPerRow is how many bytes each new row lets repairs copy. It keeps the cost of a row
// constant even if every agent removes the results, which are then repaired less often as they grow.
const repairPerRow = 256 << 10

// A resultsFile writes rows to the master, and to the user's path.
type resultsFile struct {
	opts   Options
	master *master
	given  string

	rows *os.File // the master's
	size int64

	published *os.File
	seen      os.FileInfo // of published, after the last write
	allowance int64       // bytes that repairs may copy
	repaired  bool
}

func (f *resultsFile) Write(line []byte) (int, error) {
	if _, err := f.rows.Write(line); err != nil {
		return 0, err
	}
	offset := f.size
	f.size += int64(len(line))
	f.allowance += repairPerRow
	if f.untouched() && f.seen.Size() == offset {
		if _, err := f.published.WriteAt(line, offset); err != nil {
			return 0, err
		}
		return len(line), f.look()
	}
	if f.repaired = true; f.allowance >= f.size {
		f.allowance -= f.size
		_ = f.repair() // an agent may be in the way just now, and close tries again
	}
	return len(line), nil
}

// untouched is a quick check, which an agent can deceive. The one in close reads every byte.
func (f *resultsFile) untouched() bool {
	now, err := os.Lstat(f.master.path)
	return err == nil && os.SameFile(now, f.seen) && now.Size() == f.seen.Size() && now.ModTime().Equal(f.seen.ModTime())
}

func (f *resultsFile) look() error {
	info, err := f.published.Stat()
	if err == nil {
		f.seen = info
	}
	return err
}

func (f *resultsFile) repair() error {
	return inDir(filepath.Dir(f.master.path), func(dir *os.Root) error {
		file, err := publish(f.master.rows(), dir, filepath.Base(f.master.path))
		if err != nil {
			return err
		}
		return f.hold(file)
	})
}

func (f *resultsFile) release() {
	if f.published != nil {
		flock.Unlock(f.published)
		_ = f.published.Close()
		f.published = nil
	}
}

// close removes the master once all of it is published.
func (f *resultsFile) close() error {
	m := f.master
	defer m.unlock()
	defer f.release()
	_ = f.rows.Close()
	err := inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		if _, whole := compare(dir, filepath.Base(m.path), m.rows()); !whole {
			f.repaired = true
			if err := f.repair(); err != nil {
				return err
			}
		}
		if info, err := f.published.Stat(); err == nil && info.Mode()&0o200 == 0 { // or --resume could not add to it
			_ = f.published.Chmod(info.Mode() | 0o200)
		}
		return f.published.Sync()
	})
	if err = errors.Join(err, m.restoreFiles(), m.restoreInputs(f.opts)); err != nil {
		return fmt.Errorf("cannot save all of the results, so they are kept in %s until --resume can: %w", m.dir, err)
	}
	if f.repaired {
		f.opts.notify("%s was changed or removed during the batch, and has been restored", filepath.Base(m.path))
	}
	if f.size > 0 && disk.Resolve(f.given) != m.path {
		f.opts.notify("%s no longer leads to the results, which are in %s", f.given, m.path)
	}
	m.remove()
	return nil
}

var errNotRow = errors.New("not a result of a batch")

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
			return end, false, fmt.Errorf("line %d is %w", number, errNotRow)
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

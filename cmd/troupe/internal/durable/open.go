package durable

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
)

var (
	errBusy     = errors.New("another batch is writing to it")
	errKilled   = errors.New("it has the rows of a batch that was killed: add --resume to go on with it, or remove it now to start over")
	errNotEmpty = errors.New("it is not empty: add --resume to go on with it, or choose another file")
)

// A resultsFile writes rows to the master, and to the file that was at the user's path when the batch started.
type resultsFile struct {
	opts            Options
	master          *master
	given           string
	killed          bool // the last batch was, so there may be files without rows
	rows, published *os.File
	files           *os.Root // the published folder, or nil if none can be made
}

// openFile opens results that are a regular file. Target is where the path that the user gave leads, or once led.
func openFile(given, target string, opts Options) (*Results, error) {
	m, err := lockMaster(opts.StateDir, target)
	if err != nil {
		return nil, err
	}
	killed := m.load()
	if killed {
		if err := m.takeOver(opts); err != nil {
			m.unlock()
			return nil, err
		}
	}
	m.empty()
	f := &resultsFile{opts: opts, master: m, given: given, killed: killed}
	if err := f.start(); err != nil {
		f.release()
		m.remove()
		return nil, err
	}

	r := &Results{Saved: Saved{path: target, stateDir: opts.StateDir, master: m}, rows: f, close: f.close}
	r.beside, r.dir = f.files, func() (string, error) { return m.files(), nil }
	if info, err := f.published.Stat(); err == nil {
		r.mode = info.Mode().Perm()
	}
	if f.files == nil { // as when only the results file is mounted in a container
		r.dir = streamDir(opts.StateDir)
	}
	return r, nil
}

// takeOver restores the results of a batch that did not end cleanly.
func (m *master) takeOver(opts Options) error {
	err := inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		name := filepath.Base(m.path)
		file, err := openRegular(dir, name, os.O_RDWR)
		if err != nil {
			return nil // there is nothing to keep
		}
		busy := errors.Is(flock.Try(file, flock.Exclusive), flock.ErrLocked)
		flock.Unlock(file)
		_ = file.Close()
		if busy {
			return errBusy
		}
		if start, _ := compare(dir, name, m.rows()); start {
			return nil
		}
		aside, err := setAside(dir, name) // the changes may be the user's own
		if err == nil {
			opts.notify("%s was changed while its batch had not ended: the changed file is now %s", name, aside)
		}
		return err
	})
	if err != nil {
		return err
	}
	return m.publish(opts)
}

// start reads the rows so far, and makes a master of them.
func (f *resultsFile) start() (err error) {
	m := f.master
	if now := disk.Resolve(f.given); now != m.path && follow(f.given) != m.path {
		return fmt.Errorf("it led to %s when its last batch started, and now leads to %s: give one of those", m.path, now)
	}
	if f.published, err = os.OpenFile(m.path, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	if errors.Is(flock.Try(f.published, flock.Exclusive), flock.ErrLocked) { // by a batch that has another state folder
		return errBusy
	}
	if err := f.loadRows(); err != nil {
		return err
	}
	if _, err := f.published.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := errors.Join(keep(f.published, m.dir, rowsName), os.Mkdir(m.files(), 0o700)); err != nil {
		return err
	}
	if f.rows, err = os.OpenFile(m.rows(), os.O_WRONLY|os.O_APPEND, 0); err != nil {
		return err
	}
	if err := f.rows.Sync(); err != nil { // or after a power cut, a short master could replace the earlier rows
		return err
	}
	if err := m.save(f.given, f.opts); err != nil {
		return err
	}
	if os.Mkdir(m.publishedFiles(), 0o777) == nil || exists(m.publishedFiles()) {
		f.files, err = reopenDir(m.publishedFiles())
	}
	return err
}

// loadRows reads the rows so far, and leaves the last line complete.
func (f *resultsFile) loadRows() error {
	info, err := f.published.Stat()
	switch {
	case err != nil:
		return err
	case info.Size() == 0 && !f.killed:
		return f.master.setFilesAside(f.opts)
	case info.Size() > 0 && !f.opts.Resume && f.killed:
		return errKilled
	case info.Size() > 0 && !f.opts.Resume:
		return errNotEmpty
	}
	end, unterminated, err := scan(f.published, f.opts.Row)
	switch {
	case errors.Is(err, errNotRow):
		return fmt.Errorf("%w, so the file is left as it is", err)
	case err != nil:
		return err
	case unterminated:
		_, err = f.published.WriteString("\n")
	case end < info.Size():
		err = f.published.Truncate(end)
	}
	return err
}

func (f *resultsFile) Write(line []byte) (int, error) {
	return io.MultiWriter(f.rows, f.published).Write(line)
}

func (f *resultsFile) release() {
	if f.files != nil {
		_ = f.files.Close()
	}
	if f.published != nil {
		flock.Unlock(f.published)
	}
	_, _ = f.published.Close(), f.rows.Close()
}

// close removes the master once all of it is published.
func (f *resultsFile) close() error {
	m := f.master
	f.release()
	if err := errors.Join(m.publish(f.opts), m.restoreInputs(f.opts)); err != nil {
		m.unlock()
		return fmt.Errorf("cannot save all of the results, so they are kept in %s until --resume can: %w", m.dir, err)
	}
	if disk.Resolve(f.given) != m.path {
		f.opts.notify("%s no longer leads to the results, which are in %s", f.given, m.path)
	}
	m.remove()
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

package durable

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
)

var (
	errBusy     = errors.New("another batch is writing to it")
	errKilled   = errors.New("it has the rows of a batch that was killed: add --resume to go on with it, or remove it now to start over")
	errNotEmpty = errors.New("it is not empty: add --resume to go on with it, or choose another file")
)

// openFile opens results that are a regular file. Target is where the path that the user gave leads, or once led.
func openFile(given, target string, opts Options) (*Results, error) {
	m, err := lockMaster(opts.StateDir, target)
	if err != nil {
		return nil, err
	}
	f := &resultsFile{opts: opts, master: m, given: given}
	inherited := m.load()
	if inherited {
		err = f.takeOver()
	} else {
		err = f.adopt()
	}
	if err != nil {
		if f.release(); !inherited {
			m.remove()
		}
		m.unlock()
		return nil, err
	}

	r := &Results{rows: f, close: f.close}
	if r.files, err = f.start(); err != nil {
		if inherited && errors.Is(err, errNotEmpty) {
			err = errKilled
		}
		return nil, errors.Join(err, f.close())
	}
	r.paths = []string{target, m.publishedFiles()}
	entries, _ := os.ReadDir(filepath.Dir(target))
	for _, entry := range entries {
		path := filepath.Join(filepath.Dir(target), entry.Name())
		if strings.HasPrefix(path, target+asideMark) || strings.HasPrefix(path, m.publishedFiles()+asideMark) {
			r.paths = append(r.paths, path)
		}
	}
	return r, nil
}

// adopt makes a master of what is at the user's path.
func (f *resultsFile) adopt() error {
	m := f.master
	file, err := os.OpenFile(m.path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	if err := f.hold(file); err != nil {
		return err
	}
	if f.seen.Size() > 0 && !f.opts.Resume {
		return errNotEmpty
	}
	if err := m.create(file); err != nil {
		return err
	}
	if f.seen.Size() > 0 {
		return m.adoptFiles()
	}
	// Without rows, any files belong to results that have been removed or renamed.
	if _, err := os.Lstat(m.publishedFiles()); err != nil {
		return nil
	}
	return inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		name, err := setAside(dir, filepath.Base(m.publishedFiles()))
		if name != "" {
			f.opts.notify("the files of earlier results are now in %s", name)
		}
		return err
	})
}

// takeOver restores the results of a batch that did not end cleanly.
func (f *resultsFile) takeOver() error {
	m := f.master
	err := inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		name := filepath.Base(m.path)
		f.release()
		if file, err := openRegular(dir, name, os.O_RDWR); err == nil {
			if err := f.hold(file); err != nil {
				return err
			}
		}
		start, whole := compare(dir, name, m.rows())
		if whole && f.published != nil {
			return nil
		}
		if f.published != nil && !start { // the changes may be the user's own
			aside, err := setAside(dir, name)
			if err != nil {
				return err
			}
			f.opts.notify("%s was changed while its batch had not ended: the changed file is now %s", name, aside)
		}
		f.opts.notify("restored %s from a batch that was killed", name)
		return f.repair()
	})
	if err != nil {
		return err
	}
	return m.restoreFiles()
}

// start reads the rows so far, and returns the folder for the jobs' files.
func (f *resultsFile) start() (files *folder, err error) {
	m := f.master
	if now := disk.Resolve(f.given); now != m.path {
		return nil, fmt.Errorf("it led to %s when its last batch started, and now leads to %s: give one of those", m.path, now)
	}
	if f.rows, err = os.OpenFile(m.rows(), os.O_RDWR|os.O_APPEND, 0); err != nil {
		return nil, err
	}
	if err := f.loadRows(); err != nil {
		return nil, err
	}
	if err := f.rows.Sync(); err != nil { // or after a power cut, a short master could replace the earlier rows
		return nil, err
	}
	if err := m.save(f.given, f.opts); err != nil {
		return nil, err
	}
	if os.Mkdir(m.publishedFiles(), 0o777) != nil && !exists(m.publishedFiles()) {
		return stateFolder(f.opts.StateDir), nil // as when only the results file is mounted in a container
	}
	return &folder{
		stateDir: f.opts.StateDir, mode: f.seen.Mode().Perm(), published: m.publishedFiles(),
		master: func() (string, error) { return m.files(), nil },
	}, nil
}

// loadRows reads the rows so far, and leaves the last line complete.
func (f *resultsFile) loadRows() error {
	if f.size = f.seen.Size(); f.size > 0 && !f.opts.Resume {
		return errNotEmpty
	}
	end, unterminated, err := scan(f.rows, f.opts.Row)
	switch {
	case errors.Is(err, errNotRow):
		return fmt.Errorf("%w, so the file is left as it is", err)
	case err != nil:
		return err
	case unterminated:
		_, err = f.Write([]byte("\n"))
	case end < f.size:
		f.size = end
		err = errors.Join(os.Truncate(f.master.rows(), end), f.published.Truncate(end), f.look())
	}
	return err
}

// hold makes file the published one. Its lock keeps out batches that have another state folder.
func (f *resultsFile) hold(file *os.File) error {
	if errors.Is(flock.Try(file, flock.Exclusive), flock.ErrLocked) {
		_ = file.Close()
		return errBusy
	}
	f.release()
	f.published = file
	return f.look()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

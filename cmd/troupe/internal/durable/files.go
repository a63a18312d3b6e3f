package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A File is a job's transcript or patch. What is written to it survives a kill. Close publishes it.
type File struct {
	file    *os.File
	results *Results
}

// Create makes a new file for the job id, whose name ends in ext. If the job has one, the new one gets a number.
func (r *Results) Create(id, ext string) (*File, error) {
	dir, err := r.dir()
	if err != nil {
		return nil, err
	}
	for name, n := fileName(id)+ext, 2; ; name, n = fmt.Sprintf("%s+%d%s", fileName(id), n, ext), n+1 {
		if r.beside != nil && exists(filepath.Join(r.path+filesSuffix, name)) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, r.mode|0o600)
		if err == nil {
			return &File{file, r}, nil
		} else if !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
}

func (f *File) Write(p []byte) (int, error) { return f.file.Write(p) }

// Path returns the file's path for a row: relative to the results and with slashes, or absolute for a stream.
func (f *File) Path() string {
	if f.results.beside == nil {
		return f.file.Name()
	}
	return f.results.pathOf(filepath.Base(f.file.Name()))
}

// Close closes the file, and puts it beside the results.
func (f *File) Close() error {
	err := f.file.Close()
	if dir := f.results.beside; err == nil && dir != nil {
		hideFromGit(dir)
		_ = restore(f.file.Name(), dir, filepath.Base(f.file.Name())) // if an agent has removed the folder, the batch's end restores it
	}
	return err
}

// hideFromGit keeps the files out of an agent's "git add -A".
func hideFromGit(dir *os.Root) {
	if file, err := dir.OpenFile(".gitignore", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString("*\n")
		_ = file.Close()
	}
}

// KeepEarlierFiles copies the files of earlier batches into the master. Call it before an agent can reach them.
func (r *Results) KeepEarlierFiles() error {
	if r.beside == nil {
		return nil
	}
	names, err := listFiles(r.path + filesSuffix)
	for _, name := range names {
		file, err := openRegular(r.beside, name, os.O_RDONLY)
		if err == nil {
			err = errors.Join(keep(file, r.master.files(), name), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return err
}

// listFiles returns the names of the jobs' files in dir.
func listFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir + asFolder)
	for _, entry := range entries {
		if entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".") {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// setFilesAside is for results that have no rows: any files belong to results that have been removed or renamed.
func (m *master) setFilesAside(opts Options) error {
	if !exists(m.publishedFiles()) {
		return nil
	}
	return inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		name, err := setAside(dir, filepath.Base(m.publishedFiles()))
		if name != "" {
			opts.notify("the files of earlier results are now in %s", name)
		}
		return err
	})
}

// publish restores the rows and each file, if they are missing or differ.
func (m *master) publish(opts Options) error {
	names, err := listFiles(m.files())
	if err != nil {
		return err
	}
	err = inDir(filepath.Dir(m.path), func(dir *os.Root) error {
		name := filepath.Base(m.path)
		if info, err := dir.Lstat(name + filesSuffix); len(names) == 0 && err == nil && info.IsDir() {
			_ = dir.Remove(name + filesSuffix) // only if it is empty
		}
		if info, err := dir.Lstat(name); err == nil && info.Mode().IsRegular() && info.Mode()&0o600 != 0o600 {
			_ = dir.Chmod(name, info.Mode()|0o600) // or --resume could not add to it
		}
		if _, whole := compare(dir, name, m.rows()); !whole {
			if err := restore(m.rows(), dir, name); err != nil {
				return err
			}
			opts.notify("%s was changed or removed during the batch, and has been restored", name)
		}
		file, err := openRegular(dir, name, os.O_RDWR)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
	if err != nil || len(names) == 0 {
		return err
	}
	return inDir(m.publishedFiles(), func(dir *os.Root) error {
		hideFromGit(dir)
		for _, name := range names {
			if err := restore(filepath.Join(m.files(), name), dir, name); err != nil {
				return err
			}
		}
		return nil
	})
}

const maxPlainName = 100

var (
	unsafeInName = regexp.MustCompile(`^[.-]|[^a-z0-9_.-]`)
	deviceName   = regexp.MustCompile(`^(con|prn|aux|nul|com\d|lpt\d)(\.|$)`) // on Windows
)

// fileName returns a name that is safe on every system, and that no other id has, even where case is ignored.
func fileName(id string) string {
	name := unsafeInName.ReplaceAllString(strings.ToLower(id), "_")
	if deviceName.MatchString(name) {
		name = "_" + name
	}
	if name == id && id != "" && len(id) <= maxPlainName {
		return id
	}
	return name[:min(len(name), maxPlainName)] + "=" + hash(id)[:16]
}

package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// A folder holds the jobs' files.
type folder struct {
	stateDir  string
	master    func() (string, error) // where they are written
	published string                 // "" if they stay there
	mode      fs.FileMode            // the same as the results have
}

// A File is a job's transcript or patch. What is written to it survives a kill. Close publishes it.
type File struct {
	file   *os.File
	folder *folder
}

// Create makes a new file for the job id, whose name ends in ext. If the job has one, the new one gets a number.
func (r *Results) Create(id, ext string) (*File, error) {
	file, err := r.files.create(fileName(id) + ext)
	for n := 2; errors.Is(err, fs.ErrExist); n++ {
		file, err = r.files.create(fmt.Sprintf("%s+%d%s", fileName(id), n, ext))
	}
	return file, err
}

// Files returns the [File.Path] of each file so far, sorted.
func (r *Results) Files() ([]string, error) {
	if r.files.published == "" {
		return nil, nil // nothing is resumed from the state folder
	}
	dir, _ := r.files.master()
	return listFiles(dir, r.files.published)
}

func listFiles(dir, published string) (paths []string, err error) {
	entries, err := os.ReadDir(dir + asFolder)
	for _, entry := range entries {
		if isJobFile(entry) {
			paths = append(paths, filepath.Base(published)+"/"+entry.Name())
		}
	}
	return paths, err
}

func isJobFile(entry fs.DirEntry) bool {
	return entry.Type().IsRegular() && !strings.HasPrefix(entry.Name(), ".")
}

// Open opens a file by the path that a row has for it.
func (r *Results) Open(path string) (io.ReadCloser, error) {
	dir, err := r.files.master()
	if err != nil {
		return nil, err
	}
	if filepath.IsAbs(path) {
		return openInState(r.files.stateDir, path)
	}
	return openIn(dir, filepath.Base(path))
}

func (f *folder) create(name string) (*File, error) {
	dir, err := f.master()
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode|0o600)
	if err != nil {
		return nil, err
	}
	return &File{file, f}, nil
}

func (f *File) Write(p []byte) (int, error) { return f.file.Write(p) }

// Path returns the file's path for a row: relative to the results and with slashes, or absolute for a stream.
func (f *File) Path() string {
	if f.folder.published == "" {
		return f.file.Name()
	}
	return filepath.Base(f.folder.published) + "/" + filepath.Base(f.file.Name())
}

// Close closes the file, and puts it beside the results.
func (f *File) Close() error {
	if err := f.file.Close(); err != nil || f.folder.published == "" {
		return err
	}
	// An agent may be in the way just now, and the Results try again when they close.
	_ = inDir(f.folder.published, func(dir *os.Root) error {
		hideFromGit(dir)
		return restore(f.file.Name(), dir, filepath.Base(f.file.Name()))
	})
	return nil
}

// hideFromGit keeps the files out of an agent's "git add -A".
func hideFromGit(dir *os.Root) {
	if file, err := dir.OpenFile(".gitignore", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString("*\n")
		_ = file.Close()
	}
}

// adoptFiles copies the files of earlier batches into the master.
func (m *master) adoptFiles() error {
	if !exists(m.publishedFiles()) {
		return nil
	}
	return inDir(m.publishedFiles(), func(dir *os.Root) error {
		entries, err := fs.ReadDir(dir.FS(), ".")
		for _, entry := range entries {
			if !isJobFile(entry) {
				continue
			}
			file, err := openRegular(dir, entry.Name(), os.O_RDONLY)
			if err == nil {
				err = errors.Join(keep(file, m.files(), entry.Name()), file.Close())
			}
			if err != nil {
				return err
			}
		}
		return err
	})
}

// restoreFiles publishes each file that is missing or differs.
func (m *master) restoreFiles() error {
	entries, err := os.ReadDir(m.files())
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return inDir(filepath.Dir(m.path), func(dir *os.Root) error {
			name := filepath.Base(m.publishedFiles())
			if info, err := dir.Lstat(name); err == nil && info.IsDir() {
				_ = dir.Remove(name) // only if it is empty
			}
			return nil
		})
	}
	return inDir(m.publishedFiles(), func(dir *os.Root) error {
		hideFromGit(dir)
		for _, entry := range entries {
			if err := restore(filepath.Join(m.files(), entry.Name()), dir, entry.Name()); err != nil {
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

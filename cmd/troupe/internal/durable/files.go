package durable

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/disk"
)

// filesSuffix is added to the name of the results to name the folder of their files.
const filesSuffix = ".files"

// setFilesAside is for results that start anew: any files beside them belong to others.
func (r *Results) setFilesAside() error {
	if names, _ := listFiles(r.path + filesSuffix); len(names) == 0 {
		return nil
	}
	dir, err := reopenDir(filepath.Dir(r.path))
	if err != nil {
		return err
	}
	aside, err := setAside(dir, filepath.Base(r.path)+filesSuffix)
	if err == nil {
		r.opts.Notify("the files of earlier results are now in %s", aside)
	}
	return errors.Join(err, dir.Close())
}

// KeepEarlierFiles copies the files of earlier batches into the master. Call it before an agent can reach them.
func (r *Results) KeepEarlierFiles() error {
	if r.beside == nil {
		return nil
	}
	names, err := listFiles(r.path + filesSuffix)
	for _, name := range names {
		if err := disk.Copy(r.beside.OpenFile, name, os.OpenFile, filepath.Join(r.files, name)); err != nil {
			return err
		}
	}
	return err
}

// notOfAJob matches the names of .gitignore, and of what has been set aside.
var notOfAJob = regexp.MustCompile(`^\.|\.old-\d+$`)

// listFiles returns the names of the jobs' files in dir.
func listFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir + disk.AsFolder)
	for _, entry := range entries {
		if entry.Type().IsRegular() && !notOfAJob.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// A File is a job's transcript or patch. What is written to it survives a kill.
type File struct {
	*os.File
	Path   string // for a row: relative to the results and with slashes, or absolute if it stays in the state folder
	beside *os.Root
}

// Create makes a new file for the job id, whose name ends in ext. If the
// job has one, the new one gets a number. It is safe for concurrent use.
func (r *Results) Create(id, ext string) (*File, error) {
	for name, n := fileName(id)+ext, 2; ; name, n = fmt.Sprintf("%s+%d%s", fileName(id), n, ext), n+1 {
		if r.beside != nil && disk.IsRegular(filepath.Join(r.path+filesSuffix, name)) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(r.files, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, r.mode|0o600)
		switch {
		case errors.Is(err, fs.ErrExist):
		case err != nil:
			return nil, err
		case r.beside == nil:
			return &File{File: file, Path: file.Name()}, nil
		default:
			return &File{File: file, Path: r.pathOf(name), beside: r.beside}, nil
		}
	}
}

// Close closes the file, and copies it beside the results.
func (f *File) Close() error {
	if f.beside != nil {
		hideFromGit(f.beside)
		_ = disk.Copy(os.OpenFile, f.Name(), f.beside.OpenFile, filepath.Base(f.Name())) // the batch's end makes up for a failure
	}
	return f.File.Close()
}

// hideFromGit keeps the files out of an agent's "git add -A".
func hideFromGit(dir *os.Root) {
	if file, err := dir.OpenFile(".gitignore", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString("*\n")
		_ = file.Close()
	}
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

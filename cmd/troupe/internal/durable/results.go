// Package durable keeps a batch's rows, transcripts and patches safe from its agents.
//
// The results often lie in a workspace, where an agent can remove or replace them. So all is written both to the user's
// path and to a master copy in the state folder, which no sandbox reaches. When the batch ends, the master repairs
// what differs, and is removed. After a kill, the next batch does that first.
package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
)

// Options say how to open results.
type Options struct {
	StateDir string    // "" for the default one
	Stdout   io.Writer // takes the rows if their path is "-"
	// Resume, if set, allows results that have rows, and is called for each as by [Read].
	Resume func(line []byte) error
	// Workspaces are the folders that agents write to, without symlinks.
	Workspaces []string
	// Inputs are the files that a resumed batch needs. One that is removed from a workspace is put back.
	Inputs []string
	// MCPFile, if set, is a further input. It names programs that run outside the sandbox, so a change to it is undone too.
	MCPFile string
	// Notify is told of what has been restored or renamed.
	Notify func(format string, args ...any)
}

// Results are rows that only grow, and the jobs' files. One batch at a time can have them open.
// Rows that go to stdout, a pipe or a device are a stream. That cannot be repaired, and its files stay in the state folder.
type Results struct {
	Saved
	opts       Options
	rows       *os.File  // the master's
	out        io.Writer // the user's
	file       *os.File  // out, if it was opened here
	redirected string    // the file that a stream leads to, if that is known

	files  string      // the folder that the jobs' files are written in
	beside *os.Root    // the user's folder beside the results, which they are copied to; or nil
	mode   fs.FileMode // the rows', which the files get too
}

// Open opens or creates the results at path.
func Open(path string, opts Options) (*Results, error) {
	if err := Recover(path, opts); err != nil {
		return nil, err
	}
	m, err := newMaster(opts.StateDir)
	if err != nil {
		return nil, err
	}
	r := &Results{Saved: Saved{stateDir: opts.StateDir, master: m}, opts: opts, out: opts.Stdout, files: m.files()}
	if err := r.open(path); err != nil {
		r.release()
		m.remove()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func (r *Results) open(path string) (err error) {
	if r.rows, err = disk.Open(r.master.rows(), os.O_WRONLY|os.O_CREATE); err != nil {
		return err
	}
	if path == "-" {
		if file, ok := r.out.(*os.File); ok && disk.IsRegular(disk.Resolve(file.Name())) {
			r.redirected = disk.Resolve(file.Name())
		}
		return nil
	}
	given := disk.Abs(path)
	if err := checkLink(given, r.opts.Workspaces); err != nil {
		return err
	}
	_, err = os.Stat(given)
	switch isNew := err != nil; {
	case isNew || disk.IsRegular(disk.Resolve(given)):
		return r.openFile(given, isNew)
	case r.opts.Resume != nil:
		return errors.New("cannot resume from it, since it is not a regular file")
	}
	r.file, err = os.OpenFile(given, os.O_WRONLY|os.O_APPEND, 0)
	r.out = r.file
	return err
}

// checkLink refuses a symlink with which the agent of an earlier batch could have rows written outside its workspace.
// A target that is not empty is safe, since only results are ever added to.
func checkLink(given string, workspaces []string) error {
	link := filepath.Join(disk.Resolve(filepath.Dir(given)), filepath.Base(given))
	if _, err := os.Readlink(link); err != nil || !disk.WithinAny(link, workspaces) {
		return nil
	}
	info, err := os.Stat(link)
	if err == nil && (info.Mode().IsRegular() && info.Size() > 0 || disk.WithinAny(disk.Resolve(link), workspaces)) {
		return nil
	}
	return errors.New("it is a symlink, which an agent could have made: give its target instead")
}

// openFile opens results that are a regular file, and fills the master from them.
func (r *Results) openFile(given string, isNew bool) (err error) {
	if r.file, err = os.OpenFile(given, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	if errors.Is(flock.Try(r.file, flock.Exclusive), flock.ErrLocked) {
		return errBusy
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	if info.Size() > 0 && r.opts.Resume == nil {
		return errors.New("it is not empty: add --resume to go on with it, or choose another file")
	}
	r.out, r.path, r.mode = r.file, disk.Resolve(given), info.Mode().Perm()
	_ = r.rows.Chmod(r.mode | 0o600) // restored rows get this mode
	if err := r.keepRows(); err != nil {
		return err
	}
	if isNew || r.opts.Resume == nil {
		if err := r.setFilesAside(); err != nil {
			return err
		}
	}
	if r.beside, err = reopenDir(r.path + filesSuffix); err != nil { // as when only the results file is mounted in a container
		if r.files, err = makeDir(r.stateDir); err != nil {
			return err
		}
	}
	return r.master.save(given, r.path, r.opts)
}

// keepRows copies the rows so far into the master, and leaves both files at the end of a complete line.
func (r *Results) keepRows() error {
	end, unterminated, err := scan(r.file, r.opts.Resume)
	if err != nil {
		return fmt.Errorf("%w, so the file is left as it is", err)
	}
	if _, err := r.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.CopyN(r.rows, r.file, end); err != nil {
		return err
	}
	if unterminated {
		err = r.Append([]byte("\n"))
	} else {
		err = r.file.Truncate(end)
	}
	return errors.Join(err, r.rows.Sync()) // or after a power cut, a short master could replace the earlier rows
}

// Append adds a line in one write, so that only the last row can be incomplete after a kill. Calls must not overlap.
func (r *Results) Append(line []byte) error {
	_, masterErr := r.rows.Write(line)
	_, err := r.out.Write(line)
	return errors.Join(masterErr, err)
}

// Paths returns where the rows and the files lie, and where earlier ones were set aside. A stream has none.
func (r *Results) Paths() []string {
	if r.path == "" {
		return nil
	}
	paths := []string{r.path, r.path + filesSuffix}
	entries, _ := os.ReadDir(filepath.Dir(r.path))
	for _, entry := range entries {
		if path := filepath.Join(filepath.Dir(r.path), entry.Name()); belongsTo(r.path, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// belongsTo reports whether path is rows, the folder of their files, or an earlier one of those.
func belongsTo(rows, path string) bool {
	rest, ok := strings.CutPrefix(path, rows)
	rest = strings.TrimPrefix(rest, filesSuffix)
	return ok && (rest == "" || strings.HasPrefix(rest, asideMark))
}

// Without returns the entries of dir that belong to no batch's results.
func Without(dir string, entries []fs.DirEntry) []fs.DirEntry {
	for _, entry := range slices.Clone(entries) {
		rows, ok := strings.CutSuffix(entry.Name(), filesSuffix)
		if ok && string(disk.ReadRegular(os.OpenFile, filepath.Join(dir, entry.Name(), ".gitignore"), 3)) == ignoreAll {
			entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return belongsTo(rows, e.Name()) })
		}
	}
	return entries
}

// Close repairs the results from the master. No agent may still be running.
func (r *Results) Close() error {
	r.release()
	if r.path != "" {
		return r.master.finish(r.opts)
	}
	r.master.unlock()
	if r.redirected != "" && !disk.IsRegular(r.redirected) {
		return fmt.Errorf("%s was removed during the batch: its rows are in %s", r.redirected, r.master.rows())
	}
	return nil
}

func (r *Results) release() {
	if r.beside != nil {
		_ = r.beside.Close()
	}
	_, _ = flock.Close(r.file), r.rows.Close() // which does nothing to a nil file
}

const (
	filesSuffix = ".files" // is added to the name of the results to name the folder of their files
	ignoreAll   = "*\n"    // is the .gitignore in that folder
)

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
		_ = disk.Copy(os.OpenFile, f.Name(), f.beside.OpenFile, filepath.Base(f.Name())) // if this fails, Results.Close copies it
	}
	return f.File.Close()
}

// hideFromGit keeps the files out of an agent's "git add -A".
func hideFromGit(dir *os.Root) {
	if file, err := dir.OpenFile(".gitignore", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666); err == nil {
		_, _ = file.WriteString(ignoreAll)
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

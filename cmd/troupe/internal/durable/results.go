// Package durable keeps a batch's rows, transcripts and patches safe from its agents.
//
// The results often lie in a workspace, where an agent can remove or replace them. So all is written both to the user's
// path and to a master in the state folder, which no sandbox reaches. When the batch ends, the master repairs
// what differs, and is removed. After a kill, the next batch does that first.
package durable

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/troupe/troupe/internal/disk"
)

// Options say how to open results.
type Options struct {
	// StateDir is the state folder, or "" for the default one.
	StateDir string
	// Resume allows results that have rows.
	Resume bool
	// Row gets each of those rows. An error that matches [io.ErrUnexpectedEOF] says that the row is cut short.
	Row func(line []byte) error
	// Workspaces are the folders that agents write to.
	Workspaces []string
	// Inputs are the files that a resumed batch needs. One that is removed from a workspace is put back.
	Inputs []string
	// Programs, if set, is a further input, which names programs to run outside the sandbox. A change to it is undone too.
	Programs string
	// Notify, if set, is told of what has been restored or renamed.
	Notify func(text string)
}

func (o *Options) notify(format string, args ...any) {
	if o.Notify != nil {
		o.Notify(fmt.Sprintf(format, args...))
	}
}

// Results are rows that only grow, and the jobs' files. One batch at a time can have them open.
// They are safe for concurrent use.
type Results struct {
	Saved
	dir    func() (string, error) // where the jobs' files are written
	beside *os.Root               // where they are published; nil if they stay in dir
	mode   fs.FileMode            // the same as the rows have
	close  func() error

	mu   sync.Mutex
	rows io.Writer
}

// Open opens or creates the results at path, which may also be a pipe or a device.
func Open(path string, opts Options) (*Results, error) {
	r, err := open(path, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

func open(path string, opts Options) (*Results, error) {
	given, err := absolute(path)
	if err != nil {
		return nil, err
	}
	if m := findMaster(opts.StateDir, given); m != nil {
		return openFile(given, m.path, opts)
	}
	target := follow(given)
	if err := checkLink(given, target, opts.Workspaces); err != nil {
		return nil, err
	}
	// /dev/stdout may lead to a regular file that has no name.
	if info, err := os.Stat(given); err != nil || info.Mode().IsRegular() && exists(target) {
		return openFile(given, target, opts)
	}

	if opts.Resume {
		return nil, errors.New("cannot resume from it, since it is not a regular file")
	}
	return openStream(given, opts)
}

// checkLink refuses a symlink with which the agent of an earlier batch could have rows written outside its workspace.
// A target that is not empty is safe, since only results are ever added to.
func checkLink(given, target string, workspaces []string) error {
	link := filepath.Join(disk.Resolve(filepath.Dir(given)), filepath.Base(given))
	if _, err := os.Readlink(link); err != nil {
		return nil
	}
	info, err := os.Lstat(target)
	if err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return nil
	}
	if roots := resolveAll(workspaces); disk.WithinAny(link, roots) && !disk.WithinAny(target, roots) {
		return errors.New("it is a symlink, which an agent could have made: give its target instead")
	}
	return nil
}

// follow returns path without symlinks, even if its target does not exist yet.
func follow(path string) string {
	for range 40 { // as many as Linux follows
		path = disk.Resolve(path)
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = target
	}
	return path
}

// absolute is [filepath.Abs] from where the current directory really is, which is what ".." means to the system.
func absolute(path string) (string, error) {
	if strings.HasPrefix(filepath.Clean(path), "..") {
		dir, err := os.Getwd()
		return filepath.Join(disk.Resolve(dir), path), err
	}
	return filepath.Abs(path)
}

func resolveAll(paths []string) (resolved []string) {
	for _, path := range paths {
		if abs, err := absolute(path); err == nil {
			resolved = append(resolved, disk.Resolve(abs))
		}
	}
	return resolved
}

// Append adds a line in one write, so that only the last row can be incomplete after a kill.
func (r *Results) Append(line []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := r.rows.Write(line)
	return err
}

// Paths returns where the rows and the files are published, and where earlier ones were set aside.
func (r *Results) Paths() []string {
	if r.master == nil {
		return nil
	}
	paths := []string{r.path, r.path + filesSuffix}
	entries, _ := os.ReadDir(filepath.Dir(r.path))
	for _, entry := range entries {
		path := filepath.Join(filepath.Dir(r.path), entry.Name())
		if strings.HasPrefix(path, r.path+asideMark) || strings.HasPrefix(path, r.path+filesSuffix+asideMark) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Close checks all that is published, and repairs it. No agent may still be running.
func (r *Results) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.close()
}

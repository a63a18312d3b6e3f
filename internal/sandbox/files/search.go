package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/troupe/troupe/internal/disk"
)

// The limits of one search. They are variables for the tests.
var (
	maxSearchTime = 30 * time.Second
	maxEntries    = 250_000
)

var (
	errSlow    = errors.New("the search ran out of time")
	errEntries = errors.New("there are too many files")
	errEnough  = errors.New("there are more matches than can be shown")
)

// A candidate is a regular file that a search has come to. Its entry is open only during the visit.
type candidate struct {
	entry
	info  fs.FileInfo
	shown string // its path, for the model
}

// A search visits the regular files in a folder and below it. It follows no symbolic link,
// so it cannot leave the folder, and it is enough to check that the folder may be read.
type search struct {
	filter filter
	visit  func(context.Context, candidate) error

	root, shown         string // the folder, without links and as the model knows it
	entries, unreadable int
}

// search visits the files under path that pass filter. The result is what report
// then returns, and a line for each way in which the search was incomplete.
func (f *Files) search(ctx context.Context, path string, filter filter, visit func(context.Context, candidate) error, report func() string) (string, error) {
	if strings.TrimSpace(path) == "" {
		path = "."
	}
	return f.call("search", path, func(path string) (string, error) {
		root, err := f.readable(path)
		if err != nil {
			return "", err
		}
		s := &search{filter: filter, visit: visit, root: root, shown: path}
		if disk.Within(filepath.Clean(path), filepath.Clean(f.access.Dir)) {
			s.shown, _ = filepath.Rel(f.access.Dir, path)
		}
		limited, cancel := context.WithTimeoutCause(ctx, maxSearchTime, errSlow)
		defer cancel()
		if err = s.start(limited); err == nil {
			err = context.Cause(limited)
		}

		var notes string
		switch {
		case ctx.Err() != nil:
			return "", ctx.Err()
		case err != nil && limited.Err() != nil:
			err = errSlow
			fallthrough
		case isLimit(err):
			notes = fmt.Sprintf("\n(Stopped early: %v. Narrow the path or the pattern.)", err)
		case err != nil:
			return "", err
		}
		if s.unreadable > 0 {
			notes += fmt.Sprintf("\n(Files and folders that could not be read: %d.)", s.unreadable)
		}
		return report() + notes, nil
	})
}

func isLimit(err error) bool { return errors.Is(err, errEntries) || errors.Is(err, errEnough) }

func (s *search) start(ctx context.Context) error {
	if info, err := os.Lstat(s.root); err == nil && info.IsDir() {
		return s.folder(ctx, ".")
	}
	e, err := openEntry(s.root, nil)
	if err != nil {
		return err
	}
	defer e.close()
	info, err := e.dir.Lstat(e.name)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errNotRegular
	case !s.filter.matches(filepath.Base(s.shown)):
		return nil
	}
	return s.visit(ctx, candidate{e, info, quoteIfNeeded(s.shown)})
}

// folder searches a folder, given relative to the root. Only one is open at a time, however deep they go.
func (s *search) folder(ctx context.Context, rel string) error {
	folders, err := s.files(ctx, rel)
	for _, folder := range folders {
		if err == nil {
			err = s.skip(ctx, s.folder(ctx, folder))
		}
	}
	return err
}

// files visits a folder's own files, by name, and returns its folders.
func (s *search) files(ctx context.Context, rel string) (folders []string, err error) {
	path := filepath.Join(s.root, rel)
	switch {
	case isHostProcess(path):
		return nil, errHostProcess
	case len(path) > maxPath:
		return nil, fs.ErrInvalid
	}
	dir, err := openDir(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := list(dir, maxEntries-s.entries+1)
	if err != nil {
		return nil, err
	}
	s.entries += len(names)
	for _, name := range names {
		rel := filepath.Join(rel, name)
		info, err := dir.Lstat(name)
		switch {
		case err != nil || name == ".git":
		case info.IsDir():
			folders = append(folders, rel)
		case info.Mode().IsRegular() && s.filter.matches(rel):
			err = s.visit(ctx, candidate{entry{dir, name}, info, quoteIfNeeded(filepath.Join(s.shown, rel))})
		}
		if err := s.skip(ctx, err); err != nil {
			return nil, err
		}
	}
	if s.entries > maxEntries {
		return nil, errEntries
	}
	return folders, nil
}

// skip counts the failure of one file or folder, and returns an error only if the search must end.
func (s *search) skip(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case isLimit(err):
		return err
	case err != nil && !errors.Is(err, errBinary) && !errors.Is(err, fs.ErrNotExist):
		s.unreadable++
	}
	return nil
}

// list returns up to limit of the names in dir, sorted.
func list(dir *os.Root, limit int) ([]string, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	names, err := file.Readdirnames(limit)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

// quoteIfNeeded keeps a path on one line.
func quoteIfNeeded(path string) string {
	if strings.ContainsFunc(path, unicode.IsControl) {
		return strconv.Quote(path)
	}
	return path
}

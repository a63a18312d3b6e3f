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
	shown string // its path, for the model
}

// A search visits the regular files in a folder and below it. It follows no symbolic link,
// so it cannot leave the folder, and it is enough to check that the folder may be read.
type search struct {
	filter   filter
	noIgnore bool
	visit    func(context.Context, candidate) error

	root, shown                  string // the folder, without links and as the model knows it
	entries, ignored, unreadable int
}

// search runs s on path. The result is what report
// then returns, and a line for each way in which the search was incomplete.
func (f *Files) search(ctx context.Context, path string, s *search, report func() string) (string, error) {
	if strings.TrimSpace(path) == "" {
		path = "."
	}
	return f.call("search", path, func(path string) (string, error) {
		root, readable, err := f.readable(path)
		if err != nil {
			return "", err
		}
		s.root, s.shown = root, path
		if disk.Within(filepath.Clean(path), filepath.Clean(f.access.Dir)) {
			s.shown, _ = filepath.Rel(f.access.Dir, path)
		}
		limited, cancel := context.WithTimeoutCause(ctx, maxSearchTime, errSlow)
		defer cancel()
		workspace, _ := f.resolve(f.access.Dir)
		if err = s.start(limited, workspace, readable); err == nil {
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
		if s.ignored > 0 {
			notes += fmt.Sprintf("\n(Ignored files and folders: %d. Set no_ignore to search them.)", s.ignored)
		}
		if s.unreadable > 0 {
			notes += fmt.Sprintf("\n(Files and folders that could not be read: %d.)", s.unreadable)
		}
		return report() + notes, nil
	})
}

func isLimit(err error) bool { return errors.Is(err, errEntries) || errors.Is(err, errEnough) }

func (s *search) start(ctx context.Context, workspace string, readable pathSet) error {
	if info, err := os.Lstat(s.root); err == nil && info.IsDir() {
		var rules ignore
		if !s.noIgnore {
			// A folder that is ignored, but was asked for by name, is searched whole.
			rules, s.noIgnore = inherited(ctx, s.root, workspace, readable)
		}
		return s.folder(ctx, ".", rules)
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
	return s.visit(ctx, candidate{e, quoteIfNeeded(s.shown)})
}

// folder searches a folder, given relative to the root. Only one is open at a time, however deep they go.
func (s *search) folder(ctx context.Context, rel string, rules ignore) error {
	folders, err := s.files(ctx, rel, &rules)
	for _, folder := range folders {
		if err == nil {
			err = s.skip(ctx, s.folder(ctx, folder, rules))
		}
	}
	return err
}

// files visits a folder's own files, by name, and returns its folders. It adds the folder's own rules.
func (s *search) files(ctx context.Context, rel string, rules *ignore) (folders []string, err error) {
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
	entries, err := list(dir, maxEntries-s.entries+1)
	if err != nil {
		return nil, err
	}
	s.entries += len(entries)
	if !s.noIgnore {
		*rules, err = rules.read(ctx, path, func(name string) bool {
			return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
		})
		if err := s.skip(ctx, err); err != nil {
			return nil, err
		}
	}
	for _, e := range entries {
		name := e.Name()
		rel := filepath.Join(rel, name)
		var err error
		switch wanted := e.IsDir() || e.Type().IsRegular() && s.filter.matches(rel); {
		case !wanted || name == ".git":
		case rules.matches(path, name, e.IsDir()):
			s.ignored++
		case e.IsDir():
			folders = append(folders, rel)
		default:
			err = s.visit(ctx, candidate{entry{dir, name}, quoteIfNeeded(filepath.Join(s.shown, rel))})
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

// list returns up to limit of the entries in dir, sorted. Their Info method goes by path, and must not be used.
func list(dir *os.Root, limit int) ([]fs.DirEntry, error) {
	file, err := openList(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	entries, err := file.ReadDir(limit)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, nil
}

// quoteIfNeeded keeps a path on one line.
func quoteIfNeeded(path string) string {
	if strings.ContainsFunc(path, unicode.IsControl) {
		return strconv.Quote(path)
	}
	return path
}

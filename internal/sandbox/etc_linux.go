package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/tempdir"
)

const etc = "/etc"

func inEtc(path string) bool { return disk.Within(path, etc) }

var etcCopies struct {
	sync.Mutex
	byKey   map[string]string
	expires time.Time
}

// copyOfEtc returns a folder in parent that has what a session may read of /etc. bubblewrap reads the whole mount
// table for each mount, so fifty of them would double the cost of a command. It takes a minute to notice a change.
func copyOfEtc(parent string, paths []string) (dir string, err error) {
	key := digest(parent, paths)
	known := &etcCopies
	known.Lock()
	defer known.Unlock()
	if time.Now().After(known.expires) {
		known.byKey, known.expires = map[string]string{}, time.Now().Add(defaultsLifetime)
	}
	if dir = known.byKey[key]; dir != "" && exists(dir) {
		return dir, nil
	}

	var files []etcFile
	var versions strings.Builder
	for _, root := range paths {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil {
				files = append(files, etcFile{path, info})
				fmt.Fprintln(&versions, path, info.Mode(), info.Size(), info.ModTime().UnixNano())
			}
			return nil
		})
	}
	dir = filepath.Join(parent, digest(versions.String()))
	if !exists(dir) {
		if err := writeEtc(dir, files); err != nil {
			return "", fmt.Errorf("sandbox: cannot copy the readable part of /etc: %w", err)
		}
	}
	markUsed(dir)
	known.byKey[key] = dir
	return dir, nil
}

type etcFile struct {
	path string
	info fs.FileInfo
}

// writeEtc makes dir in one step, since other programs may share it.
func writeEtc(dir string, files []etcFile) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	removeUnused(parent)
	temp, err := os.MkdirTemp(parent, "new-")
	if err != nil {
		return err
	}
	defer tempdir.RemoveAll(temp)
	for _, file := range files {
		if err := file.copyTo(filepath.Join(temp, strings.TrimPrefix(file.path, etc))); err != nil {
			return err
		}
	}
	if err := os.Rename(temp, dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// copyTo leaves out a file that cannot be read, as a command could not read it either.
func (f etcFile) copyTo(path string) error {
	if f.info.IsDir() {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if target, err := os.Readlink(f.path); err == nil {
		return os.Symlink(target, path)
	}
	if !f.info.Mode().IsRegular() {
		return nil
	}
	content, err := os.ReadFile(f.path)
	if err != nil {
		return nil
	}
	if err := os.WriteFile(path, content, f.info.Mode().Perm()); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, f.info.ModTime())
}

// mountEtc replaces the mounts and links in /etc with one copy in parent, unless the policy itself names a path there.
func (s *Sandbox) mountEtc(parent string, mounts, links []string) (args, otherMounts, otherLinks []string, err error) {
	own := slices.Concat(s.access.read, s.access.write, []string{s.folder.path, s.folder.home(), parent})
	if slices.ContainsFunc(own, inEtc) || disk.WithinAny(etc, mounts) {
		return nil, mounts, links, nil
	}
	copied := outermost(slices.DeleteFunc(slices.Concat(mounts, links), func(path string) bool { return !inEtc(path) }))
	dir, err := copyOfEtc(parent, copied)
	return []string{"--ro-bind", dir, etc}, slices.DeleteFunc(slices.Clone(mounts), inEtc), slices.DeleteFunc(slices.Clone(links), inEtc), err
}

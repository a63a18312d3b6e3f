package durable

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe/internal/disk"
)

// RestoreInputs puts back the inputs that were removed during a batch that did not end.
// Call it before reading them, and before [Open]. It does nothing while that batch is running.
func RestoreInputs(path string, opts Options) {
	given, err := absolute(path)
	if err != nil {
		return
	}
	if m := findMaster(opts.StateDir, given); m != nil && m.tryLock() == nil {
		defer m.unlock()
		if err := m.restoreInputs(opts); err != nil {
			opts.notify("cannot restore the batch's input from %s: %v", m.dir, err)
		}
	}
}

// keepInputs copies the inputs that agents can reach.
func (m *master) keepInputs(opts Options) error {
	m.inputs = nil
	workspaces := resolveAll(opts.Workspaces)
	for _, path := range resolveAll(append([]string{opts.Programs}, opts.Inputs...)) {
		if !isRegular(path) || !disk.WithinAny(path, workspaces) || slices.Contains(m.inputs, path) {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(keep(file, m.dir, hash(path)), file.Close()); err != nil {
			return err
		}
		m.inputs = append(m.inputs, path)
	}
	return nil
}

// restoreInputs leaves most inputs that have only been changed, since users edit theirs before they resume.
func (m *master) restoreInputs(opts Options) (err error) {
	for _, path := range m.inputs {
		err = errors.Join(err, inDir(filepath.Dir(path), func(dir *os.Root) error { return m.restoreInput(dir, path, opts) }))
	}
	return err
}

func (m *master) restoreInput(dir *os.Root, path string, opts Options) error {
	name, kept := filepath.Base(path), filepath.Join(m.dir, hash(path))
	if _, same := compare(dir, name, kept); same {
		return nil
	}
	note := path + " was removed during the batch, and has been restored"
	if isRegular(path) {
		if !slices.Contains(resolveAll([]string{opts.Programs}), path) {
			opts.notify("%s has changed since the batch started: if you did not change it, an agent did", path)
			return nil
		}
		aside, err := setAside(dir, name)
		if err != nil {
			return err
		}
		note = fmt.Sprintf("%s has been restored, since an agent may have changed which programs it runs: the changed file is now %s", path, aside)
	}
	if err := restore(kept, dir, name); err != nil {
		return err
	}
	opts.notify("%s", note)
	return nil
}

func isRegular(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().IsRegular()
}

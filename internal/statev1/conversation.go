package statev1

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/disk"
)

// A Conversation is a root session and its subagents, as they were when it was found.
type Conversation struct {
	Workspace string
	Updated   time.Time
	Revision  string // changes with the root's log
	Damaged   bool   // the root's header cannot be read

	files      []*file // parents first
	duplicates []*file // of older roots with the same id, in other workspaces
	asideDir   string
}

func (f *folder) conversation(id string) (*Conversation, error) {
	roots, err := readAll(f.roots[id])
	if len(roots) == 0 {
		return nil, err
	}
	subagents, err := f.descendants(id)
	if err != nil {
		return nil, err
	}
	root := slices.MaxFunc(roots, func(a, b *file) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), // a damaged one has no Type, so it loses
			a.info.ModTime().Compare(b.info.ModTime()), cmp.Compare(a.dir, b.dir))
	})
	c := &Conversation{
		Workspace: root.Cwd,
		Updated:   time.UnixMilli(root.info.ModTime().UnixMilli()),
		Revision:  fmt.Sprintf("v1-%d-%d", root.info.ModTime().UnixNano(), root.info.Size()),
		Damaged:   root.Type == "",
		asideDir:  filepath.Join(f.stateDir, "duplicates"),
	}
	for _, log := range slices.Concat(roots, subagents) {
		besideAnother := func(other *file) bool { return other != root && other.workspace() == log.workspace() }
		if log != root && slices.ContainsFunc(roots, besideAnother) {
			c.duplicates = append(c.duplicates, log)
		} else {
			c.files = append(c.files, log)
		}
	}
	return c, nil
}

// descendants returns the logs of a session's subagents, and of theirs, parents first.
func (f *folder) descendants(id string) (logs []*file, err error) {
	seen := map[string]bool{} // parents could form a cycle
	for queue := []string{id}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		if seen[parent] {
			continue
		}
		seen[parent] = true
		children, err := readAll(f.byParent[parent])
		if err != nil {
			return nil, err
		}
		for _, child := range children {
			logs, queue = append(logs, child), append(queue, child.ID)
		}
	}
	return logs, nil
}

// readAll returns the sessions' logs as they are now, in a fixed order.
func readAll(sessions []*session) (logs []*file, err error) {
	for _, s := range sessions {
		if log, err := s.read(); err != nil {
			return nil, err
		} else if log != nil {
			logs = append(logs, log)
		}
	}
	slices.SortFunc(logs, func(a, b *file) int { return cmp.Compare(a.dir, b.dir) })
	return logs, nil
}

// Read returns the logs one after another, parents first, each without a torn last line.
func (c *Conversation) Read() (all []byte, err error) {
	for _, log := range c.files {
		data, err := os.ReadFile(log.path())
		if err != nil {
			return nil, err
		}
		all = append(all, data[:bytes.LastIndexByte(data, '\n')+1]...)
	}
	return all, nil
}

// Remove deletes the logs that Read returns. It moves those of other roots with the same id aside.
func (c *Conversation) Remove() error {
	if err := eachChildFirst(c.duplicates, c.moveAside); err != nil {
		return err
	}
	return eachChildFirst(c.files, (*file).remove)
}

// MoveAside moves all the logs to duplicates/WORKSPACE/ID.RANDOM, where nothing reads or removes them.
func (c *Conversation) MoveAside() error {
	return eachChildFirst(slices.Concat(c.files, c.duplicates), c.moveAside)
}

func (c *Conversation) moveAside(log *file) error {
	dir := filepath.Join(c.asideDir, filepath.Base(log.workspace()))
	if err := disk.MkdirAll(dir); err != nil {
		return err
	}
	name := filepath.Base(log.dir) + "." + rand.Text()[:8]
	return disk.Change(dir, func() error { return os.Rename(log.dir, filepath.Join(dir, name)) })
}

// eachChildFirst takes logs out of their workspaces. Roots go last, so that a later try can find what remains.
func eachChildFirst(logs []*file, takeOut func(*file) error) error {
	for _, log := range slices.Backward(logs) {
		var err error
		if log.Parent == "" { // a deleted conversation must not come back after a power failure
			err = disk.Change(log.workspace(), func() error { return takeOut(log) })
		} else {
			err = takeOut(log)
		}
		if err != nil {
			return err
		}
		_ = os.Remove(log.workspace()) // fails unless it is empty
	}
	return nil
}

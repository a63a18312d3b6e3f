// Package statev1 hands over the conversations that the first release wrote, so that they can be imported.
//
// That release keeps a file for each session, sessions/WORKSPACE/ID/session.jsonl, whose first line names a subagent's parent.
package statev1

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/claim"
	"github.com/troupe/troupe/internal/disk"
)

var (
	isWorkspace = regexp.MustCompile(`^(--.+--|_no-cwd)$`).MatchString
	isOneShot   = regexp.MustCompile(`^oneshot-[A-Z2-7]{26}$`).MatchString
)

// Exists reports whether stateDir may have conversations of the first release.
func Exists(stateDir string) (bool, error) {
	workspaces, err := readDir(filepath.Join(stateDir, "sessions"))
	return len(workspaces) > 0, err
}

// Each calls take for each conversation in stateDir, and stops at an error. Callers must take turns by a lock of their own.
// It fails at one that a runtime has open. It removes what one-shot runs left more than a day ago, when they crashed.
func Each(ctx context.Context, stateDir string, take func(id string, c *Conversation) error) error {
	f := &folder{stateDir: stateDir, byParent: map[string][]*session{}, roots: map[string][]*session{}}
	if err := f.scan(ctx); err != nil {
		return err
	}
	holder, err := claim.NewHolder(stateDir)
	if err != nil {
		return err
	}
	defer holder.Close()
	for _, id := range slices.Sorted(maps.Keys(f.roots)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := f.visit(holder, id, take); err != nil {
			return fmt.Errorf("importing the conversation %q of the first release: %w", id, err)
		}
	}
	return nil
}

// A folder is an index of the sessions, since a session's path cannot be told from its id, nor its subagents from its path.
type folder struct {
	stateDir        string
	roots, byParent map[string][]*session
}

func (f *folder) scan(ctx context.Context) error {
	workspaces, err := readDir(filepath.Join(f.stateDir, "sessions"))
	if err != nil {
		return err
	}
	for _, workspace := range workspaces {
		if !isWorkspace(workspace.Name()) {
			continue
		}
		if err := f.scanWorkspace(ctx, filepath.Join(f.stateDir, "sessions", workspace.Name())); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) scanWorkspace(ctx context.Context, dir string) error {
	entries, err := readDir(dir)
	if err != nil {
		return err
	}
	_ = os.Remove(dir + string(filepath.Separator)) // fails unless it is an empty directory
	for _, entry := range entries {
		id, ok := unescape(entry.Name())
		if !ok {
			continue
		}
		s := &session{id: id, dir: filepath.Join(dir, entry.Name())}
		switch log, err := s.read(); {
		case err != nil:
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case log == nil:
		case log.Parent == "":
			f.roots[id] = append(f.roots[id], s)
		default:
			f.byParent[log.Parent] = append(f.byParent[log.Parent], s)
		}
	}
	return nil
}

// visit reads a conversation and calls take, while no runtime can open it.
func (f *folder) visit(holder *claim.Holder, id string, take func(string, *Conversation) error) error {
	if err := holder.Claim(id); errors.Is(err, claim.ErrHeld) {
		return errors.New("another program has it open: stop that program")
	} else if err != nil {
		return err
	}
	defer holder.Release(id) //nolint:errcheck // closing the holder ends the claim in any case
	switch c, err := f.conversation(id); {
	case c == nil:
		return err
	case !isOneShot(id):
		return take(id, c)
	case !slices.ContainsFunc(c.files, func(log *file) bool { return time.Since(log.info.ModTime()) < 24*time.Hour }):
		return c.Remove()
	}
	return nil
}

func readDir(dir string) ([]os.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if disk.Missing(err) {
		return nil, nil
	}
	return entries, err
}

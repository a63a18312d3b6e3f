// Package statev1 finds, reads and removes the conversations that the first release wrote.
//
// That release keeps a file for each session, sessions/WORKSPACE/ID/session.jsonl, whose first
// line names a subagent's parent. It may still be running, and adding to the same state folder.
package statev1

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/claim"
)

// A Folder is the first release's part of a state folder. It is safe for concurrent use.
//
// It keeps an index in memory, because a session's path cannot be told from its id, nor its subagents from its path.
type Folder struct {
	stateDir, dir string
	shardOf       func(id string) int

	mu               sync.Mutex
	sessions, claims stamp // of those two directories
	workspaces       map[string]*workspace
	byID, byParent   map[string][]*session
	byShard          map[int][]*session
	unread           map[*session]bool // those whose header has not been read, or was damaged
	nextSweep        time.Time
}

// New returns the Folder in stateDir, whose ids are listed in the groups that shardOf puts them in. It does no I/O.
func New(stateDir string, shardOf func(id string) int) *Folder {
	return &Folder{
		stateDir:   stateDir,
		dir:        filepath.Join(stateDir, "sessions"),
		shardOf:    shardOf,
		byShard:    map[int][]*session{},
		workspaces: map[string]*workspace{},
		byID:       map[string][]*session{},
		byParent:   map[string][]*session{},
		unread:     map[*session]bool{},
	}
}

// Refresh looks for changes. Unless thorough is set, it may miss a conversation that a runtime has not yet closed.
func (f *Folder) Refresh(thorough bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.refresh(thorough)
}

// IDs returns the ids in a shard, as of the last Refresh or Find. Some may be no conversation's.
func (f *Folder) IDs(shard int) (ids []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.byShard[shard] {
		ids = append(ids, s.id)
	}
	return ids
}

// Known is like Find, but goes by what the last Refresh or Find saw of the directories.
func (f *Folder) Known(id string) (*Conversation, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.conversation(id)
}

// Find returns a conversation, or nil if there is none.
func (f *Folder) Find(id string) (*Conversation, error) {
	claimed, _ := claim.Check(f.stateDir, id) // true if in doubt
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.refresh(claimed); err != nil {
		return nil, err
	}
	return f.conversation(id)
}

// Take waits until no runtime has a conversation open, and calls use while none can open it.
// If there is no such conversation, it only waits. Callers must take turns by a lock of their own.
func (f *Folder) Take(ctx context.Context, id string, use func(*Conversation) error) error {
	for {
		if err := f.take(id, use); !errors.Is(err, claim.ErrHeld) {
			return err
		}
		select {
		case <-time.After(50 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (f *Folder) take(id string, use func(*Conversation) error) error {
	if _, err := claim.Check(f.stateDir, id); err != nil {
		return err
	}
	if c, err := f.Find(id); c == nil {
		return err
	}
	release, err := claim.Borrow(f.stateDir, id)
	if err != nil {
		return err
	}
	defer release()
	c, err := f.Find(id) // it may have had another turn
	if c == nil {
		return err
	}
	return use(c)
}

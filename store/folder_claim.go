package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"time"
)

const claimFor = 2 * time.Second

// Claim implements [Queue]. It looks at every inbox. A holder counts as paused once this Folder has watched it for five seconds.
func (f *Folder) Claim(ctx context.Context, limit int) (ids []string, err error) {
	if err := checkLimit(ctx, limit); err != nil {
		return nil, err
	}
	all, err := idsIn(f.inboxDir())
	if err != nil {
		return nil, err
	}
	due := map[string]time.Time{}
	for _, id := range all {
		if since, ok := dueSince(f.inboxPath(id)); ok {
			due[id] = since
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(due), func(a, b string) int { return due[a].Compare(due[b]) }) {
		claimed, claimErr := f.claim(id)
		if claimErr != nil {
			err = claimErr
		} else if claimed {
			ids = append(ids, id)
		}
		if len(ids) == limit {
			break
		}
	}
	if len(ids) > 0 { // one conversation's error must not hold up the others
		return ids, nil
	}
	return nil, err
}

// dueSince reports whether Claim may return an inbox. A time further ahead than any claim means that the clock was set back.
func dueSince(path string) (since time.Time, due bool) {
	info, err := os.Stat(path)
	if err != nil {
		return since, false
	}
	left := time.Until(info.ModTime())
	return info.ModTime(), left <= 0 || left > 2*claimFor
}

// claim keeps a conversation from other calls of Claim, if it is free and none of them has it.
func (f *Folder) claim(id string) (bool, error) {
	if free, err := f.locks.Free(id); err != nil || !free {
		return false, err
	}
	lock, err := f.locks.Lock(noWait(), inboxLock(id))
	if errors.Is(err, context.Canceled) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Unlock() //nolint:errcheck // the lock is then freed later
	path, until := f.inboxPath(id), time.Now().Add(claimFor)
	if _, due := dueSince(path); !due {
		return false, nil
	}
	return true, os.Chtimes(path, until, until)
}

package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"os"
	"slices"
	"strings"
	"time"
)

// List implements [Store]. It goes by shard, and within one by id.
func (f *Folder) List(ctx context.Context, cursor string, limit int) (page []Info, next string, err error) {
	return f.ListPrefix(ctx, "", cursor, limit)
}

// ListPrefix is [ListPrefix]. It reads the name of every log, but opens only those that it lists.
func (f *Folder) ListPrefix(ctx context.Context, prefix, cursor string, limit int) (page []Info, next string, err error) {
	if err := f.importV1(ctx); err != nil {
		return nil, "", err
	}
	return pageOf(ctx, cursor, limit, f.logsIn, func(id string) (Info, error) {
		if !strings.HasPrefix(id, prefix) {
			return Info{}, ErrNotFound
		}
		return f.describe(id)
	})
}

// pageOf returns the rows for a page of the ids that inShard lists. It leaves out an id for which row gives [ErrNotFound].
func pageOf[T any](ctx context.Context, cursor string, limit int, inShard func(int) ([]string, error), row func(id string) (T, error)) (page []T, next string, err error) {
	first, last, err := parseCursor(cursor)
	if err != nil {
		return nil, "", err
	} else if err := checkLimit(ctx, limit); err != nil {
		return nil, "", err
	}
	for shard, after := first, last; shard < shards; shard, after = shard+1, "" {
		ids, err := inShard(shard)
		if err != nil {
			return nil, "", err
		}
		slices.Sort(ids)
		for _, id := range ids {
			if id <= after {
				continue
			}
			found, err := row(id)
			switch err = cmp.Or(ctx.Err(), err); {
			case errors.Is(err, ErrNotFound):
			case err != nil:
				return nil, "", err
			case len(page) == limit:
				return page, cursorAfter(last), nil
			default:
				page, last = append(page, found), id
			}
		}
	}
	return page, "", nil
}

// describe returns the Info of a conversation that has a log.
func (f *Folder) describe(id string) (Info, error) {
	file, log, err := load(id, f.path(id))
	if errors.Is(err, ErrDamaged) {
		return damagedInfo(id), nil
	} else if err != nil {
		return Info{}, err
	}
	_ = file.Close()
	if log.Bytes == 0 {
		f.expire(id)
		return Info{}, ErrNotFound
	}
	return infoOf(id, log.State), nil
}

func cursorAfter(id string) string {
	return shardName(shardOf(id)) + "." + base64.RawURLEncoding.EncodeToString([]byte(id))
}

func parseCursor(cursor string) (shard int, after string, err error) {
	if cursor == "" {
		return 0, "", nil
	}
	_, encoded, _ := strings.Cut(cursor, ".")
	id, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || cursorAfter(string(id)) != cursor {
		return 0, "", ErrBadCursor
	}
	return shardOf(string(id)), string(id), nil
}

// Delete leaves a marker: a log that has a revision and no data.
const (
	markerLife    = 25 * time.Hour // a day, even if the file system's clock is not ours
	maxMarkerSize = 256
	sweepEvery    = time.Hour
)

// sweep now and then removes a shard's old markers. It ignores errors: the next sweep tries again.
func (f *Folder) sweep(shard int) {
	f.mu.Lock()
	due := time.Since(f.swept[shard]) > sweepEvery
	if due {
		f.swept[shard] = time.Now()
	}
	f.mu.Unlock()
	if due {
		ids, _ := f.logsIn(shard)
		for _, id := range ids {
			f.expire(id)
		}
	}
}

// expire removes a conversation's file if it is an old marker, and nobody holds the conversation.
func (f *Folder) expire(id string) {
	path := f.path(id)
	isOld := func() bool {
		info, err := os.Stat(path)
		return err == nil && info.Size() <= maxMarkerSize && time.Since(info.ModTime()) > markerLife
	}
	if !isOld() {
		return
	}
	w, err := f.lock(noWait(), id)
	if err != nil {
		return
	}
	defer w.Unlock(noWait()) //nolint:errcheck // the lock is then freed later
	if w.isEmpty() && isOld() {
		_ = w.remove(path)
	}
}

// noWait returns a context that has ended, with which a lock is taken only if it is free.
func noWait() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

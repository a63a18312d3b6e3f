package store

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"slices"
	"strings"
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

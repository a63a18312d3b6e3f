package store

import (
	"context"
	"iter"
	"slices"
	"strings"
)

// All yields every conversation in s. An error is the last thing that it yields.
func All(ctx context.Context, s Store) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		for cursor := ""; ; {
			page, next, err := s.List(ctx, cursor, 1000)
			if err != nil {
				yield(Info{}, err)
				return
			}
			for _, info := range page {
				if !yield(info, nil) {
					return
				}
			}
			if cursor = next; cursor == "" {
				return
			}
		}
	}
}

// ListPrefix is [Store.List] for the ids that begin with prefix. Any page may have fewer than limit, but only
// the last is empty. A Store that can find them without listing the others has a method ListPrefix of the same form.
func ListPrefix(ctx context.Context, s Store, prefix, cursor string, limit int) (page []Info, next string, err error) {
	if lister, ok := s.(interface {
		ListPrefix(ctx context.Context, prefix, cursor string, limit int) ([]Info, string, error)
	}); ok {
		return lister.ListPrefix(ctx, prefix, cursor, limit)
	}
	for {
		if page, cursor, err = s.List(ctx, cursor, limit); err != nil {
			return nil, "", err
		}
		page = slices.DeleteFunc(page, func(info Info) bool { return !strings.HasPrefix(info.ID, prefix) })
		if len(page) > 0 || cursor == "" {
			return page, cursor, nil
		}
	}
}

package store

import (
	"context"
	"errors"
	"io"
	"iter"
)

// ErrExists means that [Copy] found the conversation in the store that it was to write.
var ErrExists = errors.New("the conversation already exists")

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

// ReadFrom is [Store.Read] without the log's first offset bytes, and fails if it has fewer.
// A Store that can skip those without reading them has a method ReadFrom of the same form.
func ReadFrom(ctx context.Context, s Store, id string, offset int64) (io.ReadCloser, error) {
	if seeker, ok := s.(interface {
		ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error)
	}); ok {
		return seeker.ReadFrom(ctx, id, offset)
	}
	log, err := s.Read(ctx, id)
	if err != nil {
		return nil, err
	}
	return skip(log, offset)
}

func skip(log io.ReadCloser, n int64) (io.ReadCloser, error) {
	if _, err := io.CopyN(io.Discard, log, n); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

// Copy copies a conversation, whole or not at all, between two of its turns. It never replaces one.
func Copy(ctx context.Context, to, from Store, id string) error {
	entry, err := snapshot(ctx, from, id)
	if err != nil {
		return err
	}
	return WithLock(ctx, to, id, func(w Writer) error {
		if w.Info().Exists() {
			return ErrExists
		}
		return w.Append(ctx, entry)
	})
}

// snapshot returns a whole log as one entry.
func snapshot(ctx context.Context, s Store, id string) (entry Entry, err error) {
	err = WithLock(ctx, s, id, func(w Writer) error {
		log, err := s.Read(ctx, id)
		if err != nil {
			return err
		}
		entry = Entry{Time: w.Info().Updated, Workspace: w.Info().Workspace}
		entry.Data, err = io.ReadAll(log)
		return errors.Join(err, log.Close())
	})
	return entry, err
}

// WithLock calls f while it holds a conversation.
func WithLock(ctx context.Context, s Store, id string, f func(Writer) error) error {
	w, err := s.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer w.Unlock(context.WithoutCancel(ctx)) //nolint:errcheck // the store then frees it by itself
	return f(w)
}

package store

import (
	"context"
	"errors"
	"io"
)

// ErrExists means that [Copy] found the conversation in the store that it was to write.
var ErrExists = errors.New("the conversation already exists")

// Copy copies a conversation between two of its turns. It never replaces one. The log is copied whole or not at all.
//
// The inbox and the suspended mark of a [Queue] follow the log, which is deleted again if they fail.
// If there are any and to is no Queue, it copies nothing and gives [errors.ErrUnsupported].
func Copy(ctx context.Context, to, from Store, id string) error {
	entry, runs, err := snapshot(ctx, from, id)
	if err != nil {
		return err
	} else if err := runs.check(to); err != nil {
		return err
	}
	return WithLock(ctx, to, id, func(w Writer) error {
		if has, err := HasRuns(ctx, to, id); err != nil {
			return err
		} else if has || w.Info().Exists() {
			return ErrExists
		}
		if len(entry.Data) > 0 {
			if err := w.Append(ctx, entry); err != nil {
				return err
			}
		}
		if !runs.hasRuns() {
			return nil
		}
		err := runs.write(ctx, to.(Queue), id)
		if err != nil { // or the next try would take the copy to be whole
			ctx := context.WithoutCancel(ctx)
			_ = settleBlank(ctx, to.(Queue), id, Finished)
			err = errors.Join(err, w.Delete(ctx))
		}
		return err
	})
}

// snapshot returns a whole log as one entry, which is empty if the conversation has only runs.
func snapshot(ctx context.Context, s Store, id string) (entry Entry, r runs, err error) {
	err = WithLock(ctx, s, id, func(w Writer) (err error) {
		if r, err = readRuns(ctx, s, id); err != nil || r.hasRuns() && !w.Info().Exists() {
			return err
		}
		log, err := s.Read(ctx, id)
		if err != nil {
			return err
		}
		entry = Entry{Time: w.Info().Updated, Workspace: w.Info().Workspace}
		entry.Data, err = io.ReadAll(log)
		return errors.Join(err, log.Close())
	})
	return entry, r, err
}

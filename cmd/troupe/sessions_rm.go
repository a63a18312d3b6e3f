package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

func removeCommand(a *app) *cobra.Command {
	var f sessionsFlags
	var idle time.Duration
	cmd := &cobra.Command{
		Use:   "rm (ID... | --idle DURATION)",
		Short: "Delete conversations",
		Args: func(cmd *cobra.Command, ids []string) error {
			switch {
			case !cmd.Flags().Changed("idle"):
				return cobra.MinimumNArgs(1)(cmd, ids)
			case len(ids) > 0:
				return errors.New("give ids or --idle, not both")
			case idle <= 0:
				return errors.New("--idle must be positive")
			}
			return nil
		},
		RunE: func(_ *cobra.Command, ids []string) error {
			return f.with(a, func(ctx context.Context, saved conversations) error {
				if idle > 0 {
					deleted, err := saved.removeIdle(ctx, idle)
					a.stderr.notef("deleted %s", plural(deleted, "session"))
					return err
				}
				var errs []error
				for _, id := range ids {
					errs = append(errs, removeSession(ctx, saved, id))
				}
				return errors.Join(errs...)
			})
		},
	}
	cmd.Flags().DurationVar(&idle, "idle", 0, "delete all that have had no turn for this long, such as 720h")
	f.register(cmd)
	return cmd
}

func removeSession(ctx context.Context, saved conversations, id string) error {
	if wire.CheckSessionID(id) != nil {
		return noSession(id)
	}
	err := saved.remove(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return noSession(id)
	} else if err != nil {
		return fmt.Errorf("%q: %w", id, err)
	}
	return nil
}

// busyAfter is longer than a program that has died keeps a lock.
const busyAfter = 15 * time.Second

var errBusy = errors.New("it is in use")

// boundedLocks is a store whose Lock gives errBusy rather than wait for a long turn to end.
type boundedLocks struct {
	store.Store
	limit time.Duration
}

func (s boundedLocks) Lock(ctx context.Context, id string) (store.Writer, error) {
	waiting, cancel := context.WithTimeoutCause(ctx, s.limit, errBusy)
	defer cancel()
	w, err := s.Store.Lock(waiting, id)
	if err != nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return w, err
}

// withBoundedLocks returns s with [boundedLocks], and still a Queue if it was one.
func withBoundedLocks(s store.Store) store.Store {
	if q, ok := s.(store.Queue); ok {
		return boundedQueue{q}
	}
	return boundedLocks{s, busyAfter}
}

type boundedQueue struct{ store.Queue }

func (q boundedQueue) Lock(ctx context.Context, id string) (store.Writer, error) {
	return boundedLocks{q.Queue, busyAfter}.Lock(ctx, id)
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

type copyFlags struct {
	store    storeFlags
	cluster  clusterFlags
	from, to string
}

func copyCommand(a *app) *cobra.Command {
	var f copyFlags
	cmd := &cobra.Command{
		Use:   "copy --from STORE --to STORE [ID...]",
		Short: "Copy conversations to another store",
		Long: `Copy the given conversations of the bundled runtime, or all of them. None is replaced,
so it is safe to run again.

A STORE is one of these:

  folder          the state folder, or that of --state-dir
  postgres        the database of --store or $TROUPE_STORE
  cluster         the cluster of --nats
  ./PATH          another state folder
  postgres://...  another database`,
		Example: `  troupe sessions copy --from folder --to postgres
  troupe sessions copy --from cluster --to ./backup --nats nats://127.0.0.1:4222 review`,
		RunE: func(_ *cobra.Command, ids []string) error { return f.run(a, ids) },
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.from, "from", "", "the `STORE` to read")
	cmd.Flags().StringVar(&f.to, "to", "", "the `STORE` to write")
	f.store.register(cmd.Flags())
	f.cluster.register(cmd)
	return cmd
}

func (f *copyFlags) run(a *app, ids []string) error {
	switch {
	case f.from == "" || f.to == "":
		return usagef("give --from and --to")
	case f.from == f.to:
		return usagef("--from and --to are the same store")
	}
	from, err := f.openNamed(a, "--from", f.from)
	if err != nil {
		return err
	}
	to, err := f.openNamed(a, "--to", f.to)
	if err != nil {
		return err
	}
	if len(ids) == 0 {
		for info, err := range store.All(a.draining, from) {
			if err != nil {
				return err
			}
			ids = append(ids, info.ID)
		}
	}
	return copySessions(a, withBoundedLocks(to), withBoundedLocks(from), ids)
}

// openNamed opens the store that is the value of flag.
func (f *copyFlags) openNamed(a *app, flag, name string) (store.Store, error) {
	switch {
	case name == "folder":
		return openFolder(f.store.stateDir)
	case name == "postgres":
		return openPostgres(a, databaseSource, f.store.database())
	case name == "cluster":
		return f.cluster.openStore(a)
	case strings.Contains(name, "://"):
		return openPostgres(a, flag, name)
	case !strings.ContainsAny(name, "/"+string(os.PathSeparator)):
		return nil, usagef("%s must be folder, postgres, cluster, a path with a slash or a postgres:// URL", flag)
	}
	if _, err := os.Stat(name); err != nil && flag == "--from" {
		return nil, usageError{err} // a mistyped folder would look like an empty one
	}
	return openFolder(name)
}

// copySessions goes on past a conversation that can't be copied, but not past a store that fails.
func copySessions(a *app, to, from store.Store, ids []string) error {
	var mu sync.Mutex
	var copied, present, failed int
	defer func() { a.stderr.notef("copied %s; %d already there", plural(copied, "session"), present) }()
	copies, ctx := errgroup.WithContext(a.draining)
	copies.SetLimit(sessionlog.AtOnce)
	for _, id := range ids {
		copies.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = copySession(a.draining, to, from, id) // another's failure does not cut it short
			}
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				copied++
			case errors.Is(err, store.ErrExists):
				present++
				a.stderr.notef("skipped %q: the destination has a session with that id", id)
			case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrDamaged), errors.Is(err, errBusy), errors.Is(err, errors.ErrUnsupported):
				failed++
				a.stderr.notef("skipped %q: %v", id, err)
			default:
				return fmt.Errorf("stopped at %q; run it again to go on: %w", id, err)
			}
			return nil
		})
	}
	if err := copies.Wait(); err != nil {
		return err
	}
	if failed > 0 {
		return fmt.Errorf("%s could not be copied", plural(failed, "session"))
	}
	return nil
}

func copySession(ctx context.Context, to, from store.Store, id string) error {
	if wire.CheckSessionID(id) != nil {
		return store.ErrNotFound
	}
	// Copy would find this too, but only after it has read the whole log.
	if present, err := inStore(to).has(ctx, id); present || err != nil {
		return cmp.Or(err, store.ErrExists)
	}
	return store.Copy(ctx, to, from, id)
}

// withBoundedLocks returns s with a Lock that gives errBusy rather than wait for a long turn to end.
// Only the wait is bounded, since copying a large conversation may take longer.
func withBoundedLocks(s store.Store) store.Store {
	if q, ok := s.(store.Queue); ok {
		return boundedQueue{q}
	}
	return boundedStore{s}
}

type (
	boundedStore struct{ store.Store }
	boundedQueue struct{ store.Queue }
)

func (s boundedStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	waiting, cancel := context.WithTimeoutCause(ctx, busyAfter, errBusy)
	defer cancel()
	w, err := s.Store.Lock(waiting, id)
	if err != nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return w, err
}

func (q boundedQueue) Lock(ctx context.Context, id string) (store.Writer, error) {
	return boundedStore{q.Queue}.Lock(ctx, id)
}

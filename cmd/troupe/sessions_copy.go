package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/internal/sessionlog"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

type copyFlags struct {
	store    storeFlags
	cluster  clusterFlags
	from, to string
}

func copySessionsCommand(a *app) *cobra.Command {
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
	chosen := store.All(a.draining, from)
	if len(ids) > 0 {
		chosen = func(yield func(store.Info, error) bool) {
			slices.Values(ids)(func(id string) bool { return yield(store.Info{ID: id}, nil) })
		}
	}
	return copySessions(a, withBoundedLocks(to), withBoundedLocks(from), chosen)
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
func copySessions(a *app, to, from store.Store, chosen iter.Seq2[store.Info, error]) error {
	var copied, present, failed atomic.Int64
	err := sessionlog.Each(a.draining, chosen, func(info store.Info) error {
		switch err := copySession(a.draining, to, from, info.ID); {
		case err == nil:
			copied.Add(1)
		case errors.Is(err, store.ErrExists):
			present.Add(1)
			a.stderr.notef("skipped %q: the destination has a session with that id", info.ID)
		case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrDamaged), errors.Is(err, errBusy), errors.Is(err, errors.ErrUnsupported):
			failed.Add(1)
			a.stderr.notef("skipped %q: %v", info.ID, err)
		default:
			return fmt.Errorf("stopped at %q; run it again to go on: %w", info.ID, err)
		}
		return nil
	})
	a.stderr.notef("copied %s; %d already there", plural(int(copied.Load()), "session"), present.Load())
	if err == nil && failed.Load() > 0 {
		return fmt.Errorf("%s could not be copied", plural(int(failed.Load()), "session"))
	}
	return err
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

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

type copyFlags struct {
	storesFlags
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
	cmd.Flags().StringVar(&f.from, "from", "", "the `STORE` to read")
	cmd.Flags().StringVar(&f.to, "to", "", "the `STORE` to write")
	f.register(cmd)
	return cmd
}

func (f *copyFlags) run(a *app, ids []string) (err error) {
	switch {
	case f.from == "" || f.to == "":
		return usagef("give --from and --to")
	case f.from == f.to:
		return usagef("--from and --to are the same store")
	}
	ctx := a.draining
	from, closeFrom, err := f.openNamed(ctx, "--from", f.from)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeFrom()) }()
	to, closeTo, err := f.openNamed(ctx, "--to", f.to)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeTo()) }()

	if len(ids) == 0 {
		sessions, err := allSessions(ctx, inStore{from}, "")
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		for _, s := range sessions {
			ids = append(ids, s.ID)
		}
	}
	return copySessions(ctx, a, withBoundedLocks(to), withBoundedLocks(from), ids)
}

// openNamed opens the store that is the value of flag.
func (f *copyFlags) openNamed(ctx context.Context, flag, name string) (s store.Store, closeStore func() error, err error) {
	switch {
	case name == "folder":
		return openFolder(f.stateDir)
	case name == "postgres":
		return openPostgres(ctx, cmp.Or(f.store.given(), "--store or "+storeVariable), f.store.address())
	case name == "cluster":
		return f.cluster.openStore(ctx)
	case strings.Contains(name, "://"):
		return openPostgres(ctx, flag, name)
	case !strings.ContainsAny(name, "/"+string(os.PathSeparator)):
		return nil, nil, usagef("%s must be folder, postgres, cluster, a path with a slash or a postgres:// URL", flag)
	}
	if _, err := os.Stat(name); err != nil && flag == "--from" {
		return nil, nil, usageError{err} // a mistyped folder would look like an empty one
	}
	return openFolder(name)
}

// copySessions goes on past a conversation that can't be copied, but not past a store that fails.
func copySessions(ctx context.Context, a *app, to, from store.Store, ids []string) error {
	var copied, present, failed int
	defer func() { a.stderr.notef("copied %s; %d already there", plural(copied, "session"), present) }()
	for _, id := range ids {
		switch err := copySession(ctx, to, from, id); {
		case err == nil:
			copied++
		case errors.Is(err, store.ErrExists):
			present++
			a.stderr.notef("skipped %q: the destination has a session with that id", id)
		case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrDamaged), errors.Is(err, errBusy), errors.Is(err, errors.ErrUnsupported):
			failed++
			a.stderr.notef("skipped %q: %v", id, err)
		default:
			return cmp.Or(context.Cause(ctx), fmt.Errorf("stopped at %q; run it again to go on: %w", id, err))
		}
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
	if present, err := has(ctx, to, id); present || err != nil {
		return cmp.Or(err, store.ErrExists)
	}
	return store.Copy(ctx, to, from, id)
}

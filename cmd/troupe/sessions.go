package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/store"
)

func sessionsCommand(a *app) *cobra.Command {
	var f sessionsFlags
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List the conversations that the bundled runtime has saved",
		Long: `List the conversations that the bundled runtime has saved, the latest first.

They are those in the state folder, in the database of --store, or in the cluster of --nats.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return f.withStore(a, func(ctx context.Context, s store.Store) error { return listSessions(ctx, a, s) })
		},
	}
	f.register(cmd)
	cmd.AddCommand(showCommand(a), removeCommand(a), copyCommand(a))
	return cmd
}

// sessionsFlags say where the stores are.
type sessionsFlags struct {
	stateDir string
	store    storeFlag
	cluster  clusterFlags
}

func (f *sessionsFlags) register(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.stateDir, "state-dir", "", stateDirUsage)
	f.store.register(cmd.Flags())
	f.cluster.register(cmd)
}

// withStore calls use with the one store that the flags choose, and a context that the first signal ends.
func (f *sessionsFlags) withStore(a *app, use func(context.Context, store.Store) error) error {
	s, closeStore, err := f.open(a.draining)
	if err != nil {
		return err
	}
	if err = use(a.draining, s); err != nil {
		err = cmp.Or(context.Cause(a.draining), err)
	}
	return errors.Join(err, closeStore())
}

func (f *sessionsFlags) open(ctx context.Context) (s store.Store, closeStore func() error, err error) {
	var given []string
	if f.stateDir != "" {
		given = append(given, "--state-dir")
	}
	if name := f.store.given(); name != "" {
		given = append(given, name)
	}
	if f.cluster.chosen() {
		given = append(given, "--nats")
	}
	switch {
	case len(given) > 1:
		return nil, nil, usagef("%s each choose a store: give only one", strings.Join(given, " and "))
	case f.cluster.chosen():
		return f.cluster.openStore(ctx)
	}
	return f.store.open(ctx, f.stateDir)
}

// allSessions returns the conversations in s, the latest first.
func allSessions(ctx context.Context, s store.Store) (sessions []store.Info, err error) {
	for info, err := range store.All(ctx, s) {
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, info)
	}
	slices.SortFunc(sessions, func(a, b store.Info) int { return cmp.Or(b.Updated.Compare(a.Updated), cmp.Compare(a.ID, b.ID)) })
	return sessions, nil
}

func listSessions(ctx context.Context, a *app, s store.Store) error {
	sessions, err := allSessions(ctx, s)
	if err != nil {
		return err
	}
	if len(sessions) == 0 {
		a.stderr.notef("there are no saved sessions")
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ID\tUPDATED\tBYTES\tWORKSPACE") // Flush returns any write error
	for _, s := range sessions {
		if s.Damaged {
			_, _ = fmt.Fprintf(table, "%s\t-\t-\t(damaged)\n", s.ID)
		} else {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", s.ID, s.Updated.Local().Format(time.DateTime), s.Bytes, s.Workspace)
		}
	}
	return table.Flush()
}

func noSession(id string) error { return fmt.Errorf("there is no session %q", id) }

// noteContinuedSessions tells the user which of a batch's new sessions already have a saved history.
func noteContinuedSessions(a *app, s store.Store, newSessions map[string]bool) {
	var ids []string
	for _, id := range slices.Sorted(maps.Keys(newSessions)) {
		saved, err := has(a.draining, s, id)
		if err != nil {
			break // the runs will say so
		} else if saved {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		a.stderr.notef("going on from the saved history of %s ('troupe sessions rm' forgets it): %s", plural(len(ids), "session"), oneLine(strings.Join(ids, ", ")))
	}
}

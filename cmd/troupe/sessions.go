package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

func sessionsCommand(a *app) *cobra.Command {
	cmd := listCommand(a, "sessions")
	cmd.AddCommand(listCommand(a, "list"), showCommand(a), removeCommand(a), copyCommand(a))
	return cmd
}

func listCommand(a *app, name string) *cobra.Command {
	var f sessionsFlags
	var prefix string
	cmd := &cobra.Command{
		Use:   name,
		Short: "List the conversations that a runtime has saved",
		Long: `List the conversations that a runtime has saved, the latest first.

The bundled runtime's are in the state folder, in the database of --store, or in the cluster
of --nats. With --runtime dsh they are in the state folder, or on the nodes of --nats.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return f.with(a, func(ctx context.Context, saved conversations) error { return listSessions(ctx, a, saved, prefix) })
		},
	}
	cmd.Flags().StringVar(&prefix, "prefix", "", "list only the ids that begin with `TEXT`")
	f.register(cmd)
	return cmd
}

// storesFlags say where the stores are.
type storesFlags struct {
	stateDir string
	store    storeFlag
	cluster  clusterFlags
}

func (f *storesFlags) register(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.stateDir, "state-dir", "", stateDirUsage)
	f.store.register(cmd.Flags())
	f.cluster.register(cmd)
}

// sessionsFlags choose one runtime's conversations.
type sessionsFlags struct {
	storesFlags
	choice runtimeChoice
}

func (f *sessionsFlags) register(cmd *cobra.Command) {
	f.choice.register(cmd.Flags())
	f.storesFlags.register(cmd)
}

// with calls use with the conversations that the flags choose, and a context that the first signal ends.
func (f *sessionsFlags) with(a *app, use func(context.Context, conversations) error) error {
	if err := f.check(); err != nil {
		return err
	}
	open := f.openStore
	if f.choice.isDsh() {
		open = f.openDsh
	}
	saved, closeSaved, err := open(a)
	if err != nil {
		return err
	}
	if err = use(a.draining, saved); err != nil {
		err = cmp.Or(context.Cause(a.draining), err)
	}
	return errors.Join(err, closeSaved())
}

func (f *sessionsFlags) check() error {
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
	switch c := &f.choice; {
	case len(given) > 1:
		return usagef("%s each choose a store: give only one", strings.Join(given, " and "))
	case c.isDsh() && f.store.given() != "":
		return usagef("%s is for the bundled runtime only", f.store.given())
	case f.cluster.chosen() && c.hasDshFlags():
		return usagef("%s have no effect on a cluster: give them to 'troupe node'", dshFlags)
	}
	return f.choice.check()
}

func (f *sessionsFlags) openStore(a *app) (saved conversations, closeSaved func() error, err error) {
	var s store.Store
	if f.cluster.chosen() {
		s, closeSaved, err = f.cluster.openStore(a.draining)
	} else {
		s, closeSaved, err = f.store.open(a.draining, f.stateDir)
	}
	return inStore{s}, closeSaved, err
}

// openDsh asks the cluster's nodes, or else a dsh of its own. That runs no prompt, so it needs no key or sandbox.
func (f *sessionsFlags) openDsh(a *app) (saved conversations, closeSaved func() error, err error) {
	if f.cluster.chosen() {
		nodes, err := f.cluster.dial(a.draining, a)
		if err != nil {
			return nil, nil, err
		}
		return &inRuntime{runner: nodes.Runner}, nodes.close, nil
	}
	launch, err := f.choice.launchDsh(a, f.stateDir)
	if err != nil {
		return nil, nil, a.inputError(err)
	}
	workspace, err := os.MkdirTemp("", "troupe-sessions-") // the current folder may hold the state folder, and be refused
	if err != nil {
		return nil, nil, err
	}
	h, err := harness.New(harness.Config{Launch: launch, Workspace: workspace, NoSandbox: true})
	if err != nil {
		return nil, nil, errors.Join(usageError{err}, os.Remove(workspace))
	}
	a.harness.Store(h)
	return &inRuntime{runner: h}, func() error { return errors.Join(h.Close(), os.RemoveAll(workspace)) }, nil
}

// allSessions returns the saved conversations whose ids begin with prefix, the latest first.
func allSessions(ctx context.Context, saved conversations, prefix string) (sessions []store.Info, err error) {
	for cursor, more := "", true; more; more = cursor != "" {
		var page []store.Info
		if page, cursor, err = saved.page(ctx, prefix, cursor); err != nil {
			return nil, err
		}
		sessions = append(sessions, page...)
	}
	slices.SortFunc(sessions, func(a, b store.Info) int { return cmp.Or(b.Updated.Compare(a.Updated), cmp.Compare(a.ID, b.ID)) })
	return sessions, nil
}

func listSessions(ctx context.Context, a *app, saved conversations, prefix string) error {
	sessions, err := allSessions(ctx, saved, prefix)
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
func noteContinuedSessions(a *app, saved conversations, newSessions map[string]bool) {
	var ids []string
	for _, id := range slices.Sorted(maps.Keys(newSessions)) {
		has, err := saved.has(a.draining, id)
		if err != nil {
			break // the runs will say so
		} else if has {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		a.stderr.notef("going on from the saved history of %s ('troupe sessions rm' forgets it): %s", plural(len(ids), "session"), oneLine(strings.Join(ids, ", ")))
	}
}

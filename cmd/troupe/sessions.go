package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/sessionlog"
)

func sessionsCommand(a *app) *cobra.Command {
	cmd := listSessionsCommand(a, "sessions")
	cmd.AddCommand(listSessionsCommand(a, "list"), showSessionCommand(a), removeSessionsCommand(a), copySessionsCommand(a))
	return cmd
}

// onConversations gives cmd the flags that choose a runtime's conversations, and has it call use with those.
func onConversations(a *app, cmd *cobra.Command, use func(saved *conversations, args []string) error) *cobra.Command {
	var f sessionsFlags
	f.choice.register(cmd.Flags())
	f.store.register(cmd.Flags())
	f.cluster.register(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		saved, err := f.open(a, cmd.Flags())
		if err != nil {
			return err
		}
		return use(saved, args)
	}
	return cmd
}

type sessionsFlags struct {
	choice  runtimeChoice
	store   storeFlags
	cluster clusterFlags
}

func (f *sessionsFlags) open(a *app, set *pflag.FlagSet) (*conversations, error) {
	refusal := f.choice.check(set)
	if f.cluster.chosen() {
		refusal = refuseFlags(set, "cannot go with --nats", append([]string{"state-dir", "store"}, dshFlags...)...)
	} else if f.store.stateDir != "" && f.store.database() != "" {
		refusal = refuseFlags(set, "and --state-dir each choose a store: give only one", "store")
	}
	switch {
	case refusal != nil:
		return nil, refusal
	case f.choice.dsh && f.cluster.chosen():
		nodes, _, err := f.cluster.runner(a)
		return &conversations{Runner: nodes}, err
	case f.choice.dsh:
		return f.openDsh(a)
	case f.cluster.chosen():
		s, err := f.cluster.openStore(a)
		return inStore(s), err
	}
	s, err := f.store.openStore(a)
	return inStore(s), err
}

// openDsh asks a dsh of its own. That runs no prompt, so it needs no key or sandbox.
func (f *sessionsFlags) openDsh(a *app) (*conversations, error) {
	launch, err := f.choice.launchDsh(a, f.store.stateDir)
	if err != nil {
		return nil, usageError{err}
	}
	workspace, err := os.MkdirTemp("", "troupe-sessions-") // the current folder may hold the state folder, and be refused
	if err != nil {
		return nil, err
	}
	a.onExit(func() error { return os.RemoveAll(workspace) })
	h, err := harness.New(harness.Config{Launch: launch, Workspace: workspace, NoSandbox: true})
	if err != nil {
		return nil, usageError{err}
	}
	a.onExit(h.Close)
	return &conversations{Runner: h}, nil
}

func listSessionsCommand(a *app, name string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: "List the conversations that a runtime has saved",
		Long: `List the conversations that a runtime has saved, the latest first.

The bundled runtime's are in the state folder, in the database of --store, or in the cluster
of --nats. With --runtime dsh they are in the state folder, or on the nodes of --nats.`,
		Args: cobra.NoArgs,
	}
	prefix := cmd.Flags().String("prefix", "", "list only the ids that begin with `TEXT`")
	return onConversations(a, cmd, func(saved *conversations, _ []string) error {
		sessions, err := saved.list(a.draining, *prefix)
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
	})
}

func showSessionCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Print a conversation's prompts, replies and tool calls", Args: cobra.ExactArgs(1)}
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each message")
	return onConversations(a, cmd, func(saved *conversations, ids []string) error {
		if has, err := saved.has(a.draining, ids[0]); err == nil && !has {
			return noSession(ids[0])
		}
		history, err := saved.Session(ids[0]).History(a.draining)
		if err != nil {
			return err
		}
		format := readableMessage
		if *asJSON {
			format = jsonMessage
		}
		for _, m := range history {
			// One write for each, since a console would spoil a character that is split over two.
			if _, err := a.stdout.Write(format(m)); err != nil {
				return err
			}
		}
		return nil
	})
}

func noSession(id string) error { return fmt.Errorf("there is no session %q", id) }

// jsonMessage gives m snake_case names, like a row's.
func jsonMessage(m harness.Message) []byte {
	type toolCall struct {
		ID        string `json:"call_id"`
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	}
	var calls []toolCall
	for _, call := range m.ToolCalls {
		calls = append(calls, toolCall(call))
	}
	return batch.JSONLine(struct {
		Role      string      `json:"role"`
		Text      string      `json:"text"`
		Time      time.Time   `json:"time"`
		ToolCalls []toolCall  `json:"tool_calls,omitzero"`
		Usage     batch.Usage `json:"usage,omitzero"`
		CallID    string      `json:"call_id,omitzero"`
		IsError   bool        `json:"is_error,omitzero"`
	}{m.Role, m.Text, m.Time.UTC(), calls, batch.Usage(m.Usage), m.CallID, m.IsError})
}

// readableMessage indents all but its heading, so that no text can pass for another message.
func readableMessage(m harness.Message) []byte {
	role := m.Role
	if m.IsError {
		role += " (error)"
	}
	parts := []string{m.Text}
	if len(m.Images) > 0 {
		parts = append(parts, fmt.Sprintf("[%d images]", len(m.Images)))
	}
	for _, call := range m.ToolCalls {
		parts = append(parts, "→ "+call.Name+" "+call.Arguments)
	}
	return []byte(indented(m.Time.Local().Format(time.DateTime)+"  "+role, parts...))
}

func removeSessionsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "rm (ID... | --idle DURATION)", Short: "Delete conversations"}
	idle := cmd.Flags().Duration("idle", 0, "delete all that have had no turn for this long, such as 720h")
	cmd.Args = func(_ *cobra.Command, ids []string) error {
		if (len(ids) > 0) == (*idle != 0) {
			return errors.New("give either ids or --idle")
		}
		return nil
	}
	return onConversations(a, cmd, func(saved *conversations, ids []string) (err error) {
		if *idle > 0 {
			deleted, err := saved.DeleteIdle(a.draining, *idle)
			a.stderr.notef("deleted %s", plural(deleted, "session"))
			return err
		}
		for _, id := range ids {
			err = errors.Join(err, removeSession(a.draining, saved, id))
		}
		return err
	})
}

// busyAfter is how long to wait for a conversation's turn to end.
var busyAfter = sessionlog.BusyAfter

var errBusy = errors.New("it is in use")

func removeSession(ctx context.Context, saved *conversations, id string) error {
	if has, err := saved.has(ctx, id); err == nil && !has { // one that cannot be read can still be deleted
		return noSession(id)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, busyAfter, errBusy)
	defer cancel()
	if err := saved.Session(id).Delete(ctx); err != nil {
		return fmt.Errorf("%q: %w", id, cmp.Or(context.Cause(ctx), err))
	}
	return nil
}

// noteContinuedSessions tells the user which of a batch's new sessions already have a saved history.
func noteContinuedSessions(a *app, saved *conversations, newSessions []string) {
	var ids []string
	for _, id := range newSessions {
		if has, err := saved.has(a.draining, id); err != nil {
			break // the runs will say so
		} else if has {
			ids = append(ids, id)
		}
	}
	if len(ids) > 0 {
		a.stderr.notef("going on from the saved history of %s ('troupe sessions rm' forgets it): %s", plural(len(ids), "session"), oneLine(strings.Join(ids, ", ")))
	}
}

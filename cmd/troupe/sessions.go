package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness/bundled"
)

func sessionsCommand(a *app) *cobra.Command {
	var stateDir string
	cmd := &cobra.Command{
		Use:   "sessions",
		Short: "List the conversations that the bundled runtime has saved",
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return listSessions(a, stateDir) },
	}
	cmd.PersistentFlags().StringVar(&stateDir, "state-dir", "", stateDirUsage)
	cmd.AddCommand(&cobra.Command{
		Use:   "rm ID...",
		Short: "Delete conversations",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, ids []string) error {
			var errs []error
			for _, id := range ids {
				err := bundled.RemoveSession(stateDir, id)
				if errors.Is(err, fs.ErrNotExist) {
					err = fmt.Errorf("there is no session %q", id)
				}
				errs = append(errs, err)
			}
			return errors.Join(errs...)
		},
	})
	return cmd
}

func listSessions(a *app, stateDir string) error {
	sessions, err := bundled.Sessions(stateDir)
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
		_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%s\n", s.ID, s.Updated.Format(time.DateTime), s.Bytes, s.Workspace)
	}
	return table.Flush()
}

// noteContinuedSessions tells the user which of a batch's new sessions already have a saved history.
func noteContinuedSessions(a *app, newSessions map[string]bool, stateDir string) {
	if len(newSessions) == 0 {
		return
	}
	saved, _ := bundled.Sessions(stateDir) // if they cannot be read, the runs will say so
	var ids []string
	for _, s := range saved {
		if newSessions[s.ID] {
			ids = append(ids, s.ID)
		}
	}
	if len(ids) > 0 {
		a.stderr.notef("going on from the saved history of %s ('troupe sessions rm' forgets it): %s", plural(len(ids), "session"), oneLine(strings.Join(ids, ", ")))
	}
}

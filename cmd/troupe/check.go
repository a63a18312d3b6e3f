package main

import (
	"context"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
)

// A checkRun is one use of the check command.
type checkRun struct {
	planRun
	workspace, stateDir string
	config              harness.Config
}

func checkCommand(a *app) *cobra.Command {
	r := &checkRun{planRun: planRun{app: a, isolation: isolate.Config{Isolate: true}}}
	cmd := &cobra.Command{
		Use:   "check RESULTS --check COMMAND --out NEW",
		Short: "Score a batch's saved patches and answers again, with no model call",
		Long: `Run COMMAND for each job in RESULTS, in a new copy of its workspace that has its
patch, and write new results to NEW. RESULTS and the workspaces are left as they are.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args[0]) },
	}
	set := cmd.Flags()
	r.registerPlan(set)
	set.StringVar(&r.workspace, "workspace", "", "the `FOLDER` where the batch's --workspace is now, if it has moved")
	set.StringVar(&r.stateDir, "state-dir", "", savedStateUsage)
	registerSandbox(set, &r.config)
	return cmd
}

func (r *checkRun) run(ctx context.Context, path string) error {
	switch info, err := os.Stat(r.out); {
	case r.isolation.Check == "":
		return usagef("give --check, the command that scores a job")
	case r.out == "":
		return usagef("give --out, a file for the new results")
	case err == nil && info.Size() > 0:
		return usagef("%s is not empty: choose another --out", r.out)
	}
	saved, history, err := readResults(path, r.stateDir, keepAllText)
	if err != nil {
		return err
	}
	rows := history.Rows()
	if err := r.checkRows(rows); err != nil {
		return err
	}
	r.isolation.Exclude = []string{path, path + ".files"}
	if err := r.openResults(durable.Options{StateDir: r.stateDir, Stdout: r.app.stdout, Notify: r.app.stderr.notef}); err != nil {
		return err
	}

	// The Harness only runs commands, and is never given a prompt.
	if r.config.Launch, err = bundled.Launch(ctx, bundled.Options{StateDir: r.stateDir, APIKey: "unused"}); err != nil {
		return usageError{err}
	}
	h, err := harness.New(r.config)
	if err != nil {
		return usageError{err}
	}
	r.app.onExit(h.Close)
	r.options.Runner, r.options.Halt, r.options.Settings = h, ctx, r.scriptSettings()
	r.options.RunOptions = func(string) []harness.RunOption { return nil }
	if err := r.runPlan(ctx, batch.NewRecheck(saved, rows, r.workspace), h, r.config); err != nil {
		return err
	}
	return r.finish(r.history.Rows(), len(rows), "")
}

// checkRows refuses jobs whose files cannot be made again, since their checks would fail for the wrong reason.
func (r *checkRun) checkRows(rows []*batch.Row) error {
	answered := slices.DeleteFunc(slices.Clone(rows), func(row *batch.Row) bool { return !row.Answered() })
	if len(answered) == 0 {
		return usagef("no job in the results has succeeded, so there is nothing to check")
	}
	if failed := len(rows) - len(answered); failed > 0 {
		r.app.stderr.notef("copying the errors of %s that gave no answer to check", plural(failed, "job"))
	}
	r.config.Workspace = answered[0].Dir(r.workspace) // the default, the current folder, may hold the state folder
	for _, row := range answered {
		if row.Settings[batch.SettingSetup] != "" && r.isolation.Setup == "" {
			return usagef("the batch had a --setup, which its results do not record: give it again, or --setup true to do without")
		}
		if _, err := os.Stat(row.Dir(r.workspace)); err != nil {
			return usagef("the workspace of job %s: %w", oneLine(row.ID.String()), err)
		}
	}
	if slices.ContainsFunc(answered, func(row *batch.Row) bool { return row.Settings["isolate"] == "" }) {
		r.app.stderr.notef("without --isolate the batch saved no patches, so each check gets the answer, and the workspace as it is now")
	}
	return nil
}

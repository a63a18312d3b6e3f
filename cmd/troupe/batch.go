package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

func batchCommand(a *app) *cobra.Command {
	r := &batchRun{planRun: planRun{app: a}}
	cmd := &cobra.Command{
		Use:   "batch FILE --out RESULTS [flags] [-- COMMAND ARG...]",
		Short: "Run a file of jobs, and save a line of JSON for each",
		Long: `Run the jobs in FILE ("-" for stdin), and add a line of JSON to RESULTS as each ends.

FILE is CSV, TSV, a JSON array, JSON Lines, or text with a prompt on each line.
A job has a prompt, or the fields of a --template. It may have an id, a session,
a workspace, a model and a timeout. Jobs that share a session run in file order.

The first Ctrl-C lets the running jobs finish, and the second cancels them;
--resume continues from there. 'troupe show RESULTS' says what happened.`,
		Example: `  troupe batch jobs.jsonl --out results.jsonl --parallel 32
  troupe batch repos.csv --template 'Fix {{.issue}}' --dry-run
  troupe batch repos.csv --template 'Fix {{.issue}}' --out results.jsonl \
    --isolate --check 'go test ./...' --total-tokens 50000000`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			files := r.runtime.takeCommand(cmd, args)
			if len(files) != 1 {
				return usagef("give one file of jobs, not %d", len(files))
			}
			r.path = files[0]
			return r.run(cmd.Context())
		},
	}
	r.register(cmd)
	return cmd
}

// A batchRun is one use of the batch command.
type batchRun struct {
	planRun
	targetFlags
	jobs                 jobsFlags
	resume, allowChanges bool

	path string // of the jobs
	all  []jobs.Job
	dirs []string // the folders that they work in
}

func (r *batchRun) run(ctx context.Context) error {
	saving := durable.Options{
		StateDir: r.runtime.stateDir, Stdout: r.app.stdout, Notify: r.app.stderr.notef,
		Inputs: []string{r.path, r.jobs.template.path, r.agent.instructions.path, r.agent.schemaPath}, MCPFile: r.agent.mcpPath,
	}
	if !r.jobs.dryRun {
		if err := durable.Recover(r.out, saving); err != nil {
			return usageError{err}
		}
	}
	if err := r.checkFlags(); err != nil {
		return err
	}
	r.isolateRepeats()
	if err := r.readJobs(); err != nil {
		return err
	}
	r.options.Settings, r.history.KeepText = r.settings(), batch.Movable(r.all)
	if r.jobs.dryRun {
		return r.printRemaining()
	}

	if r.resume {
		saving.Resume = r.history.AddLine
	}
	saving.Workspaces = resolved(slices.Concat(r.dirs, r.runtime.config.Sandbox.WritePaths)...)
	if r.isolation.Isolate { // agents get only copies, so any change is the user's
		saving.Inputs, saving.MCPFile = nil, ""
	} else if !r.cluster.chosen() && !r.runtime.config.NoSandbox {
		r.options.Writable = saving.Workspaces
	}
	if err := r.openResults(saving); err != nil {
		return err
	}
	if err := r.runRemaining(ctx); err != nil {
		return err
	}
	advice := ", and add --resume to run those"
	if errors.Is(r.status.Stopped, batch.ErrTokensUsedUp) {
		advice += " with a higher --total-tokens"
	}
	return r.finish(r.history.RowsOf(r.all), len(r.all), advice)
}

// printRemaining prints the jobs that the batch would run, and changes nothing.
func (r *batchRun) printRemaining() error {
	if r.resume {
		if _, err := durable.Read(r.out, r.runtime.stateDir, r.history.AddLine); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usageError{err}
		}
	}
	if _, err := r.adoptEarlierRows(); err != nil {
		return err
	}
	return printJobs(r.app, slices.DeleteFunc(r.all, r.history.Succeeded))
}

// adoptEarlierRows checks that the earlier rows fit this batch. It returns the rows to save for the jobs that have moved.
func (r *batchRun) adoptEarlierRows() (lines []byte, err error) {
	moved := r.history.Move(r.all, r.options.Settings)
	for _, row := range moved {
		lines = append(lines, batch.JSONLine(row)...)
	}
	if len(moved) > 0 {
		r.app.stderr.notef("not running again %s that succeeded at another place in the file", plural(len(moved), "job"))
	}
	return lines, r.checkSettings()
}

// runRemaining runs the jobs that have not succeeded yet.
func (r *batchRun) runRemaining(ctx context.Context) error {
	opts := &r.options
	moved, err := r.adoptEarlierRows()
	if err == nil && len(moved) > 0 {
		err = opts.Results.Append(moved) // together, since one may replace the row that another copies
	}
	if err != nil {
		return err
	}
	plan := batch.NewPlan(r.all, &r.history)
	if len(plan) == 0 {
		r.app.stderr.printf("nothing to run: %s succeeded earlier", plural(len(r.all), "job"))
		return nil
	}
	if r.resume && opts.TotalTokens > 0 {
		_, spent, err := r.history.Unfinished(&opts.Results.Saved)
		if err != nil {
			return err
		}
		opts.EarlierTokens = spent.Usage.Total()
	}
	if r.agentsCanWrite(opts.Results.Paths()) {
		if err := opts.Results.KeepEarlierFiles(); err != nil {
			return fmt.Errorf("%s: %w", r.out, err)
		}
	}
	return r.runAgents(ctx, plan)
}

// agentsCanWrite reports whether an agent might write to one of paths.
func (r *batchRun) agentsCanWrite(paths []string) bool {
	if r.cluster.chosen() || len(r.runtime.command) > 0 || r.runtime.config.NoSandbox || r.agent.servers != nil {
		return true // this program does not confine all of their tools
	}
	return !r.runtime.fake && slices.ContainsFunc(paths, func(path string) bool { return disk.LiesIn(path, r.writable()...) })
}

func (r *batchRun) runAgents(ctx context.Context, plan batch.Plan) error {
	opts := &r.options
	if !slices.Contains(r.dirs, opts.Workspace) {
		r.runtime.config.Workspace = r.dirs[0] // no job works in the current folder, which the runtime might refuse
	}
	target, err := r.open(r.app, min(opts.Parallel, len(plan)))
	if err != nil {
		return err
	}
	if err := r.checkFilesAreHidden(ctx, target.local); err != nil {
		return err
	}
	if target.saved != nil {
		noteContinuedSessions(r.app, target.saved, plan.NewSessions())
	}
	opts.Runner, opts.RunOptions, opts.Halt, opts.MoveSessions = target.Runner, target.agent.options, target.agent.lost, target.moveTo != ""
	opts.Prices, opts.Timeout, opts.JobTokens = r.prices, r.timeout, r.jobTokens
	// Submit no more jobs than can run at once. A job that waited in the pool's queue would still start after Ctrl-C.
	opts.Parallel = target.capacity
	r.isolation.Exclude = []string{r.path}

	shared := !r.isolation.Isolate && len(plan.ByWorkspace(opts.Workspace)) < len(plan)
	if shared && r.workspaceFlag() != "" && opts.Parallel > 1 { // a check must not see another job's work half done
		opts.OnePerFolder = true
		r.app.stderr.notef("because of %s, jobs that share a workspace run one at a time: --isolate gives each its own", r.workspaceFlag())
	}
	if err := r.runPlan(ctx, plan, target.local, r.runtime.config); err != nil {
		return err
	}
	r.app.stderr.printf("%s; %s", describeEnd(r.status, len(r.all)), describeCost(r.status, target.local))
	return nil
}

// checkFilesAreHidden returns an error if a command of h can read --check-files,
// as it can in the system's folders, and anywhere if there is no sandbox.
func (r *batchRun) checkFilesAreHidden(ctx context.Context, h *harness.Harness) error {
	if r.checkFiles == "" {
		return nil
	}
	list := harness.Command{Script: `ls "$FOLDER"`, Env: []string{"FOLDER=" + r.checkFiles}}
	listed, err := h.Exec(ctx, list, harness.WithWorkingDir(r.dirs[0]))
	if err == nil && listed.ExitCode == 0 {
		return usagef("agents can read --check-files %s: move it, or score the results afterwards with 'troupe check'", r.checkFiles)
	}
	return err
}

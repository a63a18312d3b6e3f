package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
	"github.com/troupe/troupe/internal/disk"
)

func batchCommand(a *app) *cobra.Command {
	var f batchFlags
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
			files, command := splitAtDash(cmd, args)
			if len(files) != 1 {
				return usagef("give one file of jobs, not %d", len(files))
			}
			r := &batchRun{batchFlags: &f, app: a, path: files[0], command: command}
			return r.run(cmd.Context())
		},
	}
	f.register(cmd)
	return cmd
}

// A batchRun is one use of the batch command.
type batchRun struct {
	*batchFlags
	app     *app
	path    string   // of the jobs
	command []string // what followed "--"

	all     []jobs.Job
	history batch.History // the rows so far, earlier batches' included
	moves   *batch.Moves
	count   batchCounts
	stopped error // why it started no more jobs, if it did not start all
}

func (r *batchRun) run(ctx context.Context) (err error) {
	a := r.app
	saving := durable.Options{
		StateDir: r.runtime.stateDir, Resume: r.resume, Row: r.addEarlierRow,
		Inputs: []string{r.path, r.jobs.template.path, r.agent.instructions.path, r.agent.schemaPath}, Programs: r.agent.mcpPath,
		Notify: func(text string) { a.stderr.notef("%s", text) },
	}
	if r.out != "" && !r.jobs.dryRun {
		durable.RestoreInputs(r.out, saving)
	}
	if err := r.check(r.command); err != nil {
		return err
	}
	r.isolateRepeats(a, r.command)
	if r.options.Workspace, err = filepath.Abs(r.runtime.config.Workspace); err != nil {
		return usagef("the workspace: %w", err)
	}
	r.jobs.options.Scripted = r.changed("setup", "check") != ""
	if r.all, err = r.jobs.read(a, r.path, r.cluster.chosen()); err != nil {
		return err
	}
	if err := r.checkJobs(r.all, r.command); err != nil {
		return err
	}
	r.options.Settings, r.moves = r.settings(r.command), batch.NewMoves(r.all)
	if r.jobs.dryRun {
		return r.printRest()
	}

	saving.Workspaces = append(r.workspaces(r.all), r.runtime.config.Sandbox.WritePaths...)
	if r.isolation.Isolate { // agents get only copies, so any change is the user's
		saving.Inputs, saving.Programs = nil, ""
	} else if !r.cluster.chosen() && !r.runtime.config.NoSandbox {
		r.options.Writable = batch.NewFolders(saving.Workspaces)
	}
	results, err := r.openResults(saving)
	if err != nil {
		return usageError{err}
	}
	r.options.Results = results
	if err := errors.Join(r.runRest(ctx), results.Close()); err != nil {
		return err
	}
	return r.report()
}

func (r *batchRun) openResults(opts durable.Options) (*durable.Results, error) {
	if r.out == "-" {
		return durable.Stream(r.app.stdout, opts), nil
	}
	return durable.Open(r.out, opts)
}

// runRest runs the jobs that have not succeeded yet.
func (r *batchRun) runRest(ctx context.Context) (err error) {
	opts := &r.options
	moved, err := r.adoptEarlierRows()
	if err == nil && len(moved) > 0 {
		err = opts.Results.Append(moved) // together, since one may replace the row that another copies
	}
	if err != nil {
		return err
	}
	plan := batch.NewPlan(r.all, &r.history)
	r.count = batchCounts{total: plan.Len(), earlier: len(r.all) - plan.Len(), restarts: -1}
	if plan.Len() == 0 {
		return nil
	}
	if opts.TotalTokens > 0 {
		if opts.EarlierTokens, err = r.earlierTokens(); err != nil {
			return err
		}
		if r.stopped = opts.CheckTokens(0); r.stopped != nil {
			return nil
		}
	}

	if r.agentsReach(opts.Results.Paths()) {
		if err := opts.Results.KeepEarlierFiles(); err != nil {
			return fmt.Errorf("%s: %w", r.out, err)
		}
	}
	if dirs := r.workspaces(r.all); !slices.Contains(dirs, opts.Workspace) {
		r.runtime.config.Workspace = dirs[0] // no job works in the current folder, which the runtime might refuse
	}
	target, err := r.open(r.app, r.command, min(opts.Parallel, len(plan)))
	if err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, target.close()); opts.Workspaces != nil {
			opts.Workspaces.Close()
		}
	}()
	if r.workspaceFlag() != "" {
		r.isolation.Harness, r.isolation.Exclude = target.local, append(opts.Results.Paths(), r.path)
		if opts.Workspaces, err = isolate.New(r.isolation); err != nil {
			return usageError{err}
		}
		if err := r.checkFiles.checkHidden(ctx, target.local, r.runtime.config.Sandbox, r.workspaces(r.all)); err != nil {
			return err
		}
		opts.CheckOptions = r.checkFiles.options(r.runtime.config)
	}
	if target.saved != nil {
		noteContinuedSessions(r.app, target.saved, plan.NewSessions())
	}
	return r.runPlan(ctx, plan, target)
}

// agentsReach reports whether an agent might write to one of paths, which have no symlinks.
func (r *batchRun) agentsReach(paths []string) bool {
	if r.cluster.chosen() || len(r.command) > 0 || r.runtime.config.NoSandbox || r.agent.servers != nil {
		return true // this program does not confine all of their tools
	}
	writable := r.runtime.writable(r.workspaces(r.all)...)
	if r.isolation.Isolate || r.runtime.fake {
		writable = r.runtime.writable()
	}
	folders := slices.Collect(maps.Keys(batch.NewFolders(writable)))
	return slices.ContainsFunc(paths, func(path string) bool { return disk.WithinAny(path, folders) })
}

func (r *batchRun) runPlan(ctx context.Context, plan batch.Plan, target *target) error {
	opts := r.options
	opts.Runner, opts.RunOptions, opts.MoveSessions = target.Runner, target.agent.options, target.moveTo != ""
	opts.Prices, opts.Timeout, opts.JobTokens = r.prices, r.timeout, r.jobTokens
	opts.Drain, opts.Halt = r.app.draining, target.agent.lost
	// Submit no more jobs than can run at once. A job that waited in the pool's queue would still start after Ctrl-C.
	opts.Parallel = target.capacity

	shared := !r.isolation.Isolate && len(plan.ByWorkspace(opts.Workspace)) < len(plan)
	if shared && r.workspaceFlag() != "" && opts.Parallel > 1 { // a check must not see another job's work half done
		opts.OnePerFolder = true
		r.app.stderr.notef("because of %s, jobs that share a workspace run one at a time: --isolate gives each its own", r.workspaceFlag())
	}

	running := batch.New(opts)
	progress := showProgress(r.app.stderr, &r.count, running, target.local, r.out != "-")
	defer progress.stop()
	for row := range running.Run(ctx, plan) {
		if err := opts.Results.Append(batch.JSONLine(row)); err != nil {
			return fmt.Errorf("stopping, because results cannot be saved: %w", err)
		}
		r.history.Add(row)
		progress.add(row)
	}
	r.stopped = running.Stopped()
	return nil
}

// errChecksFailed gives its own exit code, since for an eval it is no fault.
var errChecksFailed = errors.New("failed the check")

// report prints the summary, and returns the error that decides the exit code.
func (r *batchRun) report() error {
	r.app.stderr.printf("%s", r.count.summary())
	scores := score.Summarize(r.history.RowsOf(r.all))
	printScores(r.app, scores)
	see, resume := "see the rows", ""
	if r.out != "-" {
		see, resume = "see 'troupe show "+r.out+"'", ", and add --resume to run those"
		if errors.Is(r.stopped, batch.ErrTokensUsedUp) {
			resume += " with a higher --total-tokens"
		}
	}
	switch left := r.count.total - r.count.succeeded; {
	case left > 0:
		if r.stopped != nil {
			r.app.stderr.notef("stopped: %v", r.stopped)
		}
		return fmt.Errorf("%d of %d jobs did not succeed: %s%s", left, len(r.all), see, resume)
	case errors.Is(r.stopped, batch.ErrNoTranscript):
		return r.stopped
	case scores.Passed < scores.Checked:
		return fmt.Errorf("%d of %d jobs %w: %s", scores.Checked-scores.Passed, len(r.all), errChecksFailed, see)
	}
	return nil
}

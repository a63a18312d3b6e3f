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

func (r *batchRun) register(cmd *cobra.Command) {
	o, set := &r.options, cmd.Flags()
	set.BoolVar(&r.isolation.Isolate, "isolate", false, "give each job a copy of its workspace, and save its changes as a patch (default with --repeat)")
	r.registerPlan(set)
	set.BoolVar(&r.resume, "resume", false, "go on with the results in --out: run only the jobs that have an error or no result")
	set.BoolVar(&r.allowChanges, "allow-changes", false, "let --resume go on although the agent, --setup, --check or --isolate has changed")
	r.jobs.register(set)
	set.IntVar(&o.Retries, "retries", 0, "run a job that fails again, up to `N` times; its side effects may repeat")
	set.IntVar(&o.MaxFailures, "max-failures", 10, "stop once `N` jobs have failed in a row; 0 never stops")
	set.IntVar(&o.TotalTokens, "total-tokens", 0, "stop once all jobs have used `N` tokens, counting those before a --resume")
	// A batch has a --state-dir on any runtime, so this flag replaces the one that some runtimes refuse.
	set.StringVar(&r.runtime.stateDir, "state-dir", "", "the `FOLDER` for conversations, and for a safe copy of the results while the batch runs (default ~/.local/state/troupe on Linux)")
	r.targetFlags.register(cmd)
}

// workspaceFlag names a flag that works on each job's workspace, or returns "" if none is given.
func (r *batchRun) workspaceFlag() string {
	if r.isolation.Isolate {
		return "--isolate"
	}
	return r.changed("check", "setup")
}

// checkFlags refuses a command line that cannot work, whatever the jobs are.
func (r *batchRun) checkFlags() error {
	switch {
	case r.out == "" && !r.jobs.dryRun:
		return usagef("give --out, the file for the results")
	case r.out == "-" && r.resume:
		return usagef("--resume needs a file of results, not --out -")
	case r.allowChanges && !r.resume:
		return usagef("--allow-changes is for --resume")
	case r.isolation.SetupNetwork && r.isolation.Setup == "":
		return usagef("--setup-network is for --setup")
	case r.checkFiles != "" && r.isolation.Check == "":
		return usagef("--check-files is for --check")
	case r.cluster.chosen() && r.workspaceFlag() != "":
		return usagef("%s cannot work with --nats, since the workspaces are on the nodes", r.workspaceFlag())
	}
	if err := r.check(); err != nil {
		return err
	}
	return r.refuseOnStock(r.workspaceFlag())
}

// isolateRepeats turns --isolate on where the repeats of a job would otherwise change each other's files. The flags must be checked.
func (r *batchRun) isolateRepeats() {
	has := func(tool harness.Tool) bool { return hasTool(r.agent.builtins, tool.Name()) }
	canWrite := !r.runtime.config.Sandbox.ReadOnly && (has(harness.Bash) || has(harness.Write) || has(harness.Edit))
	switch {
	case r.jobs.options.Repeat == 0, !canWrite, r.changed("isolate") != "":
	case r.cluster.chosen():
		r.app.stderr.notef("on a cluster, the repeats of a job share its workspace, and see each other's changes")
	case !r.runtime.usesStock():
		r.isolation.Isolate = true
		r.app.stderr.notef("--repeat turns on --isolate: each attempt works in a copy, and leaves a patch (--isolate=false shares the workspace)")
	}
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

// writable returns the user's folders that the sandbox lets agents write to.
func (r *batchRun) writable() []string {
	if r.isolation.Isolate { // agents get only copies
		return r.runtime.writable()
	}
	return r.runtime.writable(slices.Clip(r.dirs)...)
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
	if err := r.probeCheckFiles(ctx, target.local); err != nil {
		return err
	}
	if target.saved != nil {
		noteContinuedSessions(r.app, target.saved, plan.NewSessions())
	}
	opts.Runner, opts.RunOptions, opts.Halt, opts.MoveSessions = target.Runner, target.agent.options, target.agent.mcpLost, target.moveTo != ""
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

// refuseExposedCheckFiles refuses a --check-files that overlaps a workspace, or a path that the flags allow.
func (r *batchRun) refuseExposedCheckFiles() error {
	if r.checkFiles == "" {
		return nil
	}
	policy := r.runtime.config.Sandbox
	for _, path := range resolved(slices.Concat(r.dirs, policy.ReadPaths, policy.WritePaths)...) {
		if disk.Within(r.checkFiles, path) || disk.Within(path, r.checkFiles) {
			return usagef("--check-files %s overlaps %s, which agents can read: move it", r.checkFiles, path)
		}
	}
	return nil
}

// probeCheckFiles returns an error if a command of h can read --check-files,
// as it can in the system's folders, and anywhere if there is no sandbox.
func (r *batchRun) probeCheckFiles(ctx context.Context, h *harness.Harness) error {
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

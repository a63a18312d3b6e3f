package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

type batchFlags struct {
	targetFlags
	out, format string
	parallel    int
	resume      bool
}

func batchCommand(a *app) *cobra.Command {
	var f batchFlags
	cmd := &cobra.Command{
		Use:   "batch FILE --out RESULTS [flags] [-- COMMAND ARG...]",
		Short: "Run a file of prompts, and save a line of JSON for each",
		Long: `Run the jobs in FILE ("-" for stdin), and add a line of JSON to RESULTS as each ends.

FILE is plain text, with a prompt on each line, or JSON Lines:

  {"prompt": "...", "id": "optional", "session": "optional"}

Jobs that share a session run in file order. The first Ctrl-C lets the running
jobs finish, and the second cancels them; --resume continues from there.`,
		Example: `  troupe batch jobs.jsonl --out results.jsonl --parallel 32
  troupe batch jobs.jsonl --out results.jsonl --resume`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			files, command := splitAtDash(cmd, args)
			switch {
			case len(files) != 1:
				return usagef("give one file of jobs, not %d", len(files))
			case f.out == "":
				return usagef("give --out, the file for the results")
			case f.parallel < 1:
				return usagef("--parallel must be at least 1")
			}
			return f.run(cmd.Context(), a, files[0], command)
		},
	}
	cmd.Flags().StringVarP(&f.out, "out", "o", "", "the `file` for the results; it is never overwritten")
	cmd.Flags().IntVarP(&f.parallel, "parallel", "p", 8, "run `N` jobs at a time")
	cmd.Flags().BoolVar(&f.resume, "resume", false, "skip the jobs that succeeded in the results, and append the rest")
	cmd.Flags().StringVar(&f.format, "format", "", "read FILE as `jsonl` or text (default by its name and content)")
	f.register(cmd)
	return cmd
}

func (f *batchFlags) run(ctx context.Context, a *app, path string, command []string) (err error) {
	file, err := interruptibly(a.draining, func() (*batch.File, error) { return f.read(a, path) })
	if err != nil {
		return a.inputError(err)
	}
	if len(file.Ignored) > 0 {
		a.stderr.notef("ignoring fields other than prompt, id and session: %s", oneLine(strings.Join(file.Ignored, ", ")))
	}
	results, err := batch.OpenResults(f.out, f.resume)
	if err != nil {
		return usageError{err}
	}
	defer func() { err = errors.Join(err, results.Close()) }()

	plan := batch.NewPlan(file.Jobs, results.Succeeded)
	count := &batchCounts{total: plan.Len(), earlier: len(file.Jobs) - plan.Len()}
	if plan.Len() > 0 {
		if err := f.runPlan(ctx, a, plan, command, results, count); err != nil {
			return err
		}
	}
	a.stderr.printf("%s", count.summary())
	if left := count.total - count.succeeded; left > 0 {
		return fmt.Errorf("%d of %d jobs did not succeed: see %s, and add --resume to run those again", left, len(file.Jobs), f.out)
	}
	return nil
}

func (f *batchFlags) read(a *app, path string) (*batch.File, error) {
	if path == "-" {
		return batch.Read(a.stdin, "stdin", f.format)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return batch.Read(file, path, f.format)
}

func (f *batchFlags) runPlan(ctx context.Context, a *app, plan batch.Plan, command []string, results *batch.Results, count *batchCounts) (err error) {
	target, err := f.open(a, command, min(f.parallel, len(plan)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.close()) }()
	if target.store != nil {
		noteContinuedSessions(a, target.store, plan.NewSessions())
	}
	progress := showProgress(a.stderr, count, target.restarts)
	defer progress.stop()

	// Submit no more jobs than can run at once. A job that waited in the pool's queue would still start after Ctrl-C.
	for row := range plan.Run(ctx, target, batch.Options{Parallel: target.capacity, Timeout: f.timeout, Drain: a.draining.Done(), MoveTo: target.moveTo}) {
		if err := results.Append(row); err != nil {
			return fmt.Errorf("stopping, because results cannot be saved: %w", err)
		}
		progress.add(row)
	}
	return nil
}

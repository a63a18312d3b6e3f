package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
)

// A checkRun is one use of the check command.
type checkRun struct {
	app           *app
	out, stateDir string
	parallel      int
	files         checkFiles
	config        harness.Config
	isolation     isolate.Config
	recheck       batch.Recheck
}

func checkCommand(a *app) *cobra.Command {
	r := &checkRun{app: a, isolation: isolate.Config{Isolate: true}}
	cmd := &cobra.Command{
		Use:   "check RESULTS --check COMMAND --out NEW",
		Short: "Score a batch's saved patches and answers again, with no model call",
		Long: `Run COMMAND for each job in RESULTS, in a new copy of its workspace that has its
patch, and write new results to NEW. RESULTS and the workspaces are left as they are.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args[0]) },
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&r.isolation.Check, "check", "", "run `COMMAND` for each job: the job passes if it exits with 0")
	set.StringVarP(&r.out, "out", "o", "", "the `file` for the new results; it is never overwritten")
	r.files.register(set)
	set.StringVar(&r.isolation.Setup, "setup", "", "run `COMMAND` before the patch is applied, as the batch did")
	set.BoolVar(&r.isolation.SetupNetwork, "setup-network", false, "let --setup use the network")
	set.IntVarP(&r.parallel, "parallel", "p", 8, "check `N` jobs at a time")
	set.DurationVar(&r.isolation.Timeout, "check-timeout", isolate.DefaultTimeout, "time limit for each --setup and --check")
	set.StringVar(&r.recheck.Workspace, "workspace", "", "the `folder` to copy, in place of the batch's --workspace")
	set.StringVar(&r.stateDir, "state-dir", "", savedStateUsage)
	registerSandbox(set, &r.config)
	return cmd
}

func (r *checkRun) run(ctx context.Context, path string) error {
	switch info, err := os.Stat(r.out); {
	case strings.TrimSpace(r.isolation.Check) == "":
		return usagef("give --check, the command that scores a job")
	case r.out == "" || r.out == "-":
		return usagef("give --out, a file for the new results")
	case err == nil && info.Size() > 0:
		return usagef("%s is not empty: choose another --out", r.out)
	case r.parallel < 1:
		return usagef("--parallel must be at least 1")
	case r.isolation.Timeout <= 0:
		return usagef("--check-timeout must be above 0")
	}
	saved, history, err := readResults(path, r.stateDir, func(string) bool { return true })
	if err != nil {
		return err
	}
	rows := history.Rows()
	if err := r.checkRows(rows); err != nil {
		return err
	}
	r.recheck.From, r.isolation.Exclude = saved, []string{path, path + ".files"}
	checked, err := r.checkAll(ctx, rows)
	if err != nil {
		return err
	}

	s := score.Summarize(checked.Rows())
	printScores(r.app, s)
	switch {
	case s.Jobs < len(rows):
		return fmt.Errorf("stopped, so %s has only %d of the %d jobs", r.out, s.Jobs, len(rows))
	case s.Errors > 0:
		return fmt.Errorf("%d of %d jobs did not succeed: see 'troupe show %s'", s.Errors, s.Jobs, r.out)
	case s.Passed < s.Jobs:
		return fmt.Errorf("%d of %d jobs %w: see 'troupe show %s'", s.Jobs-s.Passed, s.Jobs, errChecksFailed, r.out)
	}
	return nil
}

// checkRows refuses jobs whose files cannot be made again, since their checks would fail for the wrong reason.
func (r *checkRun) checkRows(rows []*batch.Row) error {
	answered := slices.DeleteFunc(slices.Clone(rows), func(row *batch.Row) bool { return !row.Answered() })
	if len(answered) == 0 {
		return usagef("no job in the results has succeeded, so there is nothing to check")
	}
	r.config.Workspace = r.recheck.Dir(answered[0]) // the default, the current folder, may hold the state folder
	for _, row := range answered {
		if row.Settings[batch.SettingSetup] != "" && r.isolation.Setup == "" {
			return usagef("the batch had a --setup, which its results do not record: give it again, or --setup true to do without")
		}
		if _, err := os.Stat(r.recheck.Dir(row)); err != nil {
			return usagef("the workspace of job %s: %w", oneLine(row.ID.String()), err)
		}
	}
	if slices.ContainsFunc(answered, func(row *batch.Row) bool { return row.Settings["isolate"] == "" }) {
		r.app.stderr.notef("without --isolate the batch saved no patches, so each check gets the answer, and the workspace as it is now")
	}
	return nil
}

// checkAll saves a new row for each of rows, until a signal arrives.
func (r *checkRun) checkAll(ctx context.Context, rows []*batch.Row) (_ *batch.History, err error) {
	c := &r.recheck
	// The Harness only runs commands, and is never given a prompt.
	if r.config.Launch, err = bundled.Launch(ctx, bundled.Options{StateDir: r.stateDir, APIKey: "unused"}); err != nil {
		return nil, usageError{err}
	}
	h, err := harness.New(r.config)
	if err != nil {
		return nil, usageError{err}
	}
	defer func() { err = errors.Join(err, h.Close()) }()
	r.app.onExit(h.Close)
	if c.To, err = durable.Open(r.out, durable.Options{StateDir: r.stateDir, Row: func([]byte) error { return nil }}); err != nil {
		return nil, usageError{err}
	}
	defer func() { err = errors.Join(err, c.To.Close()) }()
	r.isolation.Harness, r.isolation.Exclude = h, append(r.isolation.Exclude, c.To.Paths()...)
	if c.Workspaces, err = isolate.New(r.isolation); err != nil {
		return nil, usageError{err}
	}
	defer c.Workspaces.Close()
	if c.Workspace != "" {
		if c.Workspace, err = filepath.Abs(c.Workspace); err != nil {
			return nil, err
		}
	}
	c.CheckOptions = r.files.options(r.config)
	c.Settings = batch.Settings{
		batch.SettingCheck: batch.Digest(r.isolation.Check), batch.SettingSetup: batch.Digest(r.isolation.Setup), batch.SettingCheckFiles: string(r.files),
	}

	var (
		mu      sync.Mutex
		checked batch.History
	)
	workers, running := errgroup.WithContext(ctx)
	workers.SetLimit(r.parallel)
	r.app.stderr.notef("checking %s", plural(len(rows), "job"))
	for _, old := range rows {
		workers.Go(func() error {
			if running.Err() != nil || r.app.draining.Err() != nil {
				return nil
			}
			row, err := c.Row(running, old)
			switch {
			case running.Err() != nil: // a cancelled check says nothing about the job
				return nil
			case err != nil:
				return fmt.Errorf("job %s: %w", oneLine(row.ID.String()), err)
			}
			mu.Lock()
			defer mu.Unlock()
			checked.Add(row)
			return c.To.Append(batch.JSONLine(row))
		})
	}
	return &checked, workers.Wait()
}

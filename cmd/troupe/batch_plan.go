package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

const checkFilesVariable = "TROUPE_CHECK_FILES"

// errChecksFailed gives its own exit code, since for an eval it is no fault.
var errChecksFailed = errors.New("failed the check")

// A planRun is what the commands batch and check share: each runs a [batch.Plan] into new rows.
type planRun struct {
	app        *app
	out        string
	options    batch.Options
	isolation  isolate.Config
	checkFiles string // an absolute path without symlinks, or ""

	history batch.History // the rows so far, earlier batches' included
	status  batch.Status  // once the plan has run
}

func (r *planRun) registerPlan(set *pflag.FlagSet) {
	set.StringVarP(&r.out, "out", "o", "", "the `FILE` for the results, or - for stdout; earlier results are never overwritten")
	set.IntVarP(&r.options.Parallel, "parallel", "p", 8, "run `N` jobs at a time")
	set.StringVar(&r.isolation.Setup, "setup", "", "run `COMMAND` before each job, in its sandbox")
	set.BoolVar(&r.isolation.SetupNetwork, "setup-network", false, "let --setup use the network, even if the agent may not")
	set.StringVar(&r.isolation.Check, "check", "", "run `COMMAND` after each job, in its sandbox: exit code 0 passes, and a last line TROUPE_SCORE=0.75 scores")
	set.DurationVar(&r.isolation.Timeout, "check-timeout", 30*time.Minute, "time limit for each --setup and --check")
	set.Func("check-files", "hide a `FOLDER` of tests from the agent, and give it to --check at $"+checkFilesVariable, func(path string) error {
		r.checkFiles = disk.Real(path)
		_, err := os.ReadDir(path)
		return err
	})
}

// openResults opens --out. The app closes it after the runtimes, since its repair needs the agents gone.
func (r *planRun) openResults(opts durable.Options) (err error) {
	if r.options.Results, err = durable.Open(r.out, opts); err != nil {
		return usageError{err}
	}
	r.app.onExit(func() error {
		r.options.Workspaces.Close()
		return r.options.Results.Close()
	})
	return nil
}

// resolved returns paths as absolute ones without symlinks, sorted.
func resolved(paths ...string) (all []string) {
	for _, path := range paths {
		all = append(all, disk.Real(path))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// scriptSettings returns the settings that describe the setup and the check.
func (r *planRun) scriptSettings() batch.Settings {
	return batch.Settings{
		batch.SettingSetup: batch.Digest(r.isolation.Setup), batch.SettingCheck: batch.Digest(r.isolation.Check), "check-files": r.checkFiles,
	}
}

// checkOptions returns what gives a check the sandbox of cfg, and --check-files.
func (r *planRun) checkOptions(cfg harness.Config) []harness.RunOption {
	if r.checkFiles == "" {
		return nil
	}
	agent := harness.CodingAgent()
	if !cfg.NoSandbox { // or these settings would confine the command
		agent.Sandbox = cfg.Sandbox
		agent.Sandbox.ReadPaths = append(slices.Clip(cfg.Sandbox.ReadPaths), r.checkFiles)
	}
	agent.Sandbox.Env = append(slices.Clip(cfg.Sandbox.Env), checkFilesVariable+"="+r.checkFiles)
	return []harness.RunOption{harness.WithAgent(agent)}
}

// runPlan runs plan, and shows its progress. On a cluster local is nil; otherwise it was made from cfg.
func (r *planRun) runPlan(ctx context.Context, plan batch.Plan, local *harness.Harness, cfg harness.Config) (err error) {
	opts := &r.options
	opts.Drain, opts.CheckOptions = r.app.draining, r.checkOptions(cfg)
	if c := r.isolation; c.Isolate || c.Setup != "" || c.Check != "" {
		c.Harness, c.Exclude = local, append(c.Exclude, opts.Results.Paths()...)
		if opts.Workspaces, err = isolate.New(c); err != nil {
			return usageError{err}
		}
	}
	running := batch.New(*opts, plan)
	hide := showProgress(r.app.stderr, running, local, r.out != "-")
	defer hide()
	const shownFailures = 10 // the rest are only in the results
	failures := 0
	err = running.Run(ctx, func(row batch.Row) {
		if r.history.Add(row); row.Error == "" {
			return
		}
		if failures++; failures <= shownFailures {
			r.app.stderr.printf("job %s failed: %s", oneLine(row.ID.String()), oneLine(row.Error))
		} else if failures == shownFailures+1 {
			r.app.stderr.printf("more jobs failed: see the results")
		}
	})
	if r.status = running.Status(); err != nil {
		return fmt.Errorf("stopping, because results cannot be saved: %w", err)
	}
	return nil
}

// finish closes the results, prints the scores of rows, and returns the error
// that decides the exit code. Each of total jobs should have a row.
func (r *planRun) finish(rows []*batch.Row, total int, advice string) error {
	if err := r.app.closeAll(); err != nil {
		return err
	}
	s := score.Summarize(rows)
	describeScores(s, func(name, value string) { r.app.stderr.printf("%s: %s", strings.ToLower(name), value) })
	see := "see 'troupe show " + r.out + "'"
	if r.out == "-" {
		see, advice = "see the rows", ""
	}
	switch left := total - s.Jobs + s.Errors; {
	case left > 0:
		if r.status.Stopped != nil {
			r.app.stderr.notef("stopped: %v", r.status.Stopped)
		}
		return fmt.Errorf("%d of %d jobs did not succeed: %s%s", left, total, see, advice)
	case errors.Is(r.status.Stopped, batch.ErrNoTranscript):
		return r.status.Stopped
	case s.Passed < s.Checked:
		return fmt.Errorf("%d of %d jobs %w: %s", s.Checked-s.Passed, total, errChecksFailed, see)
	}
	return nil
}

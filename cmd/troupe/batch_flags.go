package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
)

type batchFlags struct {
	targetFlags
	jobs       jobsFlags
	options    batch.Options
	isolation  isolate.Config
	checkFiles checkFiles

	out                  string
	resume, allowChanges bool
}

func (f *batchFlags) register(cmd *cobra.Command) {
	o, set := &f.options, cmd.Flags()
	set.StringVarP(&f.out, "out", "o", "", "the `file` for the results, or - for stdout; it is never overwritten")
	set.IntVarP(&o.Parallel, "parallel", "p", 8, "run `N` jobs at a time")
	set.BoolVar(&f.resume, "resume", false, "skip the jobs that succeeded in the results, and append the rest")
	set.BoolVar(&f.allowChanges, "allow-changes", false, "resume although those jobs had another agent, setup, check or isolation")
	f.jobs.register(cmd)
	set.BoolVar(&f.isolation.Isolate, "isolate", false, "give each job a copy of its workspace, and save its changes as a patch (default with --repeat)")
	set.StringVar(&f.isolation.Setup, "setup", "", "run `COMMAND` before each job, in its sandbox")
	set.BoolVar(&f.isolation.SetupNetwork, "setup-network", false, "let --setup use the network, even if the agent may not")
	set.StringVar(&f.isolation.Check, "check", "", "run `COMMAND` after each job, in its sandbox: the job passes if it exits with 0")
	set.DurationVar(&f.isolation.Timeout, "check-timeout", isolate.DefaultTimeout, "time limit for each --setup and --check")
	f.checkFiles.register(set)
	set.IntVar(&o.Retries, "retries", 0, "run a job that fails again, up to `N` times; its side effects may repeat")
	set.IntVar(&o.MaxFailures, "max-failures", 10, "stop once `N` jobs have failed in a row; 0 never stops")
	set.IntVar(&o.TotalTokens, "total-tokens", 0, "stop once the results have used `N` tokens, earlier batches included")
	f.targetFlags.register(cmd)
	f.runtime.usesStateDir = true // for the master of the results
}

// workspaceFlag names a flag that works on each job's workspace, or returns "" if none is given.
func (f *batchFlags) workspaceFlag() string {
	if f.isolation.Isolate {
		return "--isolate"
	}
	return f.changed("check", "setup")
}

// isolateRepeats turns --isolate on where the repeats of a job would otherwise change each other's files. The flags must be checked.
func (f *batchFlags) isolateRepeats(a *app, command []string) {
	has := func(tool harness.Tool) bool { return hasTool(f.agent.builtins, tool.Name()) }
	canWrite := !f.runtime.config.Sandbox.ReadOnly && (has(harness.Bash) || has(harness.Write) || has(harness.Edit))
	switch {
	case f.jobs.options.Repeat == 0, !canWrite, f.changed("isolate") != "":
	case f.cluster.chosen():
		a.stderr.notef("on a cluster, the repeats of a job share its workspace, and see each other's changes")
	case !f.runtime.usesStock(command):
		f.isolation.Isolate = true
		a.stderr.notef("--repeat turns on --isolate: each attempt works in a copy, and leaves a patch (--isolate=false shares the workspace)")
	}
}

// check refuses a command line that cannot work, whatever the jobs are.
func (f *batchFlags) check(command []string) error {
	o := &f.options
	switch {
	case f.out == "" && !f.jobs.dryRun:
		return usagef("give --out, the file for the results")
	case f.out == "-" && f.resume:
		return usagef("--resume needs a file of results, not --out -")
	case f.allowChanges && !f.resume:
		return usagef("--allow-changes is for --resume")
	case o.Parallel < 1:
		return usagef("--parallel must be at least 1")
	case f.changed("total-tokens") != "" && o.TotalTokens < 1:
		return usagef("--total-tokens must be at least 1")
	case o.Retries < 0:
		return usagef("--retries is negative")
	case o.MaxFailures < 0:
		return usagef("--max-failures is negative")
	case f.isolation.Timeout <= 0:
		return usagef("--check-timeout must be above 0")
	case f.changed("setup") != "" && strings.TrimSpace(f.isolation.Setup) == "":
		return usagef("--setup is empty")
	case f.isolation.SetupNetwork && f.isolation.Setup == "":
		return usagef("--setup-network is for --setup")
	case f.changed("check") != "" && strings.TrimSpace(f.isolation.Check) == "":
		return usagef("--check is empty") // an unset shell variable must not let every job pass
	case f.checkFiles != "" && f.isolation.Check == "":
		return usagef("--check-files is for --check")
	case f.cluster.chosen() && f.workspaceFlag() != "":
		return usagef("%s cannot work with --nats, since the workspaces are on the nodes", f.workspaceFlag())
	}
	if err := f.refuseOnStock(command, f.workspaceFlag()); err != nil {
		return err
	}
	return f.targetFlags.check(command)
}

// checkJobs refuses jobs whose own settings would have no effect, or whose agents could change a patch of dsh.
func (f *batchFlags) checkJobs(all []jobs.Job, command []string) error {
	for _, job := range all {
		var err error
		switch {
		case job.Workspace != "":
			err = f.refuseOnStock(command, "a job's workspace")
		case job.Model != "":
			err = f.refuseOnStock(command, "a job's model")
		}
		if err != nil {
			return fmt.Errorf("job %s: %w (--data-field takes a field as data)", oneLine(job.ID.String()), err)
		}
		f.jobsHaveModels = f.jobsHaveModels || job.Model != ""
		if err := f.needPrice(job.Model); err != nil {
			return err
		}
	}
	if f.isolation.Isolate { // agents get only copies
		return f.runtime.choice.checkPatches(f.runtime.writable())
	}
	return f.runtime.choice.checkPatches(f.runtime.writable(f.workspaces(all)...))
}

// workspaces returns the folders that the jobs work in.
func (f *batchFlags) workspaces(all []jobs.Job) []string {
	dirs := map[string]bool{}
	for _, job := range all {
		dirs[cmp.Or(job.Workspace, f.options.Workspace)] = true
	}
	return slices.Sorted(maps.Keys(dirs))
}

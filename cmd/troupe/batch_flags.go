package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

func (r *batchRun) register(cmd *cobra.Command) {
	o, set := &r.options, cmd.Flags()
	set.BoolVar(&r.isolation.Isolate, "isolate", false, "give each job a copy of its workspace, and save its changes as a patch (default with --repeat)")
	r.registerPlan(set)
	set.BoolVar(&r.resume, "resume", false, "skip the jobs that succeeded in the results, and append the rest")
	set.BoolVar(&r.allowChanges, "allow-changes", false, "let --resume go on although the finished jobs had another agent, setup, check or isolation")
	r.jobs.register(set)
	set.IntVar(&o.Retries, "retries", 0, "run a job that fails again, up to `N` times; its side effects may repeat")
	set.IntVar(&o.MaxFailures, "max-failures", 10, "stop once `N` jobs have failed in a row; 0 never stops")
	set.IntVar(&o.TotalTokens, "total-tokens", 0, "stop once the results have used `N` tokens, earlier batches included")
	r.targetFlags.register(cmd)
	r.runtime.usesStateDir = true // for the master copy of the results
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

// readJobs reads the jobs, and refuses those whose own settings do not fit the flags.
func (r *batchRun) readJobs() (err error) {
	if r.options.Workspace, err = filepath.Abs(r.runtime.config.Workspace); err != nil {
		return usagef("the workspace: %w", err)
	}
	r.jobs.options.Remote = r.cluster.chosen()
	if r.all, err = interruptibly(r.app.draining, func() ([]jobs.Job, error) { return r.jobs.read(r.app, r.path) }); err != nil {
		return usageError{err}
	}
	dirs := map[string]bool{}
	for _, job := range r.all {
		switch {
		case job.Workspace != "":
			err = r.refuseOnStock("a job's workspace")
		case job.Model != "":
			err = r.refuseOnStock("a job's model")
		}
		if err != nil {
			return fmt.Errorf("job %s: %w (--data-field takes a field as data)", oneLine(job.ID.String()), err)
		}
		if err := r.needPrice(job.Model); err != nil {
			return err
		}
		r.jobsHaveModels = r.jobsHaveModels || job.Model != ""
		dirs[cmp.Or(job.Workspace, r.options.Workspace)] = true
	}
	r.dirs = slices.Sorted(maps.Keys(dirs))
	return errors.Join(r.runtime.checkPatches(r.writable()), r.checkFilesLieApart())
}

// checkFilesLieApart refuses a --check-files that overlaps a workspace, or a path that the flags allow.
func (r *batchRun) checkFilesLieApart() error {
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

// writable returns the user's folders that the sandbox lets agents write to.
func (r *batchRun) writable() []string {
	if r.isolation.Isolate { // agents get only copies
		return r.runtime.writable()
	}
	return r.runtime.writable(slices.Clip(r.dirs)...)
}

// runtimeSettings say where and on what model jobs run. A resumed batch
// that changes them, say to use a cluster, prints a note and is not refused.
var runtimeSettings = []string{"runtime", "profile", "patch", batch.SettingModel, "provider", "reasoning-effort", "temperature", batch.SettingWorkspace}

// settings returns the flags that change a job's answer or its check.
func (r *batchRun) settings() batch.Settings {
	s, c := r.scriptSettings(), &r.runtime.config
	s[batch.SettingModel], s["provider"], s["reasoning-effort"] = c.Model, c.Provider, c.ReasoningEffort
	s[batch.SettingWorkspace], s["agent"] = r.options.Workspace, r.agent.digest()
	if r.changed("temperature") != "" {
		s["temperature"] = fmt.Sprint(r.agent.temperature)
	}
	if r.isolation.Isolate {
		s["isolate"] = "true"
	}
	switch choice := &r.runtime.choice; {
	case r.cluster.chosen():
		s["runtime"], s[batch.SettingWorkspace] = "cluster", ""
	case r.runtime.fake:
		s["runtime"] = "fake"
	case len(r.runtime.command) > 0:
		s["runtime"] = "command"
	case choice.dsh:
		s["runtime"], s["profile"], s["patch"] = "dsh", choice.options.Profile, batch.Digest(strings.Join(choice.options.Patches, "\x00"))
	}
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
	return s
}

// settingNames describe the settings that are not a flag of the same name.
var settingNames = map[string]string{
	"runtime":           "the runtime",
	"agent":             "the agent (--instructions, --tools, --schema, --mcp)",
	batch.SettingFields: "the fields that --setup and --check get",
}

// checkSettings keeps a resumed batch from silently mixing rows that do not compare. A
// forgotten --isolate would even let the remaining jobs change the real workspaces.
func (r *batchRun) checkSettings() error {
	var names []string
	allowed := true
	for _, name := range r.history.Changed(r.all, r.options.Settings, runtimeSettings) {
		allowed = allowed && (r.allowChanges || slices.Contains(runtimeSettings, name))
		names = append(names, cmp.Or(settingNames[name], "--"+name))
	}
	if !allowed {
		return usagef("the jobs that succeeded in %s differ from this batch in %s: give the same flags, choose another --out, or add --allow-changes to mix the two",
			r.out, strings.Join(names, ", "))
	}
	if len(names) > 0 {
		r.app.stderr.notef("the jobs that succeeded earlier differ from this batch in %s, and are not run again", strings.Join(names, ", "))
	}
	return nil
}

// jobsFlags say how to read a file of jobs.
type jobsFlags struct {
	options  jobs.Options
	template textFlag
	dryRun   bool
}

func (f *jobsFlags) register(set *pflag.FlagSet) {
	o := &f.options
	set.StringVar(&o.Format, "format", "", "read FILE as `FORMAT`: jsonl, json, csv, tsv or text (default by its extension, or else its first line)")
	f.template.register(set, "template", "make each job's prompt with the Go template `TEXT`, such as 'Fix {{.issue}}'")
	set.StringVar(&o.IDField, "id-field", "", "take each job's id from `FIELD` (default id)")
	set.StringSliceVar(&o.DataFields, "data-field", nil, "take `FIELD` as data, although it is named id, session, workspace, model or timeout")
	set.IntVar(&o.Limit, "limit", 0, "take only the first `N` jobs of FILE")
	set.IntVar(&o.Repeat, "repeat", 0, "run each job `N` times, with the ids ID#1 to ID#N")
	set.BoolVar(&f.dryRun, "dry-run", false, "check the jobs and print their prompts, but run nothing")
}

// read returns the jobs at path, which is "-" for stdin.
func (f *jobsFlags) read(a *app, path string) (_ []jobs.Job, err error) {
	opts := f.options
	opts.OnTitle = func(header int) {
		a.stderr.notef("the table's header is line %d, and the lines above it are skipped", header)
	}
	if err := f.template.load(); err != nil {
		return nil, err
	}
	if f.template.text != "" {
		if opts.Template, err = jobs.ParseTemplate(f.template.text); err != nil {
			return nil, err
		}
	}
	if path == "-" {
		return jobs.Read(a.stdin, "stdin", opts)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if dir := filepath.Dir(path); !slices.Contains([]string{"/dev", "/dev/fd", "/proc/self/fd"}, dir) { // a pipe is like stdin
		opts.Dir = dir
	}
	return jobs.Read(file, path, opts)
}

// printJobs prints each prompt, below a line with its job's id and settings.
func printJobs(a *app, all []jobs.Job) error {
	for _, job := range all {
		heading := []string{job.ID.String()}
		for _, setting := range [][2]string{{"session", job.Session}, {"workspace", job.Workspace}, {"model", job.Model}} {
			if setting[1] != "" {
				heading = append(heading, setting[0]+" "+setting[1])
			}
		}
		if job.Timeout > 0 {
			heading = append(heading, "timeout "+job.Timeout.String())
		}
		if _, err := fmt.Fprintf(a.stdout, "--- %s\n%s\n", strings.Join(heading, ", "), job.Prompt); err != nil {
			return err
		}
	}
	return nil
}

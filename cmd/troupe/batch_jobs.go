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

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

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
	return errors.Join(r.runtime.checkPatches(r.writable()), r.refuseExposedCheckFiles())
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
	set.StringSliceVar(&o.DataFields, "data-field", nil, "treat `FIELD` as plain data, where its name (id, session, workspace, model, timeout) would make it a setting")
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

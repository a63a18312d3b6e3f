package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// jobsFlags say how to read a file of jobs.
type jobsFlags struct {
	set      *pflag.FlagSet
	options  jobs.Options
	template textFlag
	dryRun   bool
}

func (f *jobsFlags) register(cmd *cobra.Command) {
	o, set := &f.options, pflag.NewFlagSet("jobs", pflag.ContinueOnError)
	set.SortFlags = false
	set.StringVar(&o.Format, "format", "", "read FILE as `jsonl`, json, csv, tsv or text (default by its extension, or else its first line)")
	f.template.register(set, "template", "a Go template for each job's prompt, such as 'Fix {{.issue}}'")
	set.StringVar(&o.IDField, "id-field", "", "take each job's id from `FIELD` (default id)")
	set.StringSliceVar(&o.DataFields, "data-field", nil, "take `FIELD` as data, although it is named id, session, workspace, model or timeout")
	set.IntVar(&o.Limit, "limit", 0, "take only the first `N` jobs of FILE")
	set.IntVar(&o.Repeat, "repeat", 0, "run each job `N` times, with the ids ID#1 to ID#N")
	set.BoolVar(&f.dryRun, "dry-run", false, "check the jobs and print their prompts, but run nothing")
	f.set = set
	cmd.Flags().AddFlagSet(set)
}

// read returns the jobs at path, which is "-" for stdin. Remote says that they will run on a cluster.
func (f *jobsFlags) read(a *app, path string, remote bool) ([]jobs.Job, error) {
	file, err := interruptibly(a.draining, func() (*jobs.File, error) { return f.readFile(a, path, remote) })
	if err != nil {
		return nil, usageError{err}
	}
	if file.HeaderLine > 0 {
		a.stderr.notef("the table's header is line %d, and the lines above it are skipped", file.HeaderLine)
	}
	return file.Jobs, nil
}

func (f *jobsFlags) readFile(a *app, path string, remote bool) (_ *jobs.File, err error) {
	opts := f.options
	opts.Remote = remote
	switch {
	case f.set.Changed("limit") && opts.Limit < 1:
		return nil, errors.New("--limit must be at least 1")
	case f.set.Changed("repeat") && opts.Repeat < 1:
		return nil, errors.New("--repeat must be at least 1")
	case f.set.Changed("id-field") && opts.IDField == "":
		return nil, errors.New("--id-field is empty")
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

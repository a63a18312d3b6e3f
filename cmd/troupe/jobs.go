package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// jobsFlags say how to read a file of jobs.
type jobsFlags struct {
	options  jobs.Options
	template textFlag
	dryRun   bool
}

func (f *jobsFlags) register(set *pflag.FlagSet) {
	o := &f.options
	set.StringVar(&o.Format, "format", "", "read FILE as `jsonl`, json, csv, tsv or text (default by its extension, or else its first line)")
	f.template.register(set, "template", "a Go template for each job's prompt, such as 'Fix {{.issue}}'")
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

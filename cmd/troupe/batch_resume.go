package main

import (
	"errors"
	"io/fs"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
)

func (r *batchRun) addEarlierRow(line []byte) error {
	row, err := batch.ParseRow(line)
	if err == nil {
		r.history.Add(row)
		r.moves.Add(row)
	}
	return err
}

// adoptEarlierRows checks that the earlier rows fit this batch. It returns the rows to save for the jobs that have moved.
func (r *batchRun) adoptEarlierRows() (lines []byte, err error) {
	moved := r.moves.Rows(&r.history, r.options.Settings)
	for _, row := range moved {
		r.history.Add(row)
		lines = append(lines, batch.JSONLine(row)...)
	}
	if len(moved) > 0 {
		r.app.stderr.notef("not running again %s that succeeded at another place in the file", plural(len(moved), "job"))
	}
	return lines, r.checkSettings()
}

// printRest prints the jobs that the batch would run, and changes nothing.
func (r *batchRun) printRest() error {
	if r.resume && r.out != "" {
		saved, err := durable.Read(r.out, r.runtime.stateDir)
		if err == nil {
			err = saved.Rows(r.addEarlierRow)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usageError{err}
		}
	}
	if _, err := r.adoptEarlierRows(); err != nil {
		return err
	}
	return printJobs(r.app, slices.DeleteFunc(r.all, r.history.Succeeded))
}

// earlierTokens counts what earlier batches spent on these results, also on jobs that were killed before they had a row.
func (r *batchRun) earlierTokens() (int, error) {
	tokens := r.history.Spent.Usage.Total()
	if !r.resume {
		return tokens, nil
	}
	killed, err := r.history.Unfinished(r.options.Results)
	for _, job := range killed {
		tokens += job.Spent.Usage.Total()
	}
	return tokens, err
}

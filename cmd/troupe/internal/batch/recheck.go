package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
)

// A Recheck runs a new check on saved jobs. It is safe for concurrent use.
type Recheck struct {
	From         Files
	To           *durable.Results
	Workspaces   *isolate.Workspaces // which make copies
	Workspace    string              // if set, it replaces the batch's
	Settings     Settings            // they replace the rows', and an empty value removes one
	CheckOptions []harness.RunOption
}

// Answered reports whether the job's agent succeeded, so that there is work to check.
func (r *Row) Answered() bool { return r.Error == "" || r.ErrorKind == kindCheck }

// Dir returns the workspace that a saved job is checked in.
func (c *Recheck) Dir(row *Row) string {
	if usual := row.Settings[SettingWorkspace]; usual != "" {
		return cmp.Or(c.Workspace, usual)
	}
	return cmp.Or(row.Workspace, fieldsOf(row.Input)["workspace"], c.Workspace, ".") // older rows have only the field
}

// Row copies a job's files to the new results, and returns its row there. A check that
// cannot be run is the row's error. The error that it returns means that nothing more can be saved.
func (c *Recheck) Row(ctx context.Context, old *Row) (Row, error) {
	row := *old
	row.Check, row.MovedFrom, row.Settings = nil, jobs.ID{}, Settings{}
	maps.Copy(row.Settings, old.Settings)
	maps.Copy(row.Settings, c.Settings)
	maps.DeleteFunc(row.Settings, func(_, value string) bool { return value == "" })

	var entries []Entry
	if old.Transcript != "" {
		err := ReadTranscript(c.From, old.Transcript, func(e Entry) error {
			entries = append(entries, e)
			return nil
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // an answer can be checked without it
			return row, err
		}
	}
	if old.Patch != "" {
		if err := c.copyPatch(&row); err != nil {
			return row, err
		}
	}
	if old.Answered() {
		job := isolate.Job{ID: row.ID.String(), Fields: fieldsOf(row.Input)}
		if len(entries) > 0 {
			job.Fields["prompt"] = entries[0].Text
		}
		row.Error, row.ErrorKind, row.Setup = "", "", nil
		if err := c.check(ctx, &row, job, c.Dir(old)); err != nil {
			row.Error, row.ErrorKind = err.Error(), kindCheck
		}
	}
	if row.Transcript = ""; len(entries) == 0 {
		return row, nil
	}

	file, err := c.To.Create(row.ID.String(), transcriptExtension)
	if err != nil {
		return row, err
	}
	var lines []byte
	for _, e := range slices.DeleteFunc(entries, func(e Entry) bool { return e.Type == EntryCheck }) {
		lines = append(lines, JSONLine(e)...)
	}
	_, err = file.Write(lines)
	rest := transcript{to: file, report: func(writeErr error) { err = errors.Join(err, writeErr) }}
	rest.writeCommand(EntryCheck, row.Check)
	row.Transcript = file.Path()
	return row, errors.Join(err, file.Close())
}

func (c *Recheck) copyPatch(row *Row) error {
	from, err := c.From.Open(row.Patch)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := c.To.Create(row.ID.String(), ".patch")
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	row.Patch = to.Path()
	return errors.Join(err, to.Close())
}

// check runs the setup in a new copy of dir, applies the patch, and runs the check.
func (c *Recheck) check(ctx context.Context, row *Row, job isolate.Job, dir string) error {
	if row.Patch != "" {
		patch, err := c.To.Open(row.Patch)
		if err != nil {
			return fmt.Errorf("the patch: %w", err)
		}
		defer func() { _ = patch.Close() }()
		job.Earlier = patch
	}
	w := c.Workspaces.Open(dir)
	defer w.Close()
	setup, err := w.Prepare(ctx, job)
	if setup != nil && !setup.Passed {
		row.Setup = setup
	}
	if err != nil {
		return err
	}
	job.Options = c.CheckOptions
	row.Check, err = w.Check(ctx, job, cmp.Or(string(row.Value), row.Response))
	return err
}

package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
)

// NewRecheck returns a Plan that copies rows, whose files are in from, and runs the Batch's setup and check on each.
// The Batch's Settings replace the rows', where an empty value removes one. Workspace is as for [Row.Dir].
func NewRecheck(from *durable.Saved, rows []*Row, workspace string) (plan Plan) {
	for _, row := range rows {
		job := jobs.Job{ID: row.ID, Input: row.Input, Workspace: row.Dir(workspace)}
		plan = append(plan, &chain{jobs: []jobs.Job{job}, saved: row, from: from})
	}
	return plan
}

// Answered reports whether the job's agent succeeded, so that there is work to check.
func (r *Row) Answered() bool { return r.Error == "" || r.ErrorKind == kindCheck }

// Dir returns the job's workspace. If batchDir is set, it replaces the --workspace of the job's batch.
func (r *Row) Dir(batchDir string) string {
	if dir := r.Settings[SettingWorkspace]; dir != "" {
		return cmp.Or(batchDir, dir)
	}
	return cmp.Or(r.Workspace, fieldsOf(r.Input)["workspace"], batchDir, ".") // older rows have only the field
}

// recheck fills in the row from the saved one, and reports whether the job has one.
func (j *job) recheck(ctx context.Context) bool {
	old := j.chain.saved
	j.row = *old
	j.row.Check, j.row.Transcript, j.row.MovedFrom, j.row.Settings = nil, "", jobs.ID{}, Settings{}
	maps.Copy(j.row.Settings, old.Settings)
	maps.Copy(j.row.Settings, j.batch.Settings)
	maps.DeleteFunc(j.row.Settings, func(_, value string) bool { return value == "" })
	if err := j.copyFiles(j.chain.from, old); err != nil {
		j.batch.halt(fmt.Errorf("job %s: %w", j.ID, err))
		return false
	}
	if !old.Answered() {
		return true
	}

	j.row.Error, j.row.ErrorKind, j.row.Setup, j.chain.patch = "", "", nil, j.row.Patch
	err := j.prepare(ctx)
	if err == nil {
		err = j.check(ctx, cmp.Or(string(old.Value), old.Response))
	}
	if err != nil {
		j.row.Error, j.row.ErrorKind = err.Error(), kindCheck // whatever failed, so that the answer can be checked later
	}
	return ctx.Err() == nil // a cancelled check says nothing about the job
}

// copyFiles copies the patch, and the transcript without its check. It takes the prompt from there.
func (j *job) copyFiles(from *durable.Saved, old *Row) error {
	entries, err := ReadTranscript(from, old.Transcript)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // an answer can be checked without it
		return err
	}
	if len(entries) > 0 {
		if !j.openTranscript() {
			return ErrNoTranscript
		}
		j.Prompt = entries[0].Text
	}
	for _, e := range entries {
		if e.Type != EntryCheck {
			j.log(e)
		}
	}
	if old.Patch == "" {
		return nil
	}
	patch, err := from.Open(old.Patch)
	if err != nil {
		return err
	}
	defer func() { _ = patch.Close() }()
	return j.savePatch(func(file io.Writer) error {
		_, err := io.Copy(file, patch)
		return err
	})
}

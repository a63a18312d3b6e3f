package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/harness"
)

// A workspace is where the jobs of a chain work, and what happens there before and after each.
type workspace struct {
	batch *Batch
	chain *chain
	open  *isolate.Workspace // nil until a job is prepared, and without Batch.Workspaces
}

// dir returns the working directory that a run must be given, or "" if it has the right one anyway.
func (w *workspace) dir() string {
	switch own := w.chain.jobs[0].Workspace; {
	case w.open != nil:
		return w.open.Dir()
	case own == "" && w.chain.session != "" && w.batch.MoveSessions:
		return w.batch.Workspace
	default:
		return own
	}
}

// prepare makes the copy if there is none, and runs the setup.
func (w *workspace) prepare(ctx context.Context, j *job) error {
	b := w.batch
	if err := b.Writable.checkWorkspace(cmp.Or(j.Workspace, b.Workspace)); err != nil || b.Workspaces == nil {
		return err
	}
	described := describe(j)
	if w.open == nil {
		w.open = b.Workspaces.Open(cmp.Or(j.Workspace, b.Workspace))
		if w.chain.patch != "" {
			earlier, err := b.Results.Open(w.chain.patch)
			if err != nil {
				return jobError{kindSetup, fmt.Errorf("the earlier changes of its session: %w", err)}
			}
			defer func() { _ = earlier.Close() }()
			described.Earlier = earlier
		}
	}
	setup, err := w.open.Prepare(ctx, described)
	j.transcript.writeCommand(EntrySetup, setup)
	if setup != nil && !setup.Passed {
		j.row.Setup = setup
	}
	return failure(ctx, kindSetup, err)
}

// conclude saves the patch of a run that ended with runErr, and checks its work if it succeeded. It returns the job's error.
func (w *workspace) conclude(ctx context.Context, j *job, result *harness.Result, runErr error) error {
	if w.open == nil || errors.Is(runErr, harness.ErrNotSent) {
		return runErr
	}
	patchErr := w.savePatch(ctx, j)
	if runErr != nil && patchErr != nil && ctx.Err() == nil { // or the missing patch would mean that nothing was changed
		return fmt.Errorf("%w; and its patch was not saved: %s", runErr, patchErr.Error())
	}
	if err := cmp.Or(runErr, failure(ctx, kindPatch, patchErr)); err != nil {
		return err
	}
	described := describe(j)
	described.Options = append(described.Options, w.batch.CheckOptions...)
	check, err := w.open.Check(ctx, described, cmp.Or(string(result.Value), result.FinalResponse))
	if err != nil {
		return failure(ctx, kindCheck, err)
	}
	j.transcript.writeCommand(EntryCheck, check)
	j.row.Check, w.chain.patch = check, j.row.Patch
	return nil
}

func (w *workspace) savePatch(ctx context.Context, j *job) error {
	if changed, err := w.open.Collect(ctx); err != nil || !changed {
		return err
	}
	file, err := w.batch.Results.Create(j.ID.String(), ".patch")
	if err != nil {
		return err
	}
	if err := errors.Join(w.open.WritePatch(ctx, file), file.Close()); err != nil {
		return err
	}
	j.row.Patch = file.Path()
	return nil
}

// close removes the copy, so that the next job starts from a new one.
func (w *workspace) close() {
	if w.open != nil {
		w.open.Close()
		w.open = nil
	}
}

// failure gives err a kind, unless it is nil or comes from cancelling.
func failure(ctx context.Context, kind string, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), error(jobError{kind, err}))
}

// describe returns what the setup and the check are told of j.
func describe(j *job) isolate.Job {
	fields := fieldsOf(j.Input)
	fields["prompt"] = j.Prompt
	return isolate.Job{ID: j.ID.String(), Fields: fields, Options: j.batch.RunOptions(j.Model)}
}

func fieldsOf(input jsontext.Value) map[string]string {
	var values map[string]jsontext.Value
	_ = json.Unmarshal(input, &values) // a job without fields has none
	fields := map[string]string{}
	for name, value := range values {
		fields[name] = Unquoted(value)
	}
	return fields
}

// Unquoted returns the text of a JSON string, and any other value as it is.
func Unquoted(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	return string(value)
}

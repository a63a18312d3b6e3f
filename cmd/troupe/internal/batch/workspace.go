package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

// dir returns the job's workspace, which it may get a copy of.
func (j *job) dir() string { return cmp.Or(j.Workspace, j.batch.Workspace) }

// checkDir refuses a workspace whose path enters a writable folder, and then leaves it through a symlink.
// An agent that works there could have made the link, to give a later job any folder on the machine.
func (j *job) checkDir() error {
	if len(j.batch.Writable) < 2 {
		return nil
	}
	target := disk.Resolve(j.dir())
	for dir := filepath.Dir(j.dir()); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		above := disk.Resolve(dir)
		if _, writable := slices.BinarySearch(j.batch.Writable, above); writable && !disk.Within(target, above) {
			return fmt.Errorf("%w: an agent could have made the symlink by which the workspace %s leads out of %s: if it is yours, give its target, %s",
				harness.ErrInvalid, j.dir(), above, target)
		}
	}
	return nil
}

// prepare makes the chain's copy if there is none, and runs the setup.
func (j *job) prepare(ctx context.Context) error {
	b, c := j.batch, j.chain
	if err := j.checkDir(); err != nil || b.Workspaces == nil {
		return err
	}
	described := j.describe()
	if c.open == nil {
		c.open = b.Workspaces.Open(j.dir())
		if c.patch != "" {
			earlier, err := b.Results.Open(c.patch)
			if err != nil {
				return jobError{kindSetup, fmt.Errorf("the saved patch: %w", err)}
			}
			defer func() { _ = earlier.Close() }()
			described.Earlier = earlier
		}
	}
	setup, err := c.open.Prepare(ctx, described)
	j.logCommand(EntrySetup, setup)
	if setup != nil && !setup.Passed {
		j.row.Setup = setup
	}
	return failure(ctx, kindSetup, err)
}

// conclude saves the patch of a run that ended with runErr, and checks its work if it succeeded. It returns the job's error.
func (j *job) conclude(ctx context.Context, result *harness.Result, runErr error) error {
	open := j.chain.open
	if open == nil || errors.Is(runErr, harness.ErrNotSent) {
		return runErr
	}
	changed, err := open.Collect(ctx)
	if err == nil && changed {
		err = j.savePatch(func(file io.Writer) error { return open.WritePatch(ctx, file) })
	}
	switch {
	case runErr != nil && err != nil && ctx.Err() == nil: // or the missing patch would mean that nothing was changed
		return fmt.Errorf("%w; and its patch was not saved: %s", runErr, err.Error())
	case runErr != nil:
		return runErr
	case err != nil:
		return failure(ctx, kindPatch, err)
	}
	return j.check(ctx, cmp.Or(string(result.Value), result.FinalResponse))
}

func (j *job) savePatch(write func(io.Writer) error) error {
	file, err := j.batch.Results.Create(j.ID.String(), ".patch")
	if err != nil {
		return err
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	j.row.Patch = file.Path
	return nil
}

func (j *job) check(ctx context.Context, answer string) error {
	described := j.describe()
	described.Options = append(described.Options, j.batch.CheckOptions...)
	check, err := j.chain.open.Check(ctx, described, answer)
	if err != nil {
		return failure(ctx, kindCheck, err)
	}
	j.logCommand(EntryCheck, check)
	j.row.Check, j.chain.patch = check, j.row.Patch
	return nil
}

// closeWorkspace removes the copy, so that the next job starts from a new one.
func (c *chain) closeWorkspace() {
	if c.open != nil {
		c.open.Close()
		c.open = nil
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
func (j *job) describe() isolate.Job {
	fields := fieldsOf(j.Input)
	fields["prompt"] = cmp.Or(j.Prompt, fields["prompt"]) // a row without a transcript may have only the field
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

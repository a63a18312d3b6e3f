package files

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// EditDescription describes [Files.Edit] to the model.
const EditDescription = "Replaces literal text in a UTF-8 text file. old_string must occur exactly once, unless replace_all is set. " +
	"Read the file first, unless you wrote or edited it last."

// EditArgs are the arguments of the edit tool.
type EditArgs struct {
	FilePath   string `json:"file_path" jsonschema:"The file's path, absolute or relative to the working directory."`
	OldString  string `json:"old_string" jsonschema:"The exact text to replace, without line numbers."`
	NewString  string `json:"new_string" jsonschema:"The text to put in its place. Empty deletes it."`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"Replace every occurrence. The default is false."`
}

// An edit holds a file in memory up to three times. So the size is limited, before
// and after the edit, and the process makes only a few large edits at once.
const (
	maxEdit   = 64 << 20
	largeEdit = 1 << 20
)

var largeEdits = make(chan struct{}, 2)

// Edit replaces text in a file that has not changed since agent saw it.
func (f *Files) Edit(ctx context.Context, agent string, args EditArgs) (string, error) {
	switch args.OldString {
	case "":
		return "", errors.New("old_string must not be empty")
	case args.NewString:
		return "", errors.New("old_string and new_string must differ")
	}
	return f.call("edit", args.FilePath, func(path string) (string, error) {
		c, err := f.begin(ctx, agent, path)
		if err != nil {
			return "", err
		}
		defer c.end()
		if err := c.edit(ctx, args); err != nil {
			return "", err
		}
		if args.ReplaceAll {
			return fmt.Sprintf("The file %s has been updated. All occurrences were successfully replaced.%s", path, c.note), nil
		}
		return fmt.Sprintf("The file %s has been updated successfully.%s", path, c.note), nil
	})
}

func (c *change) edit(ctx context.Context, args EditArgs) error {
	o, err := c.open()
	if err != nil {
		return err
	}
	defer o.close()
	size := min(o.info.Size(), maxEdit)
	if args.largestResult(size) > largeEdit {
		select {
		case largeEdits <- struct{}{}:
			defer func() { <-largeEdits }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	var before strings.Builder
	before.Grow(int(size))
	if err := o.verify(ctx, maxEdit, &before); err != nil {
		return err
	}
	after, err := substitute(before.String(), args)
	if err != nil {
		return err
	}
	return c.replace(ctx, o, after)
}

// largestResult is about the most that the edit can make of a file of size bytes.
func (a EditArgs) largestResult(size int64) int64 {
	matches := int64(1)
	if a.ReplaceAll {
		matches = size / int64(len(a.OldString))
	}
	return size + matches*int64(len(a.NewString))
}

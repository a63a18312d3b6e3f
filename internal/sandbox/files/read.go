package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// ReadDescription describes [Files.Read] to the model.
const ReadDescription = "Reads a UTF-8 text file, and returns its lines with their numbers. " +
	"Prefer it to cat. A long file comes in parts: continue with offset."

// ReadArgs are the arguments of the read tool.
type ReadArgs struct {
	FilePath string `json:"file_path" jsonschema:"The file's path, absolute or relative to the working directory."`
	Offset   int    `json:"offset,omitempty" jsonschema:"The number of the first line to return. The default is 1, the start of the file."`
	Limit    int    `json:"limit,omitempty" jsonschema:"How many lines to return. The default, and the most, is 2000."`
}

// Read returns some of a file's lines, and notes that agent has seen the file.
func (f *Files) Read(ctx context.Context, agent string, args ReadArgs) (string, error) {
	switch {
	case args.Offset < 0:
		return "", errors.New("offset must be at least 1")
	case args.Limit < 0 || args.Limit > maxLines:
		return "", fmt.Errorf("limit must be from 1 to %d", maxLines)
	}
	return f.call("read", args.FilePath, func(path string) (string, error) {
		resolved, _, err := f.readable(path)
		if err != nil {
			return "", err
		}
		w := window{first: cmp.Or(args.Offset, 1), limit: cmp.Or(args.Limit, maxLines)}
		seen, err := readWindow(ctx, resolved, &w)
		if errors.Is(err, fs.ErrNotExist) {
			f.seen.forget(view{agent, resolved})
		}
		if err != nil {
			return "", err
		}
		f.seen.record(view{agent, resolved}, seen)
		return envelope(path, w.String()), nil
	})
}

func readWindow(ctx context.Context, path string, w *window) (version, error) {
	e, err := openEntry(path, nil)
	if err != nil {
		return 0, err
	}
	defer e.close()
	file, info, err := e.open(os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	return scan(ctx, file, info.Size(), maxRead, w.fill)
}

// Open opens a regular file that the session may read.
func (f *Files) Open(path string) (*os.File, error) {
	resolved, _, err := f.readable(f.abs(path))
	if err != nil {
		return nil, err
	}
	e, err := openEntry(resolved, nil)
	if err != nil {
		return nil, err
	}
	defer e.close()
	file, _, err := e.open(os.O_RDONLY)
	return file, err
}

package files

import (
	"context"
	"errors"
	"io"
	"io/fs"
)

// WriteDescription describes [Files.Write] to the model.
const WriteDescription = "Creates a UTF-8 text file, with any missing folders, or replaces all of its content. " +
	"Read an existing file first. To change a part of a file, prefer edit."

// WriteArgs are the arguments of the write tool.
type WriteArgs struct {
	FilePath string `json:"file_path" jsonschema:"The file's path, absolute or relative to the working directory."`
	Content  string `json:"content" jsonschema:"All of the file's text."`
}

// Write creates a file, or replaces one that has not changed since agent saw it.
func (f *Files) Write(ctx context.Context, agent string, args WriteArgs) (string, error) {
	return f.call("write", args.FilePath, func(path string) (string, error) {
		c, err := f.begin(ctx, agent, path)
		if err != nil {
			return "", err
		}
		defer c.end()
		if _, read := f.seen.lookup(c.view); !read {
			return envelope(path, "Created file"), c.create(args.Content)
		}

		o, err := c.open()
		if err != nil {
			return "", err
		}
		defer o.close()
		if err := o.verify(ctx, maxRead, io.Discard); err != nil {
			return "", err
		}
		err = c.replace(ctx, o, args.Content)
		return envelope(path, "Updated file"+c.note), err
	})
}

// Put creates or replaces a file, whether or not it has been read. It is for a runtime that checks that itself.
func (f *Files) Put(ctx context.Context, path, content string) error {
	_, err := f.call("write", path, func(path string) (string, error) {
		c, err := f.begin(ctx, "", path)
		if err != nil {
			return "", err
		}
		defer c.end()
		switch o, err := openOriginal(c.path); {
		case errors.Is(err, fs.ErrNotExist):
			return "", c.create(content)
		case err != nil:
			return "", err
		default:
			defer o.close()
			return "", c.replace(ctx, o, content)
		}
	})
	return err
}

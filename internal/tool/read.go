package tool

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox/files"
)

const readDescription = files.ReadDescription + " It also shows a PNG, JPEG, WebP or GIF image."

// read returns a file's lines, or else the image that it is.
func read(ctx context.Context, w *Workspace, sessionID string, args files.ReadArgs) (Output, error) {
	text, notText := w.files.Read(ctx, sessionID, args)
	if notText == nil {
		return Output{Text: text}, nil
	}
	file, err := w.files.Open(args.FilePath)
	if err != nil {
		return Output{}, notText
	}
	defer file.Close() //nolint:errcheck // it was only read
	content := bufio.NewReader(io.LimitReader(file, model.MaxImageBytes+1))
	start, _ := content.Peek(content.Size()) // it may be shorter
	if _, err := model.ImageType(start); err != nil {
		return Output{}, notText
	}
	output := Output{Text: fmt.Sprintf("%q is an image.", args.FilePath)}
	data, err := io.ReadAll(content)
	if err == nil {
		output.Images, err = model.AppendImage(nil, data)
	}
	if err != nil {
		return Output{}, fmt.Errorf("cannot read %q: %w", args.FilePath, err)
	}
	return output, nil
}

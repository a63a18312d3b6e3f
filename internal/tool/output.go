package tool

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox/files"
	"github.com/troupe/troupe/wire"
)

// An Output is what a tool gives the model. As the result of [wire.MethodCallerTool], one without images is a string.
type Output struct {
	Text   string        `json:"text"`
	Images []model.Block `json:"images"`
}

// UnmarshalJSON also takes a string.
func (o *Output) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &o.Text)
	}
	type fields Output
	return json.Unmarshal(data, (*fields)(o))
}

// OutputOf returns the Output of a tool that has returned blocks. A block that cannot be
// shown becomes a note and not an error, since the call has had its effect.
func OutputOf(blocks []wire.Block) Output {
	var output Output
	var lines []string
	for _, block := range blocks {
		var text model.Block
		raw, err := block.MarshalJSON()
		switch {
		case err != nil:
		case block.Type() == model.BlockImage:
			output.Images, err = model.AppendImageBlocks(output.Images, block)
		case block.Type() == model.BlockText && wire.Decode(raw, &text) == nil:
			lines = append(lines, text.Text)
		default:
			err = fmt.Errorf("its type is %q", block.Type())
		}
		if err != nil {
			lines = append(lines, "[A part of the result is left out: "+err.Error()+".]")
		}
	}
	output.Text = strings.Join(lines, "\n")
	return output
}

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

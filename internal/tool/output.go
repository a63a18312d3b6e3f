package tool

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/model"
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

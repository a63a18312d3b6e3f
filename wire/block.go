package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A Block is one part of a prompt. A Block made from bad input records the error,
// and a prompt that contains it is refused.
type Block struct {
	raw  json.RawMessage
	kind string
	text string // of a text block
	err  error
}

// Text returns a text block.
func Text(text string) Block {
	if !utf8.ValidString(text) {
		return Block{err: errors.New("text is not valid UTF-8")}
	}
	raw, err := json.Marshal(contentBlock{Type: "text", Text: text})
	return Block{raw: raw, kind: "text", text: text, err: err}
}

// Image returns a block that holds a PNG, JPEG, WebP or GIF file.
func Image(mimeType string, data []byte) Block {
	if !slices.Contains([]string{"image/png", "image/jpeg", "image/webp", "image/gif"}, mimeType) {
		return Block{err: fmt.Errorf("image type %q is not image/png, image/jpeg, image/webp or image/gif", mimeType)}
	}
	if len(data) == 0 {
		return Block{err: errors.New("image is empty")}
	}
	raw, err := json.Marshal(map[string]any{"type": "image", "mimeType": mimeType, "data": data})
	return Block{raw: raw, kind: "image", err: err}
}

// RawBlock returns a block given as JSON: an object with a "type".
func RawBlock(raw []byte) Block {
	var block contentBlock
	if !utf8.Valid(raw) || Decode(raw, &block) != nil || block.Type == "" {
		return Block{err: errors.New(`raw block is not a JSON object with a "type"`)}
	}
	b := Block{raw: bytes.Clone(raw), kind: block.Type}
	if b.kind == "text" {
		b.text, _ = block.Text.(string)
	}
	return b
}

// Type returns the block's type, such as "text" or "image".
func (b Block) Type() string { return b.kind }

// Text returns the text of a text block, and "" for any other.
func (b Block) Text() string { return b.text }

// JSON returns the block in its wire format, which must not be changed.
func (b Block) JSON() []byte { return b.raw }

// MarshalJSON returns the block in its wire format.
func (b Block) MarshalJSON() ([]byte, error) { return b.raw, b.err }

// UnmarshalJSON is [RawBlock].
func (b *Block) UnmarshalJSON(data []byte) error {
	*b = RawBlock(data)
	return b.err
}

// CheckContent returns an error if the runtime could not accept blocks as a prompt.
// Otherwise it returns their encoded size in bytes.
func CheckContent(blocks []Block) (size int, err error) {
	blank := true
	for i, block := range blocks {
		if block.err != nil {
			return 0, fmt.Errorf("prompt block %d: %w", i, block.err)
		}
		if block.raw == nil {
			return 0, fmt.Errorf("prompt block %d is the zero Block", i)
		}
		blank = blank && block.kind == "text" && strings.TrimSpace(block.text) == ""
		size += len(block.raw) + 1
	}
	if blank {
		return 0, errors.New("prompt is empty")
	}
	return size, nil
}

package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// JSON-RPC error codes that the protocol uses.
const (
	CodeMethodNotFound = -32601
	CodeInternal       = -32603
)

// A Frame is one line of the protocol. With a nil RPC it is a notification.
// Otherwise it is a request if it has a Method, and a response if not.
type Frame struct {
	Notification
	RPC *RPC
}

// RPC is the part of a frame that pairs a request with its response.
type RPC struct {
	ID     json.RawMessage // a string or a number
	Result json.RawMessage
	Error  json.RawMessage // nil unless the response holds an error object
}

// An Error is the error object of a response.
type Error struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// A Message is a frame to be written. Its zero fields are left out.
type Message struct {
	ID     json.RawMessage `json:"id,omitempty"`
	Method string          `json:"method,omitempty"`
	Params any             `json:"params,omitempty"`
	Result any             `json:"result,omitempty"`
	Error  *Error          `json:"error,omitempty"`
}

// Line encodes m, with its newline.
func (m Message) Line() ([]byte, error) {
	line, err := json.Marshal(struct {
		Version string `json:"jsonrpc"`
		Message
	}{"2.0", m})
	if err != nil {
		return nil, fmt.Errorf("encode frame: %w", err)
	}
	return append(line, '\n'), nil
}

// lenient accepts what JSON.parse does: the runtime's strings may hold lone surrogates.
var lenient = jsonv2.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Decode unmarshals a payload from the runtime into v.
func Decode(payload []byte, v any) error {
	return jsonv2.Unmarshal(payload, v, lenient)
}

// ErrFrameTooLarge reports a line longer than the Framer's limit.
var ErrFrameTooLarge = errors.New("frame too large")

// A Framer splits a byte stream into frames. The stream may arrive in chunks of any size.
type Framer struct {
	limit   int
	partial []byte // the start of a line whose end has not arrived yet
	skipped int
	scanner scanner
}

// NewFramer returns a Framer that refuses lines of more than limit bytes.
func NewFramer(limit int) *Framer {
	return &Framer{limit: limit}
}

// Append reads chunk, and appends the frames that it completes. They share no memory
// with chunk. After [ErrFrameTooLarge] the stream has a gap, and the Framer
// must not be used again.
func (f *Framer) Append(frames []Frame, chunk []byte) ([]Frame, error) {
	for len(chunk) > 0 {
		line, rest, whole := bytes.Cut(chunk, []byte{'\n'})
		if len(f.partial)+len(line) > f.limit {
			f.partial = nil
			return frames, ErrFrameTooLarge
		}
		if !whole || f.partial != nil {
			f.partial = append(f.partial, line...)
			line = f.partial
		}
		if whole {
			frames = f.appendLine(frames, line)
		}
		chunk = rest
	}
	return frames, nil
}

// End appends the stream's last frame, if it had no newline.
func (f *Framer) End(frames []Frame) []Frame {
	if f.partial == nil {
		return frames
	}
	return f.appendLine(frames, f.partial)
}

// Skipped counts the lines so far that were not frames.
func (f *Framer) Skipped() int { return f.skipped }

func (f *Framer) appendLine(frames []Frame, line []byte) []Frame {
	frame, ok := f.scanner.scan(bytes.TrimPrefix(line, []byte("\ufeff")))
	if f.partial != nil {
		f.partial, f.scanner = nil, scanner{interned: f.scanner.interned} // let the garbage collector free a large line
	}
	if !ok {
		f.skipped++
		return frames
	}
	return append(frames, frame)
}

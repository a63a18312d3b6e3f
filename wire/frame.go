package wire

import (
	"encoding/json"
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

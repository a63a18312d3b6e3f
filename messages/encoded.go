package messages

import (
	"encoding/json"
	"errors"
	"fmt"
)

// An EncodedError is an error in a form that JSON can carry to another program:
// its text, and everything that errors.Is and errors.As would find in it.
type EncodedError struct {
	Text  string                 `json:"text"`
	Kinds map[string]encodedKind `json:"kinds,omitempty"`
}

// An encodedKind holds the fields of a typed error. It is empty for a sentinel.
type encodedKind struct {
	Fields json.RawMessage `json:"fields,omitempty"`
	// Inner is the one field that JSON leaves out: a wrapped error, or a panic's value.
	Inner *EncodedError `json:"inner,omitempty"`
}

// EncodeError encodes err. It returns nil for nil.
func EncodeError(err error) *EncodedError {
	if err == nil {
		return nil
	}
	encoded := &EncodedError{Text: err.Error(), Kinds: map[string]encodedKind{}}
	for _, kind := range errorKinds {
		switch found := kind.find(err); {
		case found == nil:
		case kind.sentinel != nil:
			encoded.Kinds[kind.name] = encodedKind{}
		default:
			encoded.Kinds[kind.name] = encodeFields(found)
		}
	}
	return encoded
}

func encodeFields(typed error) encodedKind {
	// This fails if a raw field is not JSON. The error then keeps its type and text, without its fields.
	fields, _ := json.Marshal(typed)
	if p, ok := typed.(*PanicError); ok { //nolint:errorlint // it is not wrapped
		return encodedKind{fields, &EncodedError{Text: fmt.Sprint(p.Value)}}
	}
	return encodedKind{fields, EncodeError(errors.Unwrap(typed))}
}

// Decode returns an error with the text and the kinds of the one that was encoded, or nil for nil.
func (e *EncodedError) Decode() error {
	if e == nil {
		return nil
	}
	decoded := &decodedError{text: e.Text}
	for _, kind := range errorKinds {
		switch part, ok := e.Kinds[kind.name]; {
		case !ok:
		case kind.sentinel != nil:
			decoded.causes = append(decoded.causes, kind.sentinel)
		default:
			decoded.causes = append(decoded.causes, part.decodeInto(kind.typed.zero()))
		}
	}
	return decoded
}

func (k encodedKind) decodeInto(typed error) error {
	_ = json.Unmarshal(k.Fields, typed) // the fields may be missing: see encodeFields
	if k.Inner == nil {
		return typed
	}
	switch e := typed.(type) { //nolint:errorlint // it is not wrapped
	case *LaunchError:
		e.Err = k.Inner.Decode()
	case *TransportClosedError:
		e.Cause = k.Inner.Decode()
	case *PanicError:
		e.Value = k.Inner.Text
	}
	return typed
}

type decodedError struct {
	text   string
	causes []error
}

func (e *decodedError) Error() string   { return e.text }
func (e *decodedError) Unwrap() []error { return e.causes }

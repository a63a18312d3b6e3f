package messages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
)

// An errorKind is one thing that errors.Is or errors.As can find in an error.
type errorKind struct {
	// name is what ErrorKind returns, and how an EncodedError refers to the kind.
	name string
	// Exactly one of sentinel and typed is set.
	sentinel error
	typed    errorType
	// detail means that the kind only adds to another, so ErrorKind skips it.
	detail bool
}

// errorKinds lists every kind. An error that matches several is named after the first.
var errorKinds = []errorKind{
	{name: "canceled", sentinel: context.Canceled},
	{name: "deadline", sentinel: context.DeadlineExceeded},
	{name: "closed", sentinel: ErrClosed},
	{name: "overloaded", sentinel: ErrOverloaded},
	{name: "invalid", sentinel: ErrInvalid},
	{name: "unsupported", sentinel: errors.ErrUnsupported},
	{name: "session_lost", sentinel: ErrSessionLost},
	{name: "session_locked", sentinel: ErrSessionLocked},
	{name: "try_again", sentinel: ErrTryAgain},
	{name: "no_run", sentinel: ErrNoRun},
	{name: "unknown_run", sentinel: ErrUnknownRun},
	{name: "suspended", typed: typeOf[SuspendedError]()},
	{name: "unavailable", sentinel: ErrClusterUnavailable},
	{name: "launch", typed: typeOf[LaunchError]()},
	{name: "transport_closed", typed: typeOf[TransportClosedError]()},
	{name: "timeout", typed: typeOf[RequestTimeoutError]()},
	{name: "auth", sentinel: ErrAuth},
	{name: "no_balance", sentinel: ErrNoBalance},
	{name: "rate_limited", sentinel: ErrRateLimited},
	{name: "context_overflow", sentinel: ErrContextOverflow},
	{name: "content_filtered", sentinel: ErrContentFiltered},
	{name: "invalid_answer", sentinel: ErrInvalidAnswer},
	{name: "turn", typed: typeOf[TurnError]()},
	{name: "rpc", typed: typeOf[RPCError]()},
	{name: "protocol", typed: typeOf[ProtocolError]()},
	{name: "limit", typed: typeOf[LimitError]()},
	{name: "panic", typed: typeOf[PanicError]()},

	{name: "not_sent", sentinel: ErrNotSent, detail: true},
	{name: "unresponsive", sentinel: ErrUnresponsive, detail: true},
	{name: "node_lost", sentinel: ErrNodeLost, detail: true},
	{name: "no_command", sentinel: exec.ErrNotFound, detail: true},
	{name: "no_file", sentinel: fs.ErrNotExist, detail: true},
	{name: "permission", sentinel: fs.ErrPermission, detail: true},
}

// An errorType finds and makes errors of one struct type.
type errorType struct {
	find func(error) error
	zero func() error
}

func typeOf[T any, P interface {
	*T
	error
}]() errorType {
	return errorType{
		find: func(err error) error {
			if found, ok := errors.AsType[P](err); ok {
				return found
			}
			return nil
		},
		zero: func() error { return P(new(T)) },
	}
}

// find returns the error of this kind that err holds, or nil.
func (k *errorKind) find(err error) error {
	if k.sentinel == nil {
		return k.typed.find(err)
	}
	if errors.Is(err, k.sentinel) {
		return k.sentinel
	}
	return nil
}

// ErrorKind names err's kind: "ok" for nil, and "other" for an error that is not Troupe's.
func ErrorKind(err error) string {
	if err == nil {
		return "ok"
	}
	for _, kind := range errorKinds {
		if !kind.detail && kind.find(err) != nil {
			return kind.name
		}
	}
	return "other"
}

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

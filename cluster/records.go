package cluster

import (
	"encoding/json"
	"errors"
	"fmt"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// The records that a client sends.
const (
	recordRequest  = 'q' // a request; always the first
	recordReply    = 'a' // a reply to the runtime's request with the record's id
	recordSteering = 's' // the text of a steering message; the next waits for its recordSteered
	recordObserved = 'p' // no body; the id is how many bytes of notifications the observer has handled
)

// The records that a node sends.
const (
	recordReady          = 'r' // no body; the node has a slot, and waits for the request
	recordNotification   = 'n' // a methodAndParams
	recordRuntimeRequest = 'h' // a runtimeRequest, for the call's Handle
	recordWithdrawal     = 'w' // no body; the runtime's request with the record's id needs no reply any more
	recordSteered        = 't' // a reply without a result, to a recordSteering
	recordOutcome        = 'o' // an outcome; the client reads no further
)

const (
	// maxClientRecord limits an encoded request or reply. A Harness's own limit on a prompt is a quarter of it by default.
	maxClientRecord = 256 << 20
	// maxUnobserved is how many bytes of notifications a node sends ahead of the client's
	// observer. The rest wait in the Harness, whose Limits.BacklogBytes then applies.
	maxUnobserved = 1 << 20
)

// A request is the part of a [messages.Call] that a client sends to a node.
type request struct {
	Call    messages.CallRequest   `json:"call"`
	Observe bool                   `json:"observe,omitempty"` // send notifications as they come, not at the end
	Trace   propagation.MapCarrier `json:"trace,omitempty"`
}

// decodeRequest refuses what this version does not know, because it may be a restriction on the run.
func decodeRequest(r record) (req request, err error) {
	if r.kind != recordRequest {
		return req, unsupportedRecord(r)
	}
	switch err = jsonv2.Unmarshal(r.body, &req, asV1, inOnePass, jsonv2.RejectUnknownMembers(true)); {
	case err == nil:
		return req, nil
	case unmarshal(r.body, new(request)) == nil: // so the only fault is an unknown field
		return req, fmt.Errorf("%w: the node is too old for this request: %w", errors.ErrUnsupported, err)
	}
	return req, fmt.Errorf("%w: %w", harness.ErrInvalid, err)
}

func unsupportedRecord(r record) error {
	return fmt.Errorf("%w: the node does not expect a record of kind %q", errors.ErrUnsupported, r.kind)
}

// A runtimeRequest comes with what a run that its handler starts inherits from this one.
type runtimeRequest struct {
	methodAndParams
	runState
}

type runState struct {
	Dir   string     `json:"dir"`
	Spent wire.Usage `json:"spent"`
}

func (r runtimeRequest) encode() [][]byte {
	parts := r.methodAndParams.encode()
	state, _ := json.Marshal(r.runState) // strings and numbers always marshal
	state[0] = ','                       // its fields take the place of the closing brace
	parts[len(parts)-1] = state
	return parts
}

// A methodAndParams is a notification or a request from the runtime.
type methodAndParams struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
}

// encode returns the JSON in parts. It is built by hand, because json.Marshal would reformat Params.
func (m methodAndParams) encode() [][]byte {
	method, _ := json.Marshal(m.Method) // strings always marshal
	if len(m.Params) == 0 {
		return [][]byte{[]byte(`{"method":`), method, []byte(`}`)}
	}
	return [][]byte{[]byte(`{"method":`), method, []byte(`,"params":`), m.Params, []byte(`}`)}
}

// A reply is what a call's Handle returned.
type reply[Result any] struct {
	Result Result                 `json:"result,omitempty"`
	Err    *messages.EncodedError `json:"error,omitempty"`
	// Nested is what the runs that the call's tools have started have used so far. It counts against the budget.
	Nested wire.Usage `json:"nested,omitzero"`
}

// An outcome is how a call ended.
type outcome struct {
	messages.Outcome                        // its Result has no history, which was sent as notifications
	Err              *messages.EncodedError `json:"error,omitempty"`
	// Elsewhere means that the node did nothing, so the client may try another node.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

var (
	// asV1 gives the format of encoding/json, without its escapes for web pages. That package is slower on long texts.
	asV1 = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.EscapeForJS(false))
	// inOnePass leaves out the check of the whole input that encoding/json makes before it decodes.
	inOnePass = jsonv1.ReportErrorsWithLegacySemantics(false)
)

func marshal(value any) ([]byte, error) { return jsonv2.Marshal(value, asV1) }

func unmarshal(body []byte, value any) error { return jsonv2.Unmarshal(body, value, asV1, inOnePass) }

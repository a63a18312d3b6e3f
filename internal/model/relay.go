package model

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/messages"
)

// A Relayed is a call of the Messages API that a runtime has made, and the host passes on.
type Relayed struct {
	// These are as in [Request].
	SessionID, Purpose, Tenant string
	Begun                      bool

	Header http.Header // all of it is sent
	Body   *MessagesBody
	// Faults is that of the [BrokenError] that this call repeats, or 0.
	Faults int
}

// A BrokenError means that an attempt failed after a part of its reply had been
// passed on, and that the runtime should make the call again.
type BrokenError struct {
	Cause  *Error
	Faults int // attempts so far
}

func (e *BrokenError) Error() string { return e.Cause.Error() }
func (e *BrokenError) Unwrap() error { return e.Cause }

// Relay makes the call at endpoint. It writes a streamed reply to out as it comes, in whole
// events, and returns its end: so the usage has been reported before the runtime sees a
// finished reply. Until it has written something, it makes as many attempts as [Client.Call].
// Its errors are those of Call, and [*BrokenError]. It does not use hooks.Delta.
func (c *Client) Relay(ctx context.Context, endpoint messages.Endpoint, call *Relayed, out io.Writer, hooks Hooks) (end []byte, err error) {
	r := &relay{Relayed: call, out: out}
	about := &Request{SessionID: call.SessionID, Purpose: call.Purpose, Tenant: call.Tenant, Begun: call.Begun, Model: call.Body.model}
	about.unstreamed = !call.Body.Streamed
	target, invalid := newTarget(endpoint, messagesURL, c.transport) // its own, since run adds headers
	if _, err = c.open(ctx, target, invalid, about, hooks, r.run); err != nil {
		return nil, err
	}
	return r.unsent, nil
}

// A relay is the request of a Relayed, and the way back for its reply.
type relay struct {
	*Relayed
	out      io.Writer
	unsent   []byte // of the current attempt's reply
	passedOn bool
}

func (r *relay) run(ctx context.Context, c *call) (*Reply, error) {
	maps.Copy(c.target.request.Header, r.Header)
	if c.target.key != "" { // some servers want this header, and others Authorization
		c.target.request.Header.Set("X-Api-Key", c.target.key)
	}
	if !r.Body.Streamed {
		c.target.request.Header.Set("Accept", "application/json")
	}
	c.request, c.faults, c.failures = r, r.Faults, r.Faults
	return c.run(ctx)
}

func (r *relay) encode(to *bytes.Buffer) error {
	_, err := to.Write(r.Body.encoded)
	return err
}

func (r *relay) inputTokens() int { return r.Body.tokens }

func (r *relay) newReader(hooks Hooks) replyReader {
	r.unsent = r.unsent[:0]
	return &relayReader{relay: r, hooks: hooks, tally: tally{input: r.inputTokens()}}
}

func (r *relay) review(_ context.Context, _ *attempt, _ *Reply, f *failure) *failure { return f }

func (r *relay) revise(f *failure) bool {
	f.passedOn = r.passedOn
	if f.Status == http.StatusNotFound {
		f.Message = "dsh needs a server with the Messages API, at /v1/messages under the base URL, that has this model: " + f.Message
	}
	return false
}

// A MessagesBody is the body of a request, as the provider gets it.
type MessagesBody struct {
	Streamed bool

	model   string
	encoded []byte
	tokens  int // estimated
}

// ParseMessagesBody leaves out what dsh adds to the conversation, such as its log, and the
// field for a user's id. It mends invalid Unicode, for which a server would refuse every later turn.
func ParseMessagesBody(body []byte) (*MessagesBody, error) {
	var fields map[string]jsontext.Value
	if json.Unmarshal(body, &fields, lenient) != nil || fields == nil {
		return nil, &Error{Code: messages.CodeInvalidRequest, Message: "the request is not a JSON object"}
	}
	maps.DeleteFunc(fields, func(name string, _ jsontext.Value) bool {
		return name == "metadata" || strings.HasPrefix(name, "dsh_")
	})
	encoded, err := json.Marshal(fields, lenient, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	model, _ := strconv.Unquote(string(fields["model"])) // it only names the span
	return &MessagesBody{Streamed: string(fields["stream"]) == "true", model: model, encoded: encoded, tokens: estimateTokens(encoded)}, nil
}

// estimateTokens counts an image as the most that DeepSeek does, and not by its bytes.
func estimateTokens(body []byte) int {
	size, images := len(body), 0
	for {
		_, source, found := bytes.Cut(body, []byte(`"source":{"type":"base64"`))
		if !found {
			return tokensIn(size) + images*imageTokens
		}
		source, body, _ = bytes.Cut(source, []byte("}"))
		size, images = size-len(source), images+1
	}
}

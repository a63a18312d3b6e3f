package model

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A relayReader follows one reply of the Messages API, and passes it on.
type relayReader struct {
	relay *relay
	hooks Hooks

	size, reasoning int // bytes of output, and of the reasoning in it
	text            strings.Builder
	hasCalls        bool
	stopReason      string
	stopped         bool // the reply's last event has come
	reported        messagesUsage
	tally           tally
}

// A messagesEvent is what counts of an event, or of a whole reply.
type messagesEvent struct {
	Type    string `json:"type"`
	Message struct {
		Usage jsontext.Value `json:"usage"`
	} `json:"message"`
	Block messagesOutput `json:"content_block"`
	Delta messagesOutput `json:"delta"`
	Usage jsontext.Value `json:"usage"`
	Error jsontext.Value `json:"error"`
}

type messagesOutput struct {
	Type       string `json:"type"`
	Text       string `json:"text"`
	Thinking   string `json:"thinking"`
	Name       string `json:"name"`
	Arguments  string `json:"partial_json"`
	StopReason string `json:"stop_reason"`
}

type messagesUsage struct {
	Input      count `json:"input_tokens"` // without the cached ones
	Output     count `json:"output_tokens"`
	CacheRead  count `json:"cache_read_input_tokens"`
	CacheWrite count `json:"cache_creation_input_tokens"`
}

func (u messagesUsage) prompt() count { return u.Input + u.CacheRead + u.CacheWrite }

func (r *relayReader) progress() (int, bool) { return r.size, r.stopReason != "" }
func (r *relayReader) usage() wire.Usage     { return r.tally.usage(r.size, r.reasoning) }

func (r *relayReader) read(body io.Reader) (*failure, error) {
	if !r.relay.Body.Streamed {
		return r.readWhole(body)
	}
	start := head{wanted: true}
	source := readFunc(func(p []byte) (int, error) {
		r.flush() // all that has come is parsed, and this read may block
		return body.Read(p)
	})
	for event, err := range readEvents(io.TeeReader(source, &start)) {
		switch {
		case errors.Is(err, bufio.ErrTooLong):
			return tooLarge(), nil
		case err != nil:
			return nil, err
		case event.isIdle(), event.cut:
			continue
		}
		start = head{}
		if f := r.add(event); f != nil || r.stopped {
			return f, nil
		}
	}
	return start.failure("the Messages API, which dsh needs"), nil
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

// flush passes on the events so far, once they have output: until then, a failed attempt can be
// repeated unseen. A summary is passed on only when it is whole, since dsh does not ask again for one.
func (r *relayReader) flush() {
	if r.size == 0 || len(r.relay.unsent) == 0 {
		return
	}
	r.hooks.Usage(r.usage(), false)
	if r.relay.Purpose != PurposeCompaction {
		_, _ = r.relay.out.Write(r.relay.unsent) // if the runtime has left, the call's context ends
		r.relay.unsent, r.relay.passedOn = r.relay.unsent[:0], true
	}
}

func (r *relayReader) add(raw *event) *failure {
	// The data is parsed where it waits to be sent. Between JSON's tokens, a space does as well as a line's end.
	out := r.relay.unsent
	out = append(out, "data: "...)
	at := len(out)
	out = append(out, bytes.ReplaceAll(raw.data, []byte("\n"), []byte(" "))...)
	data := out[at:]
	out = append(out, "\n\n"...)
	r.relay.unsent = out

	var event messagesEvent
	err := json.Unmarshal(data, &event, lenient)
	switch {
	case raw.name == "error", event.Type == "error", isSet(event.Error):
		return messagesFailure(data)
	case err != nil, event.Type == "":
		return failed(messages.CodeMalformed, retry, "the server sent an event that is not of the Messages API")
	}
	switch event.Type {
	case "message_start":
		r.report(event.Message.Usage, false)
	case "content_block_start":
		r.count(&event.Block)
	case "content_block_delta":
		r.count(&event.Delta)
	case "message_delta":
		r.stopReason = cmp.Or(event.Delta.StopReason, r.stopReason)
		r.report(event.Usage, true)
	case "message_stop":
		r.stopped = true
	}
	if r.size > maxReply || len(r.relay.unsent) > maxUnsent {
		return tooLarge()
	}
	return nil
}

// maxUnsent bounds the events that are held back. Each has about 100 bytes around its few of output.
const maxUnsent = 4 * maxReply

func (r *relayReader) count(output *messagesOutput) {
	r.size += len(output.Text) + len(output.Thinking) + len(output.Name) + len(output.Arguments)
	r.reasoning += len(output.Thinking)
	r.text.WriteString(output.Text)
	r.hasCalls = r.hasCalls || output.Type == "tool_use"
}

// report takes in usage, whose fields replace the earlier ones. The output's
// count stands only if final is set: at a reply's start it is a placeholder.
func (r *relayReader) report(usage jsontext.Value, final bool) {
	u := r.reported
	_ = json.Unmarshal(usage, &u, lenient) // what could be read stands, and the rest is estimated
	if u.prompt() == 0 {
		u.Input, u.CacheRead, u.CacheWrite = r.reported.Input, r.reported.CacheRead, r.reported.CacheWrite
	}
	if !final {
		u.Output = 0
	}
	r.reported = u

	chat := chatUsage{Prompt: u.prompt(), Completion: u.Output}
	chat.PromptDetails.Cached, chat.PromptDetails.CacheWrite = u.CacheRead, u.CacheWrite
	r.tally.take(chat, r.size)
}

// readWhole reads a reply that is not streamed, as that to a web search.
func (r *relayReader) readWhole(body io.Reader) (*failure, error) {
	data, err := io.ReadAll(io.LimitReader(body, maxReply+1))
	if err != nil {
		return nil, err
	}
	var reply messagesEvent
	err = json.Unmarshal(data, &reply, lenient)
	switch {
	case len(data) > maxReply:
		r.size = len(data)
		return tooLarge(), nil
	case isSet(reply.Error):
		return messagesFailure(data), nil
	case err != nil:
		return failed(messages.CodeMalformed, retry, "the server's reply is not of the Messages API"), nil
	}
	r.size, r.relay.unsent = len(data), data
	r.report(reply.Usage, true)
	return nil, nil
}

func (r *relayReader) reply() (*Reply, *failure) {
	switch {
	case !r.relay.Body.Streamed:
		return &Reply{Finish: FinishStop}, nil
	case !r.stopped:
		return nil, unfinishedReply("")
	}
	finish, f := judge(r.stopReason, r.text.String(), r.hasCalls, deepSeekMarkup)
	if f != nil {
		return nil, f
	}
	return &Reply{Finish: finish}, nil
}

// errorStatuses has the status that each type of error has when it does not come in a stream.
var errorStatuses = map[string]int{
	"invalid_request_error": http.StatusBadRequest,
	"authentication_error":  http.StatusUnauthorized,
	"billing_error":         http.StatusPaymentRequired,
	"permission_error":      http.StatusForbidden,
	"request_too_large":     http.StatusRequestEntityTooLarge,
	"rate_limit_error":      http.StatusTooManyRequests,
	"overloaded_error":      statusOverloaded,
}

// messagesFailure explains an error that came with status 200.
func messagesFailure(body []byte) *failure {
	var complaint struct {
		Error struct {
			Type string `json:"type"`
		} `json:"error"`
	}
	_ = json.Unmarshal(body, &complaint, lenient) // without a type, the words decide
	if status := errorStatuses[complaint.Error.Type]; status != 0 {
		return httpFailure(status, nil, body)
	}
	return streamFailure(body)
}

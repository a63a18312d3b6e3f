package actors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An incoming is a request from the process that has yet to be answered.
type incoming struct {
	private
	id     json.RawMessage
	method string
	params json.RawMessage
	parts  []json.RawMessage // if there are any, they replace params
	write  func(*outgoing)
	// subscribed means that the process's notifications had a subscriber when the request came.
	subscribed bool

	ctx      context.Context // ends when the process withdraws the request, or ends
	withdraw context.CancelFunc
}

func (in *incoming) joinParts() error {
	if in.parts == nil {
		return nil
	}
	in.params = nil
	for _, part := range in.parts {
		var err error
		if in.params, err = jsontext.AppendUnquote(in.params, part); err != nil {
			return fmt.Errorf("a part of the request: %w", err)
		}
	}
	in.parts = nil
	return nil
}

// send streams an item to the process, ahead of the response.
func (in *incoming) send(item any) (taken <-chan struct{}) {
	line, _ := wire.Message{ID: in.id, Method: wire.MethodItem, Params: item}.Line() // services send only what can be encoded
	out := &outgoing{line: line, taken: make(chan struct{})}
	in.write(out)
	return out.taken
}

func (in *incoming) response(result any, err error) *outgoing {
	response := wire.Message{ID: in.id}
	switch chosen, isChosen := errors.AsType[*messages.RPCError](err); {
	case err != nil && messages.Denial(in.method) != nil:
		response.Result = messages.Denial(in.method)
	case isChosen:
		response.Error = (*wire.Error)(chosen)
	case err != nil:
		response.Error = &wire.Error{Code: wire.CodeInternal, Message: err.Error()}
	case result == nil:
		response.Result = struct{}{}
	default:
		response.Result = result
	}
	line, err := response.Line()
	if err != nil {
		return in.response(nil, fmt.Errorf("the handler's result: %w", err))
	}
	return &outgoing{line: line}
}

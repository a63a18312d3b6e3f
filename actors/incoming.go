package actors

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An incoming is a request from the process that has yet to be answered.
type incoming struct {
	private
	id     json.RawMessage
	method string
	params json.RawMessage

	ctx      context.Context // ends when the process withdraws the request, or ends
	withdraw context.CancelFunc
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

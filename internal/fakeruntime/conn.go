package fakeruntime

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"math"
	"os"
	"sync"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Conn is a runtime's end of the protocol, on stdin and stdout. The zero Conn
// is ready for use, and is safe for concurrent use.
type Conn struct {
	pending sync.Map // for each request's id, a func(wire.Frame) that takes its items and its response
}

// Serve passes the host's requests and notifications to handle, in order, until stdin ends.
func (c *Conn) Serve(handle func(wire.Frame)) {
	framer, buf := wire.NewFramer(math.MaxInt), make([]byte, 64<<10)
	for {
		n, err := os.Stdin.Read(buf)
		frames, _ := framer.Append(nil, buf[:n]) // the framer has no size limit, so this cannot fail
		for _, frame := range frames {
			if frame.RPC == nil || frame.Method != "" && frame.Method != wire.MethodItem {
				handle(frame)
			} else if deliver, ok := c.pending.Load(string(frame.RPC.ID)); ok {
				deliver.(func(wire.Frame))(frame)
			}
		}
		if err != nil {
			return
		}
	}
}

// Call sends the host a request, and waits for its result. It passes any items
// that come first to onItem, which may be nil. If ctx ends, the request is withdrawn.
func (c *Conn) Call(ctx context.Context, method string, params any, onItem func(json.RawMessage)) (json.RawMessage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // so that a frame after the response cannot block Serve
	id, frames := `"`+rand.Text()+`"`, make(chan wire.Frame)
	c.pending.Store(id, func(frame wire.Frame) {
		select {
		case frames <- frame:
		case <-ctx.Done():
		}
	})
	defer c.pending.Delete(id)
	write(wire.Message{ID: []byte(id), Method: method, Params: params})
	for {
		select {
		case <-ctx.Done():
			write(wire.Message{ID: []byte(id), Method: wire.MethodWithdraw})
			return nil, ctx.Err()
		case frame := <-frames:
			if frame.Method == "" {
				return resultOf(frame.RPC)
			} else if onItem != nil {
				onItem(frame.Params)
			}
		}
	}
}

func resultOf(response *wire.RPC) (json.RawMessage, error) {
	if response.Error == nil {
		return response.Result, nil
	}
	refusal := new(messages.RPCError)
	return nil, errors.Join(wire.Decode(response.Error, refusal), refusal)
}

// Respond answers a request with result, or with err if there is one. A notification gets no answer.
func Respond(to wire.Frame, result any, err error) {
	if to.RPC == nil {
		return
	}
	response := wire.Message{ID: to.RPC.ID, Result: result}
	if refusal, ok := errors.AsType[*messages.RPCError](err); ok {
		response = wire.Message{ID: to.RPC.ID, Error: (*wire.Error)(refusal)}
	} else if err != nil {
		response = wire.Message{ID: to.RPC.ID, Error: &wire.Error{Code: wire.CodeInternal, Message: err.Error()}}
	}
	write(response)
}

// Notify sends a notification.
func Notify(method string, params any) { write(wire.Message{Method: method, Params: params}) }

func write(m wire.Message) {
	line, err := m.Line()
	if err != nil {
		panic(err)
	}
	_, _ = os.Stdout.Write(line) // os.File serializes writes; the error is ignored because a script may have closed stdout
}

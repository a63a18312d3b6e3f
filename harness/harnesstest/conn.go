package harnesstest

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

// A conn is a runtime's end of the protocol, on stdin and stdout. The zero conn
// is ready for use, and is safe for concurrent use.
type conn struct {
	pending sync.Map // for each request's id, the channel that takes its response
}

// serve passes the host's requests and notifications to handle, in order, until stdin ends.
func (c *conn) serve(handle func(wire.Frame)) {
	framer, buf := wire.NewFramer(math.MaxInt), make([]byte, 64<<10)
	for {
		n, err := os.Stdin.Read(buf)
		frames, _ := framer.Append(nil, buf[:n]) // the framer has no size limit, so this cannot fail
		for _, frame := range frames {
			if frame.RPC == nil || frame.Method != "" {
				handle(frame)
			} else if response, ok := c.pending.LoadAndDelete(string(frame.RPC.ID)); ok {
				response.(chan *wire.RPC) <- frame.RPC
			}
		}
		if err != nil {
			return
		}
	}
}

// call sends the host a request, and waits for its result. If ctx ends, the request is withdrawn.
func (c *conn) call(ctx context.Context, method string, params any) (json.RawMessage, error) {
	id, response := `"`+rand.Text()+`"`, make(chan *wire.RPC, 1)
	c.pending.Store(id, response)
	write(wire.Message{ID: []byte(id), Method: method, Params: params})
	select {
	case rpc := <-response:
		return resultOf(rpc)
	case <-ctx.Done():
		c.pending.Delete(id)
		write(wire.Message{ID: []byte(id), Method: wire.MethodWithdraw})
		return nil, ctx.Err()
	}
}

func resultOf(response *wire.RPC) (json.RawMessage, error) {
	if response.Error == nil {
		return response.Result, nil
	}
	refusal := new(messages.RPCError)
	return nil, errors.Join(wire.Decode(response.Error, refusal), refusal)
}

// respond answers a request with result, or with err if there is one. A notification gets no answer.
func respond(to wire.Frame, result any, err error) {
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

func write(m wire.Message) {
	line, err := m.Line()
	if err != nil {
		panic(err)
	}
	_, _ = os.Stdout.Write(line) // os.File serializes writes; the error is ignored because a script may have closed stdout
}

package actors

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A call is a request that awaits its response.
type call struct {
	id      int64
	out     *outgoing
	unsent  bool // out was withdrawn
	timeout alarm
	then    func(result []byte, err error)
}

// withdraw reports whether the request was never written, and never will be.
func (c *call) withdraw() bool {
	c.unsent = c.unsent || c.out.withdraw()
	return c.unsent
}

// call sends a request. Unless it is forgotten first, then is called once, in a later message.
func (r *runtimeActor) call(method string, params any, timeout time.Duration, then func([]byte, error)) *call {
	return r.send(wire.Message{ID: strconv.AppendInt(nil, r.lastID+1, 10), Method: method, Params: params}, timeout, then)
}

// send is call for any message. One without an id is complete once it is written.
func (r *runtimeActor) send(m wire.Message, timeout time.Duration, then func([]byte, error)) *call {
	r.lastID++
	line, err := m.Line()
	c := &call{id: r.lastID, out: newOutgoing(line), then: then}
	r.calls[c.id] = c
	if err != nil {
		r.self.post(continuation(func() { r.resolve(c, nil, fmt.Errorf("%w: %w", messages.ErrInvalid, err)) }))
		return c
	}
	if m.ID == nil {
		c.out.confirm = continuation(func() { r.resolve(c, nil, nil) })
	}
	method := m.Method // and not m, whose params may be large
	c.timeout.set(r.self, timeout, func() {
		r.probe.suspect = true
		r.resolve(c, nil, &messages.RequestTimeoutError{Method: method, Timeout: timeout, Stderr: r.process.Stderr()})
	})
	r.ctx.Send(r.writer, c.out)
	return c
}

func (r *runtimeActor) resolve(c *call, result []byte, err error) {
	if r.forget(c) {
		c.then(result, err)
	}
}

// forget drops a call, and reports whether it was pending.
func (r *runtimeActor) forget(c *call) bool {
	if r.calls[c.id] == nil {
		return false
	}
	delete(r.calls, c.id)
	c.timeout.stop()
	c.withdraw()
	return true
}

func (r *runtimeActor) failCalls(err error) {
	for _, c := range slices.Collect(maps.Values(r.calls)) { // a copy: what they go on to may make new ones
		r.resolve(c, nil, err)
	}
}

// respond pairs a response with its call. One to an unknown id is skipped.
func (r *runtimeActor) respond(response *wire.RPC) {
	id, _ := strconv.ParseInt(string(response.ID), 10, 64)
	c := r.calls[id]
	switch {
	case c == nil:
	case response.Error == nil:
		r.resolve(c, response.Result, nil)
	default:
		refusal := new(messages.RPCError)
		if wire.Decode(response.Error, refusal) != nil {
			r.resolve(c, nil, &messages.ProtocolError{Reason: "an error response is malformed", Payload: response.Error})
			return
		}
		r.resolve(c, nil, refusal)
	}
}

// request serves a host's own request.
func (r *runtimeActor) request(m *messages.Request, from caller[messages.Response]) {
	r.whenReady(func(err error) {
		if err = cmp.Or(contextErr(m.Context), err); err != nil {
			from.reply(&messages.Response{Err: err})
			return
		}
		var unwatch func() bool
		then := func(result []byte, err error) {
			unwatch()
			from.reply(&messages.Response{Result: result, Err: err})
		}
		var params any
		if m.Params != nil {
			params = m.Params
		}
		var c *call
		if timeout := cmp.Or(m.Timeout, r.cfg.RequestTimeout); m.Notify {
			c = r.send(wire.Message{Method: m.Method, Params: params}, timeout, then)
		} else {
			c = r.call(m.Method, params, timeout, then)
		}
		unwatch = r.self.whenDone(m.Context, continuation(func() { r.resolve(c, nil, m.Context.Err()) }))
	})
}

// unknownMethod reports whether err is how a runtime refuses a method that it lacks.
func unknownMethod(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && (refusal.Code == wire.CodeMethodNotFound ||
		strings.HasPrefix(refusal.Message, "unknown") && strings.Contains(refusal.Message, "method"))
}

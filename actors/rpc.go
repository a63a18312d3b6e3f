package actors

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// An rpc pairs the requests sent to one process with their responses. It gives
// each an id and a timeout, and knows whether it was ever written. It is safe
// for concurrent use.
type rpc struct {
	write  func(*outgoing) // queues a line for the process; it does not block
	stderr func() string
	lastID atomic.Int64

	mu          sync.Mutex
	state       rpcState
	err         error // why it was closed
	pending     map[int64]*request
	lastTimeout time.Time
}

type rpcState int

const (
	rpcOpen rpcState = iota
	// rpcHeld means that the process is being ended. Requests are no longer
	// written, and wait for close, which knows how the process ended.
	rpcHeld
	rpcClosed
)

// A request is one that was given to an rpc.
type request struct {
	id   int64
	kind requestKind
	line *outgoing
	// done is called exactly once, from any goroutine. It must not block.
	done func(result []byte, err error)
	// stop ends the timeout and the watch on the context.
	stop func()
}

type requestKind int

const (
	ordinaryRequest requestKind = iota
	shutdownRequest
	notification // it has no id on the wire, and ends when it is written
)

func newRPC(write func(*outgoing), stderr func() string) *rpc {
	return &rpc{write: write, stderr: stderr, pending: map[int64]*request{}}
}

// call sends a request and waits for its result. An actor calls it only on a goroutine.
func (c *rpc) call(ctx context.Context, method string, params any, timeout time.Duration) (result []byte, err error) {
	finished := make(chan struct{})
	c.start(ctx, method, params, timeout, func(r []byte, e error) {
		result, err = r, e
		close(finished)
	})
	<-finished
	return result, err
}

// start sends a request, and calls done with its result.
func (c *rpc) start(ctx context.Context, method string, params any, timeout time.Duration, done func([]byte, error)) *request {
	return c.send(ctx, &request{done: done}, wire.Message{Method: method, Params: params}, timeout)
}

// shutdown is start for the shutdown request, which is sent even after hold or close.
func (c *rpc) shutdown(ctx context.Context, timeout time.Duration, done func([]byte, error)) {
	c.send(ctx, &request{kind: shutdownRequest, done: done}, wire.Message{Method: wire.MethodShutdown}, timeout)
}

// notify sends a notification, and calls done once it is written.
func (c *rpc) notify(ctx context.Context, method string, params any, timeout time.Duration, done func([]byte, error)) *request {
	return c.send(ctx, &request{kind: notification, done: done}, wire.Message{Method: method, Params: params}, timeout)
}

func (c *rpc) send(ctx context.Context, r *request, m wire.Message, timeout time.Duration) *request {
	r.id, r.line = c.lastID.Add(1), new(outgoing)
	if r.kind == notification {
		r.line.confirm = r.id
	} else {
		m.ID = strconv.AppendInt(nil, r.id, 10)
	}
	var err error
	if r.line.line, err = m.Line(); err != nil {
		err = fmt.Errorf("%w: %w", messages.ErrInvalid, err)
	} else if err = ctx.Err(); err == nil {
		err = c.register(ctx, r, m.Method, timeout)
	}
	if err != nil {
		r.line.markUnsent()
		r.done(nil, err)
		return r
	}
	c.write(r.line) // the Writer skips a line that was withdrawn
	return r
}

func (c *rpc) register(ctx context.Context, r *request, method string, timeout time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case r.kind == shutdownRequest:
	case c.state == rpcClosed:
		return driver.Unsent(c.err)
	case c.state == rpcHeld:
		r.line.withdraw()
	}
	id := r.id
	countdown := startCountdown(timeout, func() { c.timeOut(id, method, timeout) })
	unwatch := context.AfterFunc(ctx, func() { c.finish(id, nil, ctx.Err()) })
	r.stop = func() { countdown.stop(); unwatch() }
	c.pending[id] = r
	return nil
}

func (c *rpc) timeOut(id int64, method string, timeout time.Duration) {
	c.mu.Lock()
	c.lastTimeout = time.Now()
	r := c.pending[id]
	held := r != nil && c.state == rpcHeld && r.line.withdraw()
	c.mu.Unlock()
	if held {
		return // close will fail it as unsent, so that it can go to another process
	}
	c.finish(id, nil, &messages.RequestTimeoutError{Method: method, Timeout: timeout, Stderr: c.stderr()})
}

// finish ends a request, unless it has ended already.
func (c *rpc) finish(id int64, result []byte, err error) {
	if r := c.forget(id); r != nil {
		r.done(result, err)
	}
}

// forget drops a request without calling its done. If it has not been written
// yet, it never will be. It returns nil for a request that is not pending.
func (c *rpc) forget(id int64) *request {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.pending[id]
	if r != nil {
		delete(c.pending, id)
		r.stop()
		r.line.withdraw()
	}
	return r
}

// deliver ends the request that a response answers. One with an unknown id is skipped.
func (c *rpc) deliver(response *wire.RPC) {
	id, _ := strconv.ParseInt(string(response.ID), 10, 64) // no request has the id 0
	if response.Error == nil {
		c.finish(id, response.Result, nil)
		return
	}
	refusal := new(messages.RPCError)
	if wire.Decode(response.Error, refusal) != nil {
		c.finish(id, nil, &messages.ProtocolError{Reason: "an error response is malformed", Payload: response.Error})
		return
	}
	c.finish(id, nil, refusal)
}

// hold stops writing requests, because the process is being ended. Those that
// were written can still be answered.
func (c *rpc) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == rpcOpen {
		c.state = rpcHeld
		for _, r := range c.pending {
			r.line.withdraw()
		}
	}
}

// close fails the pending requests with err, and all later ones.
func (c *rpc) close(err error) {
	c.mu.Lock()
	c.state, c.err = rpcClosed, err
	ids := slices.Sorted(maps.Keys(c.pending))
	c.mu.Unlock()
	for _, id := range ids {
		switch r := c.forget(id); {
		case r == nil:
		case r.line.withdraw():
			r.done(nil, driver.Unsent(err))
		default:
			r.done(nil, err)
		}
	}
}

func (c *rpc) isOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state == rpcOpen
}

// timedOutSince reports whether any request has timed out after t.
func (c *rpc) timedOutSince(t time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastTimeout.After(t)
}

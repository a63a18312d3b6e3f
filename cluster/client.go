package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// defaultParallel is how many runs a fan-out keeps going without [harness.WithParallel].
// It is large because a cluster's capacity changes, and a run that waits costs little.
const defaultParallel = 1024

// A Client runs prompts on a cluster's nodes. It is safe for concurrent use.
//
// A run waits for a node to have room until its context ends, even while there is no node at all.
type Client struct {
	harness.Runner
	conn     *connection
	waitList *waitList
	sessions sessionLocks
	runs     atomic.Int64 // unfinished
	maxRuns  int64

	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	accepting context.Context // ends at Drain or Close
	drain     context.CancelFunc
}

var _ harness.Runner = (*Client)(nil)

// Connect returns a client of the cluster on conn. ctx bounds only the start.
func Connect(ctx context.Context, conn *nats.Conn, cfg Config) (*Client, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	c := &Client{maxRuns: int64(cfg.QueuedRuns)}
	if c.conn, err = openCluster(ctx, conn, cfg); err != nil {
		return nil, err
	}
	if c.waitList, err = newWaitList(c.conn); err != nil {
		return nil, err
	}
	c.Runner = harness.NewRunner(backend{c}, defaultParallel)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.accepting, c.drain = context.WithCancel(c.ctx)
	return c, nil
}

// Drain fails the runs that still wait for a node, and all later ones, with
// [harness.ErrClosed] and [harness.ErrNotSent]. Those that have a node go on.
func (c *Client) Drain() { c.drain() }

// Close cancels the runs in flight, which fail with [harness.ErrClosed]. It may be called again.
//
// Sessions stay with their nodes, and the NATS connection stays open. Let the runs return
// before you close the connection, or their nodes go on working for [Config.Timeout].
func (c *Client) Close() error {
	c.cancel()
	c.waitList.close()
	return nil
}

// backend is a Client as a [harness.Backend]. It keeps Call out of Client's methods.
type backend struct{ *Client }

func (c backend) Call(ctx context.Context, call messages.Call) (messages.Outcome, error) {
	result, err := c.call(ctx, call)
	return messages.Outcome{Result: result}, err
}

func (c backend) call(ctx context.Context, call messages.Call) (*messages.Result, error) {
	if call.Request.Close {
		return nil, c.closeSession(ctx, call)
	}
	if _, err := call.Request.Check(); err != nil {
		return nil, messages.NotSent(err)
	}
	defer c.runs.Add(-1)
	if c.runs.Add(1) > c.maxRuns && !call.Request.WaitForRoom {
		return nil, messages.NotSent(fmt.Errorf("%w: QueuedRuns is %d", harness.ErrOverloaded, c.maxRuns))
	}
	return c.send(ctx, call)
}

func (c *Client) closeSession(ctx context.Context, call messages.Call) error {
	if id := call.Request.SessionID; id == "" || wire.CheckSessionID(id) != nil {
		return nil // no session by that name can be open
	}
	if _, err := c.send(ctx, call); !errors.Is(err, harness.ErrClosed) {
		return err
	}
	return nil
}

// send tries one node after another, until one may have acted on the request.
func (c *Client) send(caller context.Context, call messages.Call) (*messages.Result, error) {
	request, err := encodeRequest(caller, call)
	if err != nil {
		return nil, messages.NotSent(err)
	}
	accepting := c.accepting
	if call.Request.Close {
		accepting = c.ctx // a client that is draining can still close sessions
	}
	ctx, cancel := contextUntil(caller, c.ctx)
	defer cancel()
	waiting, stopWaiting := contextUntil(ctx, accepting) // for the steps before a node has the request
	defer stopWaiting()
	// causeOr returns the error that a local Harness gives when the caller or the client ends a run, or else err.
	causeOr := func(err error) error {
		if caller.Err() != nil {
			return caller.Err()
		} else if accepting.Err() != nil {
			return harness.ErrClosed
		}
		return err
	}
	if err := causeOr(nil); err != nil {
		return nil, messages.NotSent(err)
	}
	if id := call.Request.SessionID; id != "" {
		unlock, err := c.sessions.lock(waiting, id)
		if err != nil {
			return nil, messages.NotSent(causeOr(err))
		}
		defer unlock()
	}

	for retrying := false; ; retrying = true {
		opened, err := c.openCall(waiting, call.Request, retrying)
		switch {
		case errors.Is(err, errElsewhere):
		case err != nil:
			return nil, messages.NotSent(causeOr(err))
		case opened == nil:
			return nil, nil
		default:
			result, err := opened.run(ctx, call, request)
			if errors.Is(err, errInterrupted) {
				return result, causeOr(err)
			} else if !errors.Is(err, errElsewhere) {
				return result, err
			}
		}
		sleep(waiting, c.conn.retryDelay())
		if err := causeOr(nil); err != nil {
			return nil, messages.NotSent(err)
		}
	}
}

func encodeRequest(ctx context.Context, call messages.Call) ([]byte, error) {
	req := request{Call: call.Request, Observe: call.Observe != nil, Trace: propagation.MapCarrier{}}
	if call.Handle == nil {
		req.Call.Serves = nil // as on a local Harness, the node's own handlers then answer
	}
	propagation.TraceContext{}.Inject(ctx, req.Trace)
	body, err := marshal(req)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", harness.ErrInvalid, err)
	} else if len(body) > maxClientRecord {
		return nil, &harness.LimitError{Limit: "a cluster's prompt size", Max: maxClientRecord}
	}
	return body, nil
}

// openCall opens a call on the session's owner, or else on a node with room.
// It returns nil for a request to close a session that has no owner.
func (c *Client) openCall(ctx context.Context, req messages.CallRequest, retrying bool) (opened *clientCall, err error) {
	var owner string
	if req.SessionID != "" {
		if owner, err = c.conn.owner(ctx, req.SessionID); err != nil {
			return nil, err
		}
	}
	switch {
	case owner != "" && req.Close:
		return dial(ctx, c.conn, owner, opOpenNoSlot)
	case owner != "":
		return dial(ctx, c.conn, owner, opOpen)
	case req.Close:
		return nil, nil
	default:
		return c.waitList.wait(ctx, retrying)
	}
}

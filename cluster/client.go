package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/contexts"
	"github.com/troupe/troupe/internal/keyed"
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
	// sessions makes the runs on one session go one at a time, in the order of their calls.
	// They wait here and not on the node, so that losing the node does not fail them.
	sessions keyed.Locks
	// lastNodes has the lease that answered each session's last run.
	lastNodes        recentMap[string]
	runs             atomic.Int64 // unfinished
	backlog          backlog
	backlogQuestions *nats.Subscription

	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	accepting context.Context // ends at Drain or Close
	drain     context.CancelFunc
}

var _ harness.Runner = (*Client)(nil)

// Connect returns a client of the cluster on conn. ctx bounds only the start.
func Connect(ctx context.Context, conn *nats.Conn, cfg Config) (_ *Client, err error) {
	c := new(Client)
	if c.conn, err = openCluster(ctx, conn, cfg); err != nil {
		return nil, err
	}
	if c.backlogQuestions, err = conn.Subscribe(c.conn.backlogSubject(), c.backlog.report); err != nil {
		return nil, err
	}
	if c.waitList, err = newWaitList(c.conn); err != nil {
		return nil, errors.Join(err, c.backlogQuestions.Unsubscribe())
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
// It returns once their nodes have confirmed that, or have had a fifth of [Config.Timeout] to do so.
// Sessions stay with their nodes, and the NATS connection stays open.
func (c *Client) Close() error {
	c.cancel()
	c.waitList.close()
	_ = c.backlogQuestions.Unsubscribe() // it fails only if the subscription has already ended
	c.conn.callsInFlight.Lock()
	defer c.conn.callsInFlight.Unlock()
	return nil
}

// backend is a Client as a [harness.Backend]. It keeps Call out of Client's methods.
type backend struct{ *Client }

func (c backend) Call(ctx context.Context, call messages.Call) (out messages.Outcome, err error) {
	if call.Request.Close {
		return out, c.closeSession(ctx, call)
	} else if call.Request.Store != nil {
		return c.askStore(ctx, call)
	}
	if _, err := call.Request.Check(); err != nil {
		return out, messages.NotSent(err)
	}
	if part := localPart(call.Request.Agent); part != "" {
		return out, messages.NotSent(fmt.Errorf("%w: an agent's %s cannot be sent to a node", errors.ErrUnsupported, part))
	}
	defer c.runs.Add(-1)
	if limit := c.conn.config.QueuedRuns; c.runs.Add(1) > int64(limit) && !call.Request.WaitForRoom {
		return out, messages.NotSent(fmt.Errorf("%w: QueuedRuns is %d", harness.ErrOverloaded, limit))
	}
	return c.send(ctx, call)
}

// localPart names a part of an agent that works only in this process, or returns "".
func localPart(agent *messages.Agent) string {
	if agent == nil {
		return ""
	}
	for _, subagent := range agent.Subagents {
		if part := localPart(subagent); part != "" {
			return part
		}
	}
	switch {
	case agent.AroundModel != nil || agent.AroundTool != nil:
		return "AroundModel or AroundTool"
	case agent.Endpoint.HTTPClient != nil, slices.ContainsFunc(agent.Fallbacks, func(f messages.Fallback) bool { return f.Endpoint.HTTPClient != nil }):
		return "HTTPClient"
	}
	return ""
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

func (c *Client) askStore(ctx context.Context, call messages.Call) (out messages.Outcome, err error) {
	if id := call.Request.SessionID; id != "" {
		if err := wire.CheckSessionID(id); err != nil {
			return out, fmt.Errorf("%w: %w", harness.ErrInvalid, err)
		}
	}
	out, err = c.send(ctx, call)
	if op := call.Request.Store.Op; errors.Is(err, ErrNodeLost) && (op == messages.OpHistory || op == messages.OpList) {
		return c.send(ctx, call) // reading twice does no harm
	}
	return out, err
}

// send tries one node after another, until one may have acted on the request.
func (c *Client) send(caller context.Context, call messages.Call) (none messages.Outcome, _ error) {
	req := call.Request
	request, err := encodeRequest(caller, call)
	if err != nil {
		return none, messages.NotSent(err)
	}
	accepting := c.accepting
	if req.Close || req.Nested {
		accepting = c.ctx // a client that is draining can still close sessions, and finish its runs
	}
	ctx, cancel := contexts.Until(caller, c.ctx)
	defer cancel()
	waiting, stopWaiting := contexts.Until(ctx, accepting) // for the steps before a node has the request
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
		return none, messages.NotSent(err)
	}
	leaveBacklog := c.backlog.add(req)
	defer func() { leaveBacklog() }()
	if req.SessionID != "" && (req.Store == nil || req.Store.Op == messages.OpDelete || req.Store.Op == messages.OpImport) { // reading waits for no run
		unlock, err := c.sessions.Lock(waiting, req.SessionID)
		if err != nil {
			return none, messages.NotSent(causeOr(err))
		}
		defer unlock()
	}

	for retrying := false; ; retrying = true {
		opened, err := c.openCall(waiting, req, retrying)
		switch {
		case errors.Is(err, errElsewhere):
		case errors.Is(err, errNoOwner):
			return none, causeOr(c.closeEverywhere(ctx, call, request))
		case err != nil:
			return none, messages.NotSent(causeOr(err))
		default:
			opened.onReady = leaveBacklog
			out, err := opened.run(ctx, call, request)
			if req.SessionID != "" && isRun(req) {
				c.rememberNode(req.SessionID, opened.leaseID, err)
			}
			if errors.Is(err, errInterrupted) {
				return out, causeOr(err)
			} else if !errors.Is(err, errElsewhere) {
				return out, err
			}
			leaveBacklog()
			leaveBacklog = c.backlog.add(req)
		}
		sleep(waiting, c.conn.retryDelay())
		if err := causeOr(nil); err != nil {
			return none, messages.NotSent(err)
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

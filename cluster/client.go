package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// defaultParallel is a fan-out's width without [harness.WithParallel]. A
// cluster's capacity comes and goes, and a run that waits costs little.
const defaultParallel = 1024

// A Client runs prompts on a cluster's nodes. It is safe for concurrent use.
//
// A run waits, until its context ends, for a node to have room: also while there is no node at all.
type Client struct {
	harness.Runner
	fabric  *fabric
	line    *line
	turns   turns
	runs    atomic.Int64
	maxRuns int64

	life   context.Context
	stop   context.CancelFunc
	intake context.Context // ends first, when it places no more runs
	drain  context.CancelFunc
}

var _ harness.Runner = (*Client)(nil)

// Connect returns a client of the cluster on conn. ctx bounds only the start.
func Connect(ctx context.Context, conn *nats.Conn, cfg Config) (*Client, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, err
	}
	c := &Client{maxRuns: int64(cfg.QueuedRuns)}
	if c.fabric, err = weave(ctx, conn, cfg); err != nil {
		return nil, err
	}
	if c.line, err = newLine(c.fabric); err != nil {
		return nil, err
	}
	c.Runner = harness.NewRunner(backend{c}, defaultParallel)
	c.life, c.stop = context.WithCancel(context.Background())
	c.intake, c.drain = context.WithCancel(c.life)
	return c, nil
}

// Drain fails the runs that still wait for a node, and all later ones, with
// [harness.ErrClosed] and [harness.ErrNotSent]. Those that have a node go on.
func (c *Client) Drain() { c.drain() }

// Close cancels the runs in flight, which fail with [harness.ErrClosed]. Sessions
// stay with their nodes, and the connection stays open: let the runs return before
// you close it, or their nodes work on until they miss this client. It may be called again.
func (c *Client) Close() error {
	c.stop()
	c.line.close()
	return nil
}

// backend is a Client as a [harness.Backend].
type backend struct{ *Client }

func (c backend) Call(ctx context.Context, call messages.Call) (*messages.Result, error) {
	prompt := call.Request.Prompt
	if call.Request.Close {
		return nil, c.closeSession(ctx, prompt.SessionID)
	}
	if _, err := prompt.Check(); err != nil {
		return nil, notSent(err)
	}
	defer c.runs.Add(-1)
	if c.runs.Add(1) > c.maxRuns && !prompt.WaitForRoom {
		return nil, notSent(fmt.Errorf("%w: QueuedRuns is %d", harness.ErrOverloaded, c.maxRuns))
	}
	return c.send(ctx, prompt.SessionID, request{Prompt: &prompt, Observe: call.Observe != nil}, call.Observe)
}

func (c *Client) closeSession(ctx context.Context, id string) error {
	if _, err := (&messages.Prompt{SessionID: id, Content: []harness.Block{harness.Text(".")}}).Check(); err != nil || id == "" {
		return nil // no session by that name can be open
	}
	_, err := c.send(ctx, id, request{Close: id}, nil)
	if errors.Is(err, harness.ErrClosed) {
		return nil
	}
	return err
}

// send carries a request to one node after another, until one may have acted on it.
func (c *Client) send(caller context.Context, sessionID string, req request, observe func(harness.Notification) error) (*messages.Result, error) {
	body, err := marshal(req)
	if err != nil {
		return nil, notSent(fmt.Errorf("%w: %w", harness.ErrInvalid, err))
	} else if len(body) > maxRequest {
		return nil, notSent(&harness.LimitError{Limit: "a cluster's prompt size", Max: maxRequest})
	}
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	placing, stopPlacing := context.WithCancel(ctx)
	defer stopPlacing()
	intake := c.intake
	if req.Prompt == nil {
		intake = c.life // sessions are still closed while it drains
	}
	defer context.AfterFunc(intake, stopPlacing)()
	// cause names what ended ctx as a local harness would, and otherwise returns err.
	cause := func(err error) error {
		if caller.Err() != nil {
			return caller.Err()
		} else if intake.Err() != nil {
			return harness.ErrClosed
		}
		return err
	}
	if err := cause(nil); err != nil {
		return nil, notSent(err)
	}
	if sessionID != "" {
		release, err := c.turns.take(placing, sessionID)
		if err != nil {
			return nil, notSent(cause(err))
		}
		defer release()
	}

	for again := false; ; again = true {
		remote, err := c.place(placing, sessionID, req, again)
		switch {
		case errors.Is(err, errElsewhere):
		case err != nil:
			return nil, notSent(cause(err))
		case remote == nil:
			return nil, nil
		default:
			result, err := remote.perform(ctx, req, body, observe)
			if errors.Is(err, errInterrupted) {
				return result, cause(err)
			} else if !errors.Is(err, errElsewhere) {
				return result, err
			}
		}
		sleep(placing, c.fabric.pause())
		if err := cause(nil); err != nil {
			return nil, notSent(err)
		}
	}
}

// place gets a call on the session's owner, or else on a node with room. A
// session that is to be closed and has no owner needs none.
func (c *Client) place(ctx context.Context, sessionID string, req request, again bool) (remote *remoteCall, err error) {
	var owner string
	if sessionID != "" {
		if owner, err = c.fabric.owner(ctx, sessionID); err != nil {
			return nil, err
		}
	}
	switch closing := req.Prompt == nil; {
	case owner != "" && closing:
		return dial(ctx, c.fabric, owner, opOpenIdle)
	case owner != "":
		return dial(ctx, c.fabric, owner, opOpen)
	case closing:
		return nil, nil
	default:
		return c.line.wait(ctx, again)
	}
}

package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/troupe/troupe/messages"
)

// errNoOwner means that no one node has the session that is to be closed.
var errNoOwner = errors.New("the session has no owner")

// openCall opens a call on the session's owner, or else on any node that can serve the request.
func (c *Client) openCall(ctx context.Context, req messages.CallRequest, retrying bool) (opened *clientCall, err error) {
	var owner string
	if req.SessionID != "" {
		if owner, err = c.conn.owner(ctx, req.SessionID); err != nil {
			return nil, err
		}
	}
	switch {
	case owner != "" && isRun(req) && !req.Nested:
		return dial(ctx, c.conn, owner, opOpen)
	case owner != "":
		return dial(ctx, c.conn, owner, opOpenNoSlot)
	case req.Close:
		return nil, errNoOwner
	case req.Store != nil, req.Nested: // the runs that hold the slots may be waiting for a nested one
		return c.dialAny(ctx)
	}
	if last, ok := c.lastNodes.get(req.SessionID); ok && !retrying {
		// That node may still have the session open, and need not read its log again.
		brief, cancel := context.WithTimeout(ctx, 2*c.conn.retryDelay())
		defer cancel()
		if opened, err := dial(brief, c.conn, last, opOpenNow); err == nil {
			return opened, nil
		}
	}
	return c.waitList.wait(ctx, req.Tenant, retrying)
}

func isRun(req messages.CallRequest) bool { return !req.Close && req.Store == nil }

// dialAny opens a call that needs no slot, on a node of the server's choosing.
func (c *Client) dialAny(ctx context.Context) (*clientCall, error) {
	opened, err := dial(ctx, c.conn, anyLease, opOpenNoSlot)
	if errors.Is(err, errElsewhere) && !c.conn.nats.IsConnected() {
		// The caller goes on waiting for a node, but only while the cluster is within reach.
		if _, err := c.conn.liveLeases(ctx); err != nil {
			return nil, err
		}
	}
	return opened, err
}

// closeEverywhere closes a session on each node with a shared store, since any of them may have it open.
func (c *Client) closeEverywhere(ctx context.Context, call messages.Call, request []byte) error {
	leases, err := c.conn.liveLeases(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(leases, func(_ string, entry leaseEntry) bool { return !entry.Node.SharedStore })
	_, err = inParallel(slices.Collect(maps.Keys(leases)), func(leaseID string) (out messages.Outcome, err error) {
		opened, err := dial(ctx, c.conn, leaseID, opOpenNoSlot)
		if err == nil {
			out, err = opened.run(ctx, call, request)
		}
		if ctx.Err() == nil && (errors.Is(err, errElsewhere) || errors.Is(err, ErrNodeLost)) {
			err = nil // that node is leaving, or gone
		}
		return out, err
	})
	return err
}

// rememberNode makes a session's next run try the same node first, unless this one failed.
func (c *Client) rememberNode(sessionID, leaseID string, err error) {
	if err == nil {
		c.lastNodes.put(sessionID, leaseID)
	} else {
		c.lastNodes.delete(sessionID)
	}
}

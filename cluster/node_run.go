package cluster

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// serveCall serves a call's request, and sends the outcome.
func (n *Node) serveCall(m *membership, c *nodeCall, need slotNeed) {
	result, err := n.serveRequest(m, c, need)
	c.in.close()
	var out outcome
	switch stopped := m.ctx.Err() != nil; {
	case errors.Is(err, errElsewhere), stopped && errors.Is(err, harness.ErrNotSent):
		out.Elsewhere = true
	case stopped && (errors.Is(err, context.Canceled) || errors.Is(err, harness.ErrClosed)):
		out.Result, out.Err = result, messages.EncodeError(&nodeLostError{n.id, "stopped its work: " + context.Cause(m.ctx).Error()})
	default:
		out.Result, out.Err = result, messages.EncodeError(err)
	}
	body, _ := marshal(out) // a Result without its history, and an encoded error, always marshal
	c.out.add(recordOutcome, 0, body)
}

// serveRequest waits for a slot, asks the client for the request, and carries it out.
func (n *Node) serveRequest(m *membership, c *nodeCall, need slotNeed) (*messages.Result, error) {
	if need == slotLater {
		select {
		case n.slots <- struct{}{}:
		case <-n.accepting.Done():
			return nil, errElsewhere
		case <-c.ctx.Done():
			return nil, errElsewhere
		}
	}
	if need != slotNever {
		defer n.releaseSlot()
	}

	c.out.add(recordReady, 0)
	first, err := c.in.next(c.ctx)
	if c.ctx.Err() != nil {
		return nil, errElsewhere
	} else if err != nil {
		return nil, messages.NotSent(err)
	}
	req, err := decodeRequest(first)
	if err != nil {
		return nil, messages.NotSent(err)
	}
	ctx := propagation.TraceContext{}.Extract(c.ctx, req.Trace)
	if req.Call.Close {
		return nil, n.closeSession(ctx, m, req.Call)
	}
	return n.runPrompt(ctx, m, c, req)
}

func (n *Node) runPrompt(ctx context.Context, m *membership, c *nodeCall, req request) (*messages.Result, error) {
	sessionID := req.Call.SessionID
	if sessionID != "" {
		o, err := n.claimSession(ctx, m, sessionID)
		if err != nil {
			return nil, messages.NotSent(err)
		}
		req.Call.MustResume = req.Call.MustResume || o.Inherited
	}
	// If the process was paused, the lease may have expired before the renewing goroutine has noticed.
	if m.timeLeft() <= 0 {
		return nil, errElsewhere
	}
	result, err := relayCall(ctx, harness.BackendOf(n.harness), req, c.in, c.out)
	notSent := errors.Is(err, harness.ErrNotSent)
	if !notSent {
		m.neverRan.Delete(sessionID)
	}
	if ctx.Err() == nil && (notSent || errors.Is(err, harness.ErrClosed)) {
		if room := n.checkHarness(err); !room.Ready && notSent && sessionID == "" && isStartFailure(err) {
			return nil, errElsewhere
		}
	}
	return result, err
}

// isStartFailure reports whether err is of a kind that a runtime gives when it cannot start.
func isStartFailure(err error) bool {
	return slices.Contains([]string{"launch", "transport_closed", "timeout", "rpc", "protocol"}, harness.ErrorKind(err))
}

// claimSession claims a session once in a membership. Its record cannot change while the lease lasts.
func (n *Node) claimSession(ctx context.Context, m *membership, sessionID string) (ownership, error) {
	n.mu.Lock()
	o, owned := m.owned[sessionID]
	n.mu.Unlock()
	if owned {
		return o, nil
	}
	o, err := m.claim(ctx, sessionID)
	if err == nil {
		n.mu.Lock()
		m.owned[sessionID] = o
		n.mu.Unlock()
	}
	return o, err
}

// closeSession closes a session in the Harness. The node stays its owner, because the log may be on this machine only.
func (n *Node) closeSession(ctx context.Context, m *membership, req messages.CallRequest) error {
	n.mu.Lock()
	o, owned := m.owned[req.SessionID]
	delete(m.owned, req.SessionID) // before closing, so that a run that comes meanwhile puts it back
	n.mu.Unlock()
	_, err := harness.BackendOf(n.harness).Call(ctx, messages.Call{Request: req})
	if err != nil && owned {
		n.mu.Lock()
		m.owned[req.SessionID] = o
		n.mu.Unlock()
	}
	if m.ctx.Err() != nil {
		return nil // leave closes it
	}
	return err
}

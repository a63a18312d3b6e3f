package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/messages"
)

// serveCall serves a call's request, and sends the outcome.
func (n *Node) serveCall(m *membership, c *nodeCall, need slotNeed) {
	result, err := n.serveRequest(m, c, need)
	c.in.close()
	out := outcome{Outcome: result}
	switch stopped := m.ctx.Err() != nil; {
	case errors.Is(err, errElsewhere), stopped && errors.Is(err, harness.ErrNotSent):
		out = outcome{Elsewhere: true}
	case stopped && (errors.Is(err, context.Canceled) || errors.Is(err, harness.ErrClosed)):
		out.Err = messages.EncodeError(&nodeLostError{n.id, "stopped its work: " + context.Cause(m.ctx).Error()})
	default:
		out.Err = messages.EncodeError(err)
	}
	body, _ := marshal(out) // a Result without its history, and an encoded error, always marshal
	c.out.add(recordOutcome, 0, body)
}

// serveRequest waits for a slot, asks the client for the request, and carries it out.
func (n *Node) serveRequest(m *membership, c *nodeCall, need slotNeed) (none messages.Outcome, _ error) {
	if need == slotLater {
		select {
		case n.slots <- struct{}{}:
		case <-n.accepting.Done():
			return none, errElsewhere
		case <-c.ctx.Done():
			return none, errElsewhere
		}
	}
	if need != slotNever {
		defer n.releaseSlot(c)
	}

	c.out.add(recordReady, 0)
	first, err := c.in.next(c.ctx)
	if c.ctx.Err() != nil {
		return none, errElsewhere
	} else if err != nil {
		return none, messages.NotSent(err)
	}
	req, err := decodeRequest(first)
	if err != nil {
		return none, messages.NotSent(err)
	}
	ctx := propagation.TraceContext{}.Extract(c.ctx, req.Trace)
	switch {
	case req.Call.Close:
		return none, n.closeSession(ctx, m, req.Call)
	case req.Call.Store != nil:
		return n.askStore(ctx, m, req.Call)
	}
	out, err := n.runPrompt(ctx, m, c, req)
	if errors.Is(err, errElsewhere) {
		return out, err
	}
	n.mu.Lock()
	n.outcomes[harness.ErrorKind(err)]++
	onTrial := n.health.trial == c.id
	n.mu.Unlock()
	refused := errors.Is(err, harness.ErrAuth) || errors.Is(err, harness.ErrNoBalance)
	if (onTrial || refused) && faultOf(req.Call, err) != "" && n.anotherIsWell() {
		// Or the caller would take one node's key or endpoint for the whole cluster's, and give up.
		err = fmt.Errorf("node %s is unwell, but others are not, so %w: %w", n.id, harness.ErrTryAgain, err)
	}
	return out, err
}

func (n *Node) runPrompt(ctx context.Context, m *membership, c *nodeCall, req request) (none messages.Outcome, _ error) {
	if err := n.refuseIfFull(); err != nil {
		return none, messages.NotSent(err)
	}
	if err := n.checkWorkingDir(req.Call.Dir); err != nil {
		return none, messages.NotSent(err)
	}
	n.endUselessTrial(c, req.Call)
	req.Call.Remote = true
	sessionID := req.Call.SessionID
	if sessionID != "" {
		hadHistory, err := n.takeSession(ctx, m, sessionID)
		if err != nil {
			return none, messages.NotSent(err)
		}
		req.Call.MustResume = req.Call.MustResume || hadHistory
	}
	// If the process was paused, the lease may have expired before the renewing goroutine has noticed.
	if m.timeLeft() <= 0 {
		return none, errElsewhere
	}
	began := time.Now()
	out, err := relayCall(ctx, harness.BackendOf(n.harness), req, c.in, c.out)
	n.reportRun(req.Call, err, began)
	notSent := errors.Is(err, harness.ErrNotSent)
	if !notSent && sessionID != "" {
		n.rememberHistory(m, sessionID)
	}
	if ctx.Err() == nil && (notSent || errors.Is(err, harness.ErrClosed)) {
		owned := sessionID != "" && n.config.Store == nil
		if room := n.checkHarness(err); !room.Ready && notSent && !owned && isStartFailure(err) {
			return none, errElsewhere
		}
	}
	return out, err
}

// isStartFailure reports whether err is of a kind that a runtime gives when it cannot start.
func isStartFailure(err error) bool {
	return slices.Contains([]string{"launch", "transport_closed", "timeout", "rpc", "protocol"}, harness.ErrorKind(err))
}

// checkWorkingDir refuses a client's WithWorkingDir if it would let tools reach more than the node allows.
func (n *Node) checkWorkingDir(dir string) error {
	roots := harness.BackendOf(n.harness).WorkRoots()
	if dir == "" || roots == nil {
		return nil
	}
	// A folder that is missing gets the same answer, so that a client learns nothing of the node's other files.
	target, err := filepath.EvalSymlinks(dir)
	if err == nil && disk.WithinAny(target, roots) {
		return nil
	}
	return fmt.Errorf("%w: node %s has no folder %q within its workspace %q or its Sandbox.WritePaths",
		harness.ErrInvalid, n.id, dir, n.config.Workspace)
}

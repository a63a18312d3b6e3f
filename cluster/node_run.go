package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// attend takes a call from its slot to its outcome.
func (n *Node) attend(t *term, c *call, need slotNeed) {
	var out outcome
	result, err := n.serve(t, c, need)
	if errors.Is(err, harness.ErrClosed) { // the host closed the harness under us
		n.stop(fmt.Errorf("its Harness is %w", harness.ErrClosed))
	}
	stopped := t.ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, harness.ErrClosed))
	switch {
	case errors.Is(err, errElsewhere), stopped && errors.Is(err, harness.ErrNotSent):
		out.Elsewhere = true
	case stopped:
		out.Result, out.Err = result, messages.EncodeError(nodeLost(n.id, "stopped its work: "+context.Cause(t.ctx).Error()))
	default:
		out.Result, out.Err = result, messages.EncodeError(err)
	}
	body, err := marshal(out)
	if err != nil { // an error quotes what is not JSON
		out.Err = messages.EncodeError(&harness.ProtocolError{Reason: out.Err.Text})
		body, _ = marshal(out)
	}
	c.stream.add(recordOutcome, body)
}

func (n *Node) serve(t *term, c *call, need slotNeed) (*messages.Result, error) {
	if need == slotLater {
		select {
		case n.slots <- struct{}{}:
		case <-n.intake.Done():
			return nil, errElsewhere
		case <-c.run.Done():
			return nil, errElsewhere
		}
	}
	if need != slotNever {
		defer func() { <-n.slots }()
	}

	c.stream.add(recordReady)
	select {
	case <-c.written:
	case <-c.run.Done():
		return nil, errElsewhere
	}
	var req request
	if err := json.Unmarshal(c.request, &req); err != nil {
		return nil, notSent(fmt.Errorf("%w: %w", harness.ErrInvalid, err))
	}
	ctx := propagation.TraceContext{}.Extract(c.run, c.trace)
	if req.Prompt == nil {
		return nil, n.closeSession(ctx, t, req.Close)
	}
	return n.run(ctx, t, c.stream, req)
}

// run runs a prompt, and puts in the stream each notification that the client needs, once.
func (n *Node) run(ctx context.Context, t *term, stream *outbox, req request) (*messages.Result, error) {
	prompt := *req.Prompt
	if prompt.SessionID != "" {
		d, err := n.own(ctx, t, prompt.SessionID)
		if err != nil {
			return nil, notSent(err)
		}
		prompt.MustResume = prompt.MustResume || d.Inherited
	}
	var observe func(harness.Notification) error
	sent := 0
	if req.Observe {
		observe = func(note harness.Notification) error {
			sent++
			stream.add(recordNotification, notificationParts(note)...)
			return stream.awaitRoom(ctx)
		}
	}
	// After a pause the lease may be over before anything has noticed.
	if t.left() <= 0 {
		return nil, errElsewhere
	}
	result, err := harness.BackendOf(n.harness).Call(ctx, messages.Call{Request: messages.CallRequest{Prompt: prompt}, Observe: observe})
	if !errors.Is(err, harness.ErrNotSent) {
		t.blank.Delete(prompt.SessionID)
	} else if prompt.SessionID == "" && failedStart(err) && !serving(n.harness.Stats()) {
		return nil, errElsewhere
	}
	if result != nil {
		for _, note := range result.Notifications[min(sent, len(result.Notifications)):] {
			stream.add(recordNotification, notificationParts(note)...)
		}
		result.SetHistory(nil)
	}
	return result, err
}

// failedStart reports whether err is of a kind that a runtime which cannot start gives.
func failedStart(err error) bool {
	return slices.Contains([]string{"launch", "transport_closed", "timeout", "rpc", "protocol"}, harness.ErrorKind(err))
}

// own claims a session, unless it has done so in this term: no deed changes while its lease lasts.
func (n *Node) own(ctx context.Context, t *term, sessionID string) (deed, error) {
	n.mu.Lock()
	d, owned := t.sessions[sessionID]
	n.mu.Unlock()
	if owned {
		return d, nil
	}
	d, err := t.claim(ctx, sessionID)
	if err == nil {
		n.mu.Lock()
		t.sessions[sessionID] = d
		n.mu.Unlock()
	}
	return d, err
}

// closeSession frees the runtime of a session. The deed stays, since its log may be on this machine alone.
func (n *Node) closeSession(ctx context.Context, t *term, sessionID string) error {
	n.mu.Lock()
	d, owned := t.sessions[sessionID]
	delete(t.sessions, sessionID) // first, so that a run that comes meanwhile puts it back
	n.mu.Unlock()
	err := n.harness.Session(sessionID).Close(ctx)
	if err != nil && owned {
		n.mu.Lock()
		t.sessions[sessionID] = d
		n.mu.Unlock()
	}
	if t.ctx.Err() != nil {
		return nil // the term's end closes it
	}
	return err
}

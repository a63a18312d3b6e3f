package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/harness"
)

// receive returns the node's next record. Its reads are also what tells the node that the client is alive.
func (c *clientCall) receive(ctx context.Context) (record, error) {
	for {
		if r, ok, err := c.in.tryNext(); ok || err != nil {
			return r, err
		}
		reply, err := c.roundTrip(ctx, c.newMsg(opRead, headerOffset, formatOffset(c.in.end())), false)
		if err != nil {
			return record{}, err
		}
		if !c.in.writeChunk(offsetOf(reply), reply.Data) {
			return record{}, c.refusal(refusedGap)
		}
	}
}

// sendRequest returns once the node has the whole request. If run ends before
// the last chunk, it stops, and the call stays uncommitted.
func (c *clientCall) sendRequest(ctx, run context.Context, request []byte) error {
	c.out.add(recordRequest, 0, request)
	for end := c.out.end(); c.sent < end; {
		if err := run.Err(); err != nil {
			return err
		}
		chunk, _ := c.out.readChunk(ctx, c.sent, c.chunkSize())
		if err := c.sendChunk(ctx, chunk, c.sent+int64(len(chunk)) >= end); err != nil {
			return err
		}
	}
	return nil
}

// keepSending sends the records that follow the request, until that fails or ctx ends.
func (c *clientCall) keepSending(ctx context.Context) error {
	for {
		chunk, _ := c.out.readChunk(ctx, c.sent, c.chunkSize())
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := c.sendChunk(ctx, chunk, false); err != nil {
			return err
		}
	}
}

func (c *clientCall) sendChunk(ctx context.Context, chunk []byte, commits bool) error {
	msg := c.newMsg(opWrite, headerOffset, formatOffset(c.sent))
	msg.Data = chunk
	_, err := c.roundTrip(ctx, msg, commits)
	if err == nil {
		c.sent += int64(len(chunk))
	}
	return err
}

func (c *clientCall) newMsg(op string, header ...string) *nats.Msg {
	return newMsg(c.nodeSubject(c.leaseID), append(header, headerOp, op, headerCall, c.id)...)
}

// notify sends an op that needs no reply. If it is lost, the node's timeout has the same effect later.
func (c *clientCall) notify(op string) { _ = c.nats.PublishMsg(c.newMsg(op)) }

// roundTrip sends msg until it is answered, or the node has been silent for too long.
// commits says that msg completes the request.
func (c *clientCall) roundTrip(ctx context.Context, msg *nats.Msg, commits bool) (*nats.Msg, error) {
	deadline := time.Now().Add(c.timeout)
	for timeout := 2 * c.heartbeat(); time.Now().Before(deadline); {
		attempt, cancel := context.WithTimeout(ctx, min(timeout, time.Until(deadline)))
		reply, err := c.nats.RequestMsgWithContext(attempt, msg)
		cancel()
		if err == nil && reply.Header.Get(headerRefusal) != "" {
			return nil, cmp.Or(checkVersion(reply.Header.Get(headerVersion)), c.refusal(reply.Header.Get(headerRefusal)))
		}
		undelivered := errors.Is(err, nats.ErrNoResponders)
		if commits && !undelivered {
			c.committed = true
		}
		switch {
		case err == nil:
			return reply, checkVersion(reply.Header.Get(headerVersion))
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case c.nats.IsClosed():
			return nil, errConnectionClosed
		case undelivered && !c.committed:
			return nil, c.refusal(refusedGone) // trying another node is quicker than waiting for this one
		case errors.Is(err, context.DeadlineExceeded):
			timeout *= 2
		default:
			sleep(ctx, c.retryDelay()) // the client or the node may be moving to another server
		}
	}
	return nil, &nodeLostError{c.nodeID(), fmt.Sprintf("was silent for %v", c.timeout)}
}

func (c *clientCall) refusal(why string) error {
	switch why {
	case refusedGone:
		return &nodeLostError{c.nodeID(), "has given up the run"}
	case refusedGap:
		return &harness.ProtocolError{Reason: "a gap in the stream with node " + c.nodeID()}
	}
	return &harness.ProtocolError{Reason: fmt.Sprintf("node %s refused a message: %q", c.nodeID(), why)}
}

func (c *clientCall) nodeID() string {
	id, _, _ := strings.Cut(c.leaseID, ".")
	return id
}

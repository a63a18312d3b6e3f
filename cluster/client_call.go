package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// errInterrupted means that a request that may have started ended because its context did.
var errInterrupted = errors.New("interrupted")

// A remoteCall is a client's end of a call.
type remoteCall struct {
	*fabric
	lease, id string

	ctx context.Context // of its messages; outlasts the run's, to learn the outcome
	// committed means that the whole request may have reached the node. Until
	// then it can go elsewhere, and from then on never, unless the node says so.
	committed bool
	asking    atomic.Bool
	offset    int64  // how much of the stream has come
	unread    []byte // the last of it
}

// dial opens a call on the node that holds a lease.
func dial(ctx context.Context, f *fabric, leaseID, op string) (*remoteCall, error) {
	c := &remoteCall{fabric: f, lease: leaseID, ctx: ctx}
	reply, err := c.ask(c.msg(op), false)
	if err != nil {
		return nil, c.failure(err)
	}
	c.id = reply.Header.Get(headerCall)
	return c, nil
}

// perform writes the request, whose encoding is body, and reads until its outcome.
func (c *remoteCall) perform(ctx context.Context, req request, body []byte, observe func(harness.Notification) error) (*messages.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer c.accompany(ctx)()

	stream := bufio.NewReader(c)
	var history []harness.Notification
	var observerErr error
	for {
		kind, record, err := readRecord(stream)
		var out outcome
		switch {
		case err != nil:
		case kind == recordReady && !c.committed:
			err = c.write(ctx, body)
		case kind == recordNotification && req.Prompt != nil:
			var note harness.Notification
			if err = malformed(note.UnmarshalJSON(record)); err != nil {
				break
			}
			if !req.Prompt.NoHistory {
				history = append(history, note)
			}
			if observe != nil && observerErr == nil {
				if observerErr = interruption(ctx); observerErr == nil {
					observerErr = observe(note)
				}
				if observerErr != nil {
					cancel()
				}
			}
		case kind == recordOutcome:
			err = malformed(json.Unmarshal(record, &out))
		default:
			err = malformed(fmt.Errorf("a record of kind %q", kind))
		}
		if err != nil {
			out.Result, err = c.partial(req, history), c.failure(err)
		} else if kind != recordOutcome {
			continue
		} else if err = out.Err.Decode(); out.Elsewhere {
			err = errElsewhere
		}

		if out.Result != nil {
			out.Result.SetHistory(history)
		}
		return out.Result, conclude(ctx, err, observerErr)
	}
}

// conclude chooses a run's error as a local harness does: an observer that
// missed something comes first, whatever became of the run.
func conclude(ctx context.Context, err, observerErr error) error {
	cancelled := ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, ErrNodeLost) || errors.Is(err, ErrUnavailable))
	switch {
	case observerErr != nil:
		return observerErr
	case cancelled && errors.Is(err, harness.ErrNotSent):
		return errElsewhere
	case cancelled:
		return errInterrupted
	}
	return err
}

func interruption(ctx context.Context) error {
	if ctx.Err() != nil {
		return errInterrupted
	}
	return nil
}

func malformed(err error) error {
	if err == nil {
		return nil
	}
	return &harness.ProtocolError{Reason: "a node's stream is malformed: " + err.Error()}
}

// partial is the Result of a run whose outcome never came.
func (c *remoteCall) partial(req request, history []harness.Notification) *messages.Result {
	switch {
	case !c.committed || req.Prompt == nil:
		return nil
	case len(history) > 0:
		return &messages.Result{SessionID: history[0].SessionID}
	}
	return &messages.Result{SessionID: req.Prompt.SessionID}
}

// failure says what a broken call means for its request.
func (c *remoteCall) failure(err error) error {
	switch {
	case c.committed:
		return err
	case errors.Is(err, ErrNodeLost), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return errElsewhere
	}
	return notSent(err)
}

// accompany keeps the call alive while an observer holds up the reading, and
// carries ctx's end to the node. The function that it returns ends the call.
func (c *remoteCall) accompany(ctx context.Context) (end func()) {
	var hangUp context.CancelFunc
	c.ctx, hangUp = context.WithCancel(context.WithoutCancel(ctx))
	var companion sync.WaitGroup
	companion.Go(func() {
		defer c.tell(opEnd)
		defer hangUp()
		beat := time.NewTicker(c.beat())
		defer beat.Stop()
		for {
			select {
			case <-beat.C:
				if !c.asking.Load() {
					c.tell(opPing)
				}
			case <-ctx.Done():
				c.tell(opCancel)
				sleep(c.ctx, c.timeout/5) // a live node answers at once, and knows whether the prompt was sent
				return
			case <-c.ctx.Done():
				return
			}
		}
	})
	return func() {
		hangUp()
		companion.Wait()
	}
}

func (c *remoteCall) write(ctx context.Context, body []byte) error {
	for offset := 0; offset < len(body); {
		if err := ctx.Err(); err != nil {
			return err
		}
		end := min(offset+c.chunkSize(), len(body))
		msg := c.msg(opWrite, headerOffset, decimal(offset), headerSize, decimal(len(body)))
		propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(msg.Header))
		msg.Data = body[offset:end]
		if _, err := c.ask(msg, end == len(body)); err != nil {
			return err
		}
		offset = end
	}
	return nil
}

// Read reads the call's stream.
func (c *remoteCall) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		reply, err := c.ask(c.msg(opRead, headerOffset, decimal(c.offset)), false)
		if err != nil {
			return 0, err
		}
		if number(reply, headerOffset) != c.offset {
			return 0, c.refusal(refusedGap)
		}
		c.unread = reply.Data
		c.offset += int64(len(reply.Data))
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *remoteCall) msg(op string, header ...string) *nats.Msg {
	return newMsg(c.nodeSubject(c.lease), append(header, headerOp, op, headerCall, c.id)...)
}

// tell sends what needs no reply: if it is lost, silence has the same effect in time.
func (c *remoteCall) tell(op string) { _ = c.conn.PublishMsg(c.msg(op)) }

// ask sends msg until it is answered, or the node has been silent for too long.
// commits says that msg completes the request.
func (c *remoteCall) ask(msg *nats.Msg, commits bool) (*nats.Msg, error) {
	c.asking.Store(true)
	defer c.asking.Store(false)
	deadline := time.Now().Add(c.timeout)
	for patience := 2 * c.beat(); time.Now().Before(deadline); {
		attempt, cancel := context.WithTimeout(c.ctx, min(patience, time.Until(deadline)))
		reply, err := c.conn.RequestMsgWithContext(attempt, msg)
		cancel()
		if err == nil && reply.Header.Get(headerRefusal) != "" {
			return nil, cmp.Or(checkVersion(reply.Header.Get(headerVersion)), c.refusal(reply.Header.Get(headerRefusal)))
		}
		unheard := errors.Is(err, nats.ErrNoResponders)
		c.committed = c.committed || commits && !unheard
		switch {
		case err == nil:
			return reply, checkVersion(reply.Header.Get(headerVersion))
		case c.ctx.Err() != nil:
			return nil, c.ctx.Err()
		case c.conn.IsClosed():
			return nil, fmt.Errorf("%w: %w", ErrUnavailable, nats.ErrConnectionClosed)
		case unheard && !c.committed:
			return nil, c.refusal(refusedGone) // another node is quicker than waiting for this one
		case errors.Is(err, context.DeadlineExceeded):
			patience *= 2
		default:
			sleep(c.ctx, c.pause()) // one of the two may be moving to another server
		}
	}
	return nil, nodeLost(c.node(), fmt.Sprintf("was silent for %v", c.timeout))
}

func (c *remoteCall) refusal(why string) error {
	switch why {
	case refusedGone:
		return nodeLost(c.node(), "has given up the run")
	case refusedGap:
		return &harness.ProtocolError{Reason: "a gap in the stream with node " + c.node()}
	}
	return &harness.ProtocolError{Reason: fmt.Sprintf("node %s refused a message: %q", c.node(), why)}
}

func (c *remoteCall) node() string {
	id, _, _ := strings.Cut(c.lease, ".")
	return id
}

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// errInterrupted means that a request that may have started ended because its context did.
var errInterrupted = errors.New("interrupted")

// A clientCall is a client's end of a call. client_transport.go moves its streams.
type clientCall struct {
	*connection
	leaseID, id string

	out, in *stream
	sent    int64 // how much of out the node has confirmed
	// committed means that the whole request may have reached the node. From then
	// on the request goes to no other node, unless this one says that it did nothing.
	committed bool
	onReady   func() // called when the node has a slot for the call
}

func newClientCall(conn *connection, leaseID, id string) *clientCall {
	return &clientCall{connection: conn, leaseID: leaseID, id: id, out: newStream(), in: newStream(), onReady: func() {}}
}

// dial opens a call on the node that holds a lease, which may be anyLease.
func dial(ctx context.Context, conn *connection, leaseID, op string) (*clientCall, error) {
	c := newClientCall(conn, leaseID, "")
	reply, err := c.roundTrip(ctx, c.newMsg(op), false)
	if err != nil {
		return nil, c.failure(err)
	}
	c.leaseID, c.id = reply.Header.Get(headerLease), reply.Header.Get(headerCall)
	return c, nil
}

// run sends the encoded request, and returns the call's outcome.
//
// The observer runs on this goroutine, and another talks to the node. So a slow observer
// neither looks like a dead client, nor holds up the runtime's requests.
func (c *clientCall) run(ctx context.Context, call messages.Call, request []byte) (messages.Outcome, error) {
	var exchanging sync.WaitGroup
	defer exchanging.Wait() // in case the observer panics
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var out outcome
	var err error
	notifications := newStream()
	exchanging.Go(func() {
		defer notifications.close()
		c.callsInFlight.RLock()
		defer c.callsInFlight.RUnlock()
		out, err = c.exchange(ctx, request, call, notifications)
	})
	history, observerErr := c.observe(ctx, cancel, call, notifications)
	exchanging.Wait()

	switch {
	case err != nil:
		out.Result, err = c.partialResult(call.Request, history), c.failure(err)
	case out.Elsewhere:
		err = errElsewhere
	default:
		err = out.Err.Decode()
	}
	if out.Result != nil {
		out.Result.Node = c.nodeID()
		out.Result.SetHistory(history)
	}
	return out.Outcome, runError(ctx, err, observerErr)
}

// exchange acts on the node's records until the outcome, and then ends the call.
func (c *clientCall) exchange(run context.Context, request []byte, call messages.Call, notifications *stream) (out outcome, err error) {
	// ctx outlasts a cancelled run, because only the node knows whether the prompt was sent.
	ctx, stop := context.WithCancelCause(context.WithoutCancel(run))
	handlers := newHandlers(run, call.Handle, c.out)
	var background sync.WaitGroup
	steered := make(chan error, 1)
	var unanswered chan<- error // a steering message's
	defer func() {
		handlers.cancelAll()
		stop(nil)
		close(steered)
		background.Wait()
		if unanswered != nil { // after an outcome, the node has answered all that it read
			unanswered <- cmp.Or(err, harness.ErrNoRun)
		}
		c.notify(opEnd)
	}()
	background.Go(func() {
		select {
		case <-run.Done():
			c.notify(opCancel)
			sleep(ctx, c.timeout/5) // a live node sends the outcome at once
			stop(nil)
		case <-ctx.Done():
		}
	})

	for err == nil {
		var r record
		switch r, err = c.receive(ctx); {
		case err != nil:
		case r.kind == recordReady && !c.committed:
			c.onReady()
			if err = c.sendRequest(ctx, run, request); err == nil {
				background.Go(func() { stop(c.keepSending(ctx)) })
				background.Go(func() { unanswered = c.sendSteering(call.Steering, steered) })
			}
		case r.kind == recordNotification:
			notifications.add(r.kind, r.id, r.body)
		case r.kind == recordRuntimeRequest && call.Handle != nil:
			handlers.start(r)
		case r.kind == recordSteered && c.committed:
			steered <- decodeSteered(r.body)
		case r.kind == recordWithdrawal:
			handlers.cancel(r.id)
		case r.kind == recordOutcome:
			return out, malformed(unmarshal(r.body, &out))
		default:
			err = malformed(fmt.Errorf("a record of kind %q", r.kind))
		}
	}
	return out, err
}

// observe hands notifications to the call's observer until their stream closes, and collects
// the history. At the first one that it cannot hand over, it cancels the run, and keeps the reason.
func (c *clientCall) observe(ctx context.Context, cancel func(), call messages.Call, notifications *stream) (history []harness.Notification, failure error) {
	var observed, reported uint64 // bytes
	for {
		r, err := notifications.next(context.WithoutCancel(ctx))
		if err != nil {
			return history, failure
		}
		var note harness.Notification
		if err = malformed(note.UnmarshalJSON(r.body)); err == nil && !call.Request.NoHistory {
			history = append(history, note)
		}
		switch {
		case failure != nil:
		case err != nil:
			failure = err
		case call.Observe == nil:
		case ctx.Err() != nil:
			failure = errInterrupted
		default:
			failure = call.Observe(note)
			if observed += uint64(len(r.body)); observed-reported >= maxUnobserved/4 {
				c.out.add(recordObserved, observed)
				reported = observed
			}
		}
		if failure != nil {
			cancel()
		}
	}
}

// runError chooses a run's error as a local Harness does: if the observer missed
// a notification, that is the error, however the run ended.
func runError(ctx context.Context, err, observerErr error) error {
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

// partialResult is the Result of a run whose outcome never came.
func (c *clientCall) partialResult(req messages.CallRequest, history []harness.Notification) *messages.Result {
	switch {
	case !c.committed || !isRun(req):
		return nil
	case len(history) > 0:
		return &messages.Result{SessionID: history[0].SessionID}
	}
	return &messages.Result{SessionID: req.SessionID}
}

// failure says what a broken call means for its request.
func (c *clientCall) failure(err error) error {
	switch {
	case c.committed:
		return err
	case errors.Is(err, ErrNodeLost), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return errElsewhere
	}
	return messages.NotSent(err)
}

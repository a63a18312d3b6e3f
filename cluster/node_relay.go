package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/messages"
)

// A relay is the observer and the handler of one run on a node. It passes
// everything on to the client, where the caller's own observer and handler are.
type relay struct {
	ctx      context.Context // ends when the run is cancelled, or is over
	returned chan struct{}   // closed once the backend has given the run's outcome
	out      *stream
	scope    *host.Scope

	sentCount int           // notifications
	sentBytes uint64        // of those notifications
	observed  atomic.Uint64 // how many of those bytes the client's observer has handled
	progress  chan struct{} // wakes observe when observed grows

	steering  chan messages.Steering
	steerings sync.WaitGroup // calls of steer, whose records must precede the outcome

	lastRequestID atomic.Uint64
	pending       sync.Map // request id → chan []byte, for the reply
}

// relayCall makes the call that req describes on backend. It reads the client's further
// records from in, and adds the node's to out. The Result has no history: that is in out.
func relayCall(ctx context.Context, backend harness.Backend, req request, in, out *stream) (messages.Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &relay{ctx: ctx, returned: make(chan struct{}), out: out, progress: make(chan struct{}, 1), steering: make(chan messages.Steering)}
	defer r.steerings.Wait()
	r.scope = host.NewScope(req.Call.TokenBudget, nil)
	call := messages.Call{Request: req.Call, Handle: r.handle, Steering: r.steering}
	if req.Observe {
		call.Observe = r.observe
	}

	refusal := make(chan error, 1)
	go func() {
		defer cancel()
		refusal <- r.readRecords(in)
	}()
	outcome, err := backend.Call(host.WithScope(ctx, r.scope), call)
	close(r.returned)
	cancel()
	if refused := <-refusal; refused != nil {
		if errors.Is(err, harness.ErrNotSent) {
			refused = messages.NotSent(refused)
		}
		err = refused
	}

	if result := outcome.Result; result != nil {
		for _, note := range result.Notifications[min(r.sentCount, len(result.Notifications)):] {
			r.sendNotification(note)
		}
		result.SetHistory(nil)
	}
	return outcome, err
}

// readRecords acts on the client's records until the run ends. It returns an error for one that it cannot act on.
func (r *relay) readRecords(in *stream) error {
	for {
		switch next, err := in.next(r.ctx); {
		case err != nil && r.ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case next.kind == recordReply:
			if waiting, ok := r.pending.LoadAndDelete(next.id); ok { // if not, it has been withdrawn
				waiting.(chan []byte) <- next.body
			}
		case next.kind == recordSteering:
			r.steerings.Go(func() { r.steer(r.ctx, string(next.body)) })
		case next.kind == recordObserved:
			r.observed.Store(next.id)
			wake(r.progress)
		default:
			return unsupportedRecord(next)
		}
	}
}

func (r *relay) sendNotification(note harness.Notification) {
	r.sentCount++
	r.sentBytes += uint64(r.out.add(recordNotification, 0, methodAndParams{note.Method, note.Params}.encode()...))
}

// observe sends a notification, and waits while the client's observer is too far behind.
func (r *relay) observe(note harness.Notification) error {
	r.sendNotification(note)
	for r.sentBytes > r.observed.Load()+maxUnobserved {
		select {
		case <-r.progress:
		case <-r.ctx.Done():
			return r.ctx.Err()
		}
	}
	return nil
}

// handle sends one of the runtime's requests to the client, and waits for the reply.
//
// It does not watch r.ctx. Its error could then reach the runtime before the backend has
// seen the cancellation, and the turn would go on from that error, and might succeed.
func (r *relay) handle(ctx context.Context, method string, params json.RawMessage) (any, error) {
	id, replied := r.lastRequestID.Add(1), make(chan []byte, 1)
	r.pending.Store(id, replied)
	defer r.pending.Delete(id)
	r.out.add(recordRuntimeRequest, id, runtimeRequest{methodAndParams{method, params}, runState{r.scope.Dir(), r.scope.Spent()}}.encode()...)

	select {
	case <-ctx.Done():
		r.out.add(recordWithdrawal, id)
		return nil, ctx.Err()
	case <-r.returned:
		return nil, context.Canceled
	case body := <-replied:
		var answer reply[json.RawMessage]
		if err := unmarshal(body, &answer); err != nil {
			return nil, malformed(err)
		}
		r.scope.Report(harness.Usage{}, answer.Nested)
		if answer.Result == nil { // a nil RawMessage would not be a nil result
			return nil, answer.Err.Decode()
		}
		var text string // the bundled runtime takes a tool's text as it is, but would encode and decode JSON again
		if answer.Result[0] == '"' && unmarshal(answer.Result, &text) == nil {
			return text, nil
		}
		return answer.Result, nil
	}
}

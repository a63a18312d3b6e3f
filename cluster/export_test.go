package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

// BackendOf returns the backend under c's Runner.
func BackendOf(c *Client) harness.Backend { return backend{c} }

// RecordRequest is the kind of a call's first record.
const RecordRequest = recordRequest

// A RawCall lets a test send records that this version's client never would.
type RawCall struct{ call *clientCall }

// OpenRawCall waits for a node's offer.
func OpenRawCall(ctx context.Context, c *Client) (RawCall, error) {
	call, err := c.waitList.wait(ctx, "", false)
	return RawCall{call}, err
}

// Send sends a record that fits in one chunk.
func (r RawCall) Send(ctx context.Context, kind byte, body string) error {
	r.call.out.add(kind, 0, []byte(body))
	chunk, _ := r.call.out.readChunk(ctx, r.call.sent, r.call.chunkSize())
	return r.call.sendChunk(ctx, chunk, true)
}

// Outcome reads to the end of the call.
func (r RawCall) Outcome(ctx context.Context) (*messages.Result, error) {
	defer r.call.notify(opEnd)
	for {
		next, err := r.call.receive(ctx)
		if err != nil {
			return nil, err
		}
		if next.kind == recordOutcome {
			var out outcome
			err := json.Unmarshal(next.body, &out)
			return out.Result, cmp.Or(err, out.Err.Decode())
		}
	}
}

// FullDisks holds the folders that count as full, whatever their disks have.
var FullDisks sync.Map

func init() {
	diskIsFull = func(dir string) bool {
		_, full := FullDisks.Load(dir)
		return full || isFull(dir)
	}
}

// Silence stops s answering for its locks, until resume is called.
func Silence(s *Store) (resume func()) {
	_ = s.subscription.Unsubscribe()
	return func() { s.subscription, _ = s.conn.nats.Subscribe(s.conn.holderSubject(s.id), s.receive) }
}

// AckLoser returns a function that loses the acknowledgement of s's next write that completes
// an entry. Every other time, s also gives up at once, and leaves the retry to its caller.
func AckLoser(s *Store) (loseAck func()) {
	js, giveUp := &lossyJetStream{JetStream: s.conn.js}, false
	s.conn.js = js
	return func() {
		err := nats.ErrTimeout
		if giveUp = !giveUp; giveUp {
			err = permanentError{err}
		}
		js.next.Store(&err)
	}
}

type lossyJetStream struct {
	jetstream.JetStream
	next atomic.Pointer[error]
}

func (js *lossyJetStream) PublishMsg(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (*jetstream.PubAck, error) {
	ack, err := js.JetStream.PublishMsg(ctx, msg, opts...)
	if js.next.Load() != nil && err == nil {
		if state, _ := decodeLogMessage(msg.Data); state.Final {
			return nil, *js.next.Swap(nil)
		}
	}
	return ack, err
}

// StartConsumersEarly makes s's consumers begin before the sequence that they ask for, as NATS 2.10 does on a replica that lags.
func StartConsumersEarly(s *Store) { s.stream = laggingStream{s.stream} }

type laggingStream struct{ jetstream.Stream }

func (s laggingStream) CreateConsumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	config.OptStartSeq -= 20
	return s.Stream.CreateConsumer(ctx, config)
}

// IsAlone reports whether n is unwell, and knows of no node that is well.
func IsAlone(n *Node) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.health.alone
}

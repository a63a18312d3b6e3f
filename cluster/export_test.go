package cluster

import (
	"cmp"
	"context"
	"encoding/json"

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
	call, err := c.waitList.wait(ctx, false)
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

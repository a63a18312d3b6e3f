package cluster

import (
	"context"
	"sync"
	"time"
)

// readAhead is how far a run's notifications may get ahead of its client, before
// they back up into the harness, whose limits then apply.
const readAhead = 1 << 20

// An outbox keeps a call's stream until the client has it, so a chunk that is lost can be read again.
type outbox struct {
	mu      sync.Mutex
	start   int64  // the offset of data[0]
	data    []byte // only appended to and cut at the front, so chunks of it can be shared
	closed  bool
	changed chan struct{} // closed and replaced at each change
}

func newOutbox() *outbox { return &outbox{changed: make(chan struct{})} }

func (o *outbox) announce() {
	close(o.changed)
	o.changed = make(chan struct{})
}

func (o *outbox) add(kind byte, parts ...[]byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.data = appendRecord(o.data, kind, parts...)
		o.announce()
	}
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.announce()
}

// awaitRoom waits until the client has nearly caught up.
func (o *outbox) awaitRoom(ctx context.Context) error {
	for {
		o.mu.Lock()
		unread, changed := len(o.data), o.changed
		o.mu.Unlock()
		if unread <= readAhead {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// read drops what lies before offset, and returns up to limit bytes from there
// on: none, if none came in time. It fails if the offset is not in the outbox.
func (o *outbox) read(offset int64, limit int, wait time.Duration) (chunk []byte, ok bool) {
	timeout := time.After(wait)
	for {
		o.mu.Lock()
		had := offset - o.start
		if ok = 0 <= had && had <= int64(len(o.data)); ok && had > 0 {
			o.start, o.data = offset, o.data[had:]
			o.announce()
		}
		chunk = o.data[:min(limit, len(o.data))]
		closed, changed := o.closed, o.changed
		o.mu.Unlock()
		if !ok || len(chunk) > 0 || closed {
			return chunk, ok
		}
		select {
		case <-changed:
		case <-timeout:
			return nil, true
		}
	}
}

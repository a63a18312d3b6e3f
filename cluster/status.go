package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/harness"
)

// A NodeStatus is what a node says of itself.
type NodeStatus struct {
	ID       string        `json:"id"`
	Host     string        `json:"host"`
	PID      int           `json:"pid"`
	Capacity int           `json:"capacity"`
	Runs     int           `json:"runs"`     // slots in use
	Sessions int           `json:"sessions"` // conversations that it has run and not been asked to close
	Draining bool          `json:"draining"`
	Stats    harness.Stats `json:"stats"`
	Seen     time.Time     `json:"seen,omitzero"` // when it said so
}

// Nodes lists the nodes that hold a lease, by host and id. One that does not
// answer within a second is shown as it was when it last renewed its lease.
func (c *Client) Nodes(ctx context.Context) ([]NodeStatus, error) {
	var leases map[string]*NodeStatus
	err := c.fabric.persist(ctx, func(ctx context.Context) (err error) {
		leases, err = c.fabric.listLeases(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	var asking sync.WaitGroup
	for id, status := range leases {
		asking.Go(func() { c.fabric.refresh(ctx, id, status) })
	}
	asking.Wait()

	nodes := make([]NodeStatus, 0, len(leases))
	for _, status := range leases {
		nodes = append(nodes, *status)
	}
	slices.SortFunc(nodes, func(a, b NodeStatus) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return nodes, nil
}

// refresh replaces status with what the node says now, if it answers.
func (f *fabric) refresh(ctx context.Context, leaseID string, status *NodeStatus) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fresh := NodeStatus{Seen: time.Now()}
	reply, err := f.conn.RequestMsgWithContext(ctx, newMsg(f.nodeSubject(leaseID), headerOp, opStatus))
	if err == nil && json.Unmarshal(reply.Data, &fresh) == nil {
		*status = fresh
	}
}

// listLeases returns each live lease's id, with the status that was last written to it.
func (f *fabric) listLeases(ctx context.Context) (map[string]*NodeStatus, error) {
	watcher, err := f.leases.WatchAll(ctx, jetstream.IgnoreDeletes())
	if err != nil {
		return nil, err
	}
	latest := map[string]jetstream.KeyValueEntry{} // a lease may be renewed while we list
	complete := false
	// Read until the channel closes: the watcher blocks on entries that nobody takes.
	for stored := range watcher.Updates() {
		if stored == nil {
			complete = true
			_ = watcher.Stop()
		} else {
			latest[stored.Key()] = stored
		}
	}
	if !complete {
		return nil, cmp.Or(ctx.Err(), ErrUnavailable)
	}
	leases := map[string]*NodeStatus{}
	for id, stored := range latest {
		var entry leaseEntry
		if json.Unmarshal(stored.Value(), &entry) == nil && entry.Node != nil {
			entry.Node.Seen = stored.Created()
			leases[id] = entry.Node
		}
	}
	return leases, nil
}

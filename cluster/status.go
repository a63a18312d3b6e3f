package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/harness"
)

// A NodeStatus is what a node said of itself when it last renewed its lease.
type NodeStatus struct {
	ID       string        `json:"id"`
	Host     string        `json:"host"`
	PID      int           `json:"pid"`
	Capacity int           `json:"capacity"`
	Runs     int           `json:"runs"`     // slots in use
	Sessions int           `json:"sessions"` // conversations that it has run and not been asked to close
	Draining bool          `json:"draining"`
	Stats    harness.Stats `json:"stats"`
	Seen     time.Time     `json:"seen,omitzero"` // by the NATS server's clock
}

// Nodes lists the nodes that hold a lease, by host and id. One that died stays until its lease expires.
func (c *Client) Nodes(ctx context.Context) (nodes []NodeStatus, err error) {
	err = c.fabric.persist(ctx, func(ctx context.Context) (err error) {
		nodes, err = c.fabric.listNodes(ctx)
		return err
	})
	slices.SortFunc(nodes, func(a, b NodeStatus) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID)) })
	return nodes, err
}

func (f *fabric) listNodes(ctx context.Context) ([]NodeStatus, error) {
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
	var nodes []NodeStatus
	for _, stored := range latest {
		var entry leaseEntry
		if json.Unmarshal(stored.Value(), &entry) == nil && entry.Node != nil {
			entry.Node.Seen = stored.Created()
			nodes = append(nodes, *entry.Node)
		}
	}
	return nodes, nil
}

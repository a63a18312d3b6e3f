package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/harness"
)

// A NodeStatus is a node's report on itself.
type NodeStatus struct {
	ID       string `json:"id"`
	Host     string `json:"host"`
	PID      int    `json:"pid"`
	Model    string `json:"model"` // of runs whose agent names none
	Capacity int    `json:"capacity"`
	Runs     int    `json:"runs"`     // slots in use
	Sessions int    `json:"sessions"` // sessions that it owns and has not been asked to close
	// Outcomes counts the runs that have ended since it started, by [harness.ErrorKind].
	Outcomes map[string]int `json:"outcomes,omitempty"`
	Draining bool           `json:"draining"`
	// Unwell, if set, says why the node leaves the work to others.
	Unwell string `json:"unwell,omitempty"`
	// Silent means that it did not answer: it has died, is paused or is cut off. The other fields are from its last report.
	Silent bool `json:"silent,omitempty"`
	// SharedStore means that its Harness was given a Store, so the node owns no session.
	SharedStore bool `json:"sharedStore,omitempty"`
	// Dsh means that it runs the official dsh, whose own agent answers a run that has no Agent.
	Dsh   bool          `json:"dsh,omitempty"`
	Stats harness.Stats `json:"stats"`
	Seen  time.Time     `json:"seen,omitzero"` // when it made the report
}

// Nodes lists the nodes that hold a lease, by host and id. One that does not answer within a second is Silent.
func (c *Client) Nodes(ctx context.Context) ([]NodeStatus, error) {
	leases, err := c.conn.liveLeases(ctx)
	if err != nil {
		return nil, err
	}
	var asking sync.WaitGroup
	for id, entry := range leases {
		asking.Go(func() { c.conn.refreshStatus(ctx, id, entry.Node) })
	}
	asking.Wait()
	if err := ctx.Err(); err != nil {
		return nil, err // or nodes that had no time to answer would look silent
	}

	nodes := make([]NodeStatus, 0, len(leases))
	for _, entry := range leases {
		nodes = append(nodes, *entry.Node)
	}
	slices.SortFunc(nodes, func(a, b NodeStatus) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.ID, b.ID), b.Seen.Compare(a.Seen))
	})
	// A node that has rejoined also has its old lease, if it could not give that up.
	return slices.CompactFunc(nodes, func(a, b NodeStatus) bool { return a.ID == b.ID }), nil
}

// refreshStatus replaces status with what the node says now, or marks it as silent.
func (c *connection) refreshStatus(ctx context.Context, leaseID string, status *NodeStatus) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fresh := NodeStatus{Seen: time.Now()}
	reply, err := c.nats.RequestMsgWithContext(ctx, newMsg(c.nodeSubject(leaseID), headerOp, opStatus))
	if err == nil && json.Unmarshal(reply.Data, &fresh) == nil {
		*status = fresh
	} else {
		status.Silent = true
	}
}

package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/store"
)

// checkPeers refuses to work beside a node that keeps conversations elsewhere, because each would
// begin the other's sessions anew. It follows the taking of the lease, so two nodes that start at once see each other.
func (n *Node) checkPeers(ctx context.Context, m *membership) error {
	peers, err := n.peers(ctx)
	if err != nil {
		return err
	}
	refusal := func(peer *NodeStatus, difference string) error {
		return fmt.Errorf("%w: node %s %s: give all nodes the same store, or use another cluster name "+
			"(a node that was killed counts for up to %v)", errors.ErrUnsupported, peer.ID, difference, m.timing.lease)
	}
	for _, peer := range peers {
		if peer.SharedStore && n.config.Store == nil {
			return refusal(peer, "keeps conversations in a shared store, and this one does not")
		} else if !peer.SharedStore && n.config.Store != nil {
			return refusal(peer, "has no shared store for conversations, and this one has")
		}
	}
	if n.config.Store == nil || len(peers) == 0 {
		return nil
	}

	// A store has no name to compare, so leave a mark in it: an id that was deleted has a Revision, and is never listed.
	ctx, cancel := context.WithTimeout(ctx, m.timing.lease/4)
	defer cancel()
	mark := "troupe-node-" + m.id
	if store.WithLock(ctx, n.config.Store, mark, func(w store.Writer) error { return w.Delete(ctx) }) != nil {
		return nil // a store that is down tells nothing, and is no reason to stay out
	}
	// Ask those that renewed last first, since one that is paused or cut off would use up the time.
	latestFirst := func(a, b string) int { return peers[b].Seen.Compare(peers[a].Seen) }
	for _, leaseID := range slices.SortedFunc(maps.Keys(peers), latestFirst) {
		question := newMsg(m.nodeSubject(leaseID), headerOp, opFindMark)
		question.Data = []byte(mark)
		switch reply, err := m.nats.RequestMsgWithContext(ctx, question); {
		case err != nil:
		case reply.Header.Get(headerRefusal) == "":
			return nil
		case reply.Header.Get(headerRefusal) == refusedNoMark:
			return refusal(peers[leaseID], "keeps conversations in another store than this one")
		}
	}
	return nil
}

// findMark answers a joining node's checkPeers.
func (n *Node) findMark(question *nats.Msg) {
	ctx, cancel := context.WithTimeout(n.ctx, n.conn.timeout)
	defer cancel()
	found := false
	switch {
	case n.config.Store == nil:
		refuse(question, refusedNoMark)
	case store.WithLock(ctx, n.config.Store, string(question.Data), func(w store.Writer) error {
		found = w.Info().Revision != ""
		return nil
	}) != nil:
		refuse(question, refusedGone)
	case found:
		respond(question, nil)
	default:
		refuse(question, refusedNoMark)
	}
}

// peers returns the other nodes that hold a lease, by its id.
func (n *Node) peers(ctx context.Context) (map[string]*NodeStatus, error) {
	leases, err := n.conn.liveLeases(ctx)
	peers := map[string]*NodeStatus{}
	for id, entry := range leases {
		if entry.Node.ID != n.id {
			peers[id] = entry.Node
		}
	}
	return peers, err
}

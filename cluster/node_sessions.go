package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// takeSession makes the node the session's owner, unless it has a shared store,
// and reports whether the session has had a history elsewhere.
func (n *Node) takeSession(ctx context.Context, m *membership, id string) (hadHistory bool, err error) {
	if n.config.Store != nil {
		return n.hadHistory(ctx, m, id)
	}
	n.mu.Lock()
	o, owned := m.owned[id] // its record cannot change while the lease lasts
	n.mu.Unlock()
	if !owned {
		if o, err = m.claim(ctx, id); err == nil {
			n.addOwned(m, id, o)
		}
	}
	return o.Inherited, err
}

func (n *Node) addOwned(m *membership, id string, o ownership) {
	n.mu.Lock()
	defer n.mu.Unlock()
	m.owned[id] = o
}

func (n *Node) removeOwned(m *membership, id string) (o ownership, owned bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	o, owned = m.owned[id]
	delete(m.owned, id)
	return o, owned
}

// hadHistory reports whether a session must be resumed and never begun anew: it ran under an
// earlier lease, and the shared store, if there is one, knows nothing of it.
func (n *Node) hadHistory(ctx context.Context, m *membership, id string) (had bool, err error) {
	o, err := m.inherit(ctx, id)
	if err != nil || !o.Inherited || n.config.Store == nil {
		return o.Inherited, err
	}
	if err := store.WithLock(ctx, n.config.Store, id, func(w store.Writer) error {
		had = w.Info().Revision == ""
		return nil
	}); err != nil {
		return false, cmp.Or(ctx.Err(), messages.StoreError(err))
	}
	if had {
		return true, nil
	}
	return false, m.deleteOwnership(ctx, id) // the store knows the session, and is in charge from now on
}

// rememberHistory records that a session may have a history from now on.
func (n *Node) rememberHistory(m *membership, id string) {
	m.neverRan.Delete(id)
	n.histories.put(id, struct{}{})
}

// restoreHistories records which sessions have had a history, after NATS has lost its data.
func (n *Node) restoreHistories(ctx context.Context) error {
	for ids := range slices.Chunk(n.histories.keys(), 64) {
		if _, err := inParallel(ids, func(id string) (any, error) { return nil, n.conn.recordHistory(ctx, id) }); err != nil {
			return err
		}
	}
	return nil
}

// closeSession closes a session in the Harness. Its owner stays, because the log may be on this machine only.
func (n *Node) closeSession(ctx context.Context, m *membership, req messages.CallRequest) error {
	o, owned := n.removeOwned(m, req.SessionID) // before closing, so that a run that comes meanwhile puts it back
	_, err := harness.BackendOf(n.harness).Call(ctx, messages.Call{Request: req})
	if err != nil && owned {
		n.addOwned(m, req.SessionID, o)
	}
	if m.ctx.Err() != nil {
		return nil // leave closes it
	}
	return err
}

// askStore serves a request about stored conversations, and keeps their ownership records in step.
func (n *Node) askStore(ctx context.Context, m *membership, req messages.CallRequest) (out messages.Outcome, err error) {
	id, op := req.SessionID, req.Store.Op
	if id != "" {
		had, err := n.hadHistory(ctx, m, id)
		if err != nil {
			return out, err
		}
		req.MustResume = req.MustResume || had
	}
	if launch := n.config.Launch; n.config.Store == nil && (launch.Hosted || launch.Plugin) && (op == messages.OpList || op == messages.OpDeleteIdle) {
		return n.askOwnFolder(ctx, m, req)
	}
	newID, starts := req.Store.ForkID, op == messages.OpFork || op == messages.OpForkBefore
	if op == messages.OpImport {
		newID, starts = id, true
	}
	if starts {
		if err := n.takeNewSession(ctx, m, newID); err != nil {
			return out, err
		}
	}
	switch out, err = harness.BackendOf(n.harness).Call(ctx, messages.Call{Request: req}); {
	case err != nil:
	case starts:
		n.rememberHistory(m, newID)
	case op == messages.OpDelete:
		err = n.forgetSession(ctx, m, id)
	}
	return out, err
}

// forgetSession frees the id of a session whose log was deleted.
func (n *Node) forgetSession(ctx context.Context, m *membership, id string) error {
	err := m.deleteOwnership(ctx, id)
	n.removeOwned(m, id)
	n.histories.delete(id)
	return err
}

// askOwnFolder serves a request about all conversations, on a node that keeps them in its state folder.
func (n *Node) askOwnFolder(ctx context.Context, m *membership, req messages.CallRequest) (out messages.Outcome, err error) {
	if peers, err := n.peers(ctx); err != nil {
		return out, err
	} else if len(peers) > 0 {
		return out, fmt.Errorf("%w: no node sees all conversations, because the nodes have no shared Config.Store", errors.ErrUnsupported)
	}
	backend := harness.BackendOf(n.harness)
	if req.Store.Op == messages.OpList {
		return backend.Call(ctx, messages.Call{Request: req})
	}
	before, err := n.storedIDs(ctx)
	if err != nil {
		return out, err
	}
	out, deleteErr := backend.Call(ctx, messages.Call{Request: req})
	after, err := n.storedIDs(ctx)
	for id := range before {
		if err == nil && !after[id] {
			err = n.forgetSession(ctx, m, id)
		}
	}
	return out, cmp.Or(deleteErr, err)
}

func (n *Node) storedIDs(ctx context.Context) (map[string]bool, error) {
	ids := map[string]bool{}
	for cursor := ""; ; {
		page, next, err := n.harness.Sessions(ctx, cursor, 1000)
		for _, info := range page {
			ids[info.ID] = true
		}
		if cursor = next; err != nil || next == "" {
			return ids, err
		}
	}
}

// takeNewSession is takeSession for an id that must not be in use.
func (n *Node) takeNewSession(ctx context.Context, m *membership, id string) error {
	if err := wire.CheckSessionID(id); err != nil {
		return fmt.Errorf("%w: %w", harness.ErrInvalid, err)
	}
	had, err := n.takeSession(ctx, m, id)
	if had || errors.Is(err, errElsewhere) {
		return fmt.Errorf("%w: %s: %w", harness.ErrInvalid, id, store.ErrExists)
	}
	return err
}

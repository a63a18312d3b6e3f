package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"
)

// A membership is a node's time in the cluster under one lease. No work or session carries over to the next.
type membership struct {
	*lease
	ctx   context.Context
	end   context.CancelCauseFunc
	work  sync.WaitGroup       // added to under Node.mu, while this is Node.membership
	owned map[string]ownership // the sessions that the Harness may hold open; guarded by Node.mu
}

// join takes a new lease, and starts to take work under it.
func (n *Node) join(ctx context.Context) (*membership, error) {
	m := &membership{owned: map[string]ownership{}}
	m.lease = &lease{connection: n.conn, id: n.id + "." + rand.Text()[:12]}
	if err := m.retry(ctx, func(ctx context.Context) error { return m.renew(ctx, n.status()) }); err != nil {
		return nil, fmt.Errorf("cannot take a lease: %w", err)
	}
	if err := n.checkPeers(ctx, m); err != nil {
		m.giveUp()
		return nil, err
	}
	m.ctx, m.end = context.WithCancelCause(n.ctx)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.membership = m
	m.work.Go(func() { n.pullTickets(m) })
	wake(n.recheckHealth)
	n.log.Info("node joined", zap.Int("capacity", cap(n.slots)))
	return m, nil
}

// rejoin tries to join until it succeeds. It returns nil once the node has stopped.
func (n *Node) rejoin() *membership {
	for n.ctx.Err() == nil {
		var m *membership
		err := n.conn.retry(n.ctx, n.conn.checkCluster) // it may have been upgraded while the node was away
		if err == nil {
			err = n.recoverFromDataLoss()
		}
		if err == nil {
			m, err = n.join(n.ctx)
		}
		switch {
		case err == nil:
			return m
		case n.conn.nats.IsClosed() || errors.Is(err, errors.ErrUnsupported):
			n.stop(err)
		case n.ctx.Err() == nil:
			n.log.Warn("node cannot join yet", zap.Error(err))
		}
	}
	return nil
}

// recoverFromDataLoss restores what the node knows of sessions, if the cluster has been created again since it was last in it.
func (n *Node) recoverFromDataLoss() error {
	created := n.conn.queue.CachedInfo().Created
	if created.Equal(n.clusterCreated) {
		return nil
	}
	n.log.Warn("NATS has lost its data, and the cluster was set up again")
	othersNoticed := time.Now().Add(2 * n.conn.renewInterval())
	if err := n.restoreHistories(n.ctx); err != nil {
		return err
	}
	n.clusterCreated = created
	// Until the other nodes have restored their sessions too, this one could begin one of those anew.
	sleep(n.ctx, time.Until(othersNoticed))
	return nil
}

// leave stops a membership's work and closes its sessions. Only then does it give up the lease.
func (n *Node) leave(m *membership, cause error) {
	m.end(cause)
	n.mu.Lock()
	n.membership = nil
	n.mu.Unlock()
	m.work.Wait()

	// If this times out, the Harness goes on closing. Until it is done, the
	// session's lock in the state folder keeps a second writer out.
	ctx, cancel := context.WithTimeout(context.Background(), m.timeout)
	defer cancel()
	var closing sync.WaitGroup
	for id := range m.owned {
		closing.Go(func() { _ = n.harness.Session(id).Close(ctx) })
	}
	closing.Wait()
	m.giveUp()
}

package cluster_test

import (
	"testing"
	"time"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestResultNamesItsNodeAndModel(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	cfg, conn := nodeSpec{Capacity: 1}.config(tc.monitor.url), tc.dial(tc.url)
	cfg.Model = "the-nodes-model"
	node := tc.serve(conn, cfg)
	for _, prompt := range []string{"hi", "crash", "refuse"} {
		result, _ := tc.Run(must.Context(t), prompt)
		must.Equal(t, result.Node, node.ID())
		must.Equal(t, result.Model, cfg.Model)
	}

	running := tc.hold(tc, "never")
	conn.Close()
	lost := must.Receive(t, running)
	expectNodeLost(t, lost.Err)
	must.Equal(t, lost.Result.Node, node.ID())
}

func TestBacklogCountsEveryClientsWaitingRuns(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 1})
	other := tc.client(tc.dial(tc.url), longTimeouts)
	running := tc.hold(tc.Session("chat"), "full")
	must.Equal(t, must.Get(other.Backlog(must.Context(t))), 0)

	// One waits for its turn, one for its owner's slot, and the rest are more than a client has tickets.
	waiting := []<-chan harness.Outcome{runtest.Begin(t.Context(), tc.Session("chat"), "turn"), runtest.Begin(t.Context(), other.Session("chat"), "slot")}
	for _, prompt := range runtest.Numbered("prompt", 48) {
		waiting = append(waiting, runtest.Begin(t.Context(), tc, prompt))
	}
	must.Eventually(t, func() bool { return must.Get(other.Backlog(must.Context(t))) == 50 })
	tc.open("full")
	for _, outcome := range append(waiting, running) {
		must.OK(t, must.Receive(t, outcome).Err)
	}
	must.Equal(t, must.Get(other.Backlog(must.Context(t))), 0)
}

func TestKilledNodeIsSilentAtOnce(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	killed := tc.spawnNode(nodeSpec{})
	must.OK(t, killed.Kill())
	must.Get(killed.Wait())
	must.True(t, must.Get(tc.Nodes(must.Context(t)))[0].Silent, "the node is silent")
}

// A node that rejoins while it is cut off cannot give up its old lease, which then lasts until it expires.
func TestNodeWithAnOldLeaseIsListedOnce(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node := tc.node(nodeSpec{})
	leases := tc.leases()
	current := must.Get(leases.Get(t.Context(), must.Get(leases.Keys(t.Context()))[0]))
	must.Get(leases.Put(t.Context(), node.ID()+".old", current.Value()))
	must.Equal(t, len(must.Get(tc.Nodes(must.Context(t)))), 1)
}

func TestCloseCancelsRunsBeforeTheConnectionIsClosed(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, cluster.Config{Timeout: time.Hour}) // so that silence cannot be what ends them
	node, conn := tc.node(nodeSpec{}), tc.dial(tc.url)
	client := tc.client(conn, cluster.Config{})
	for _, prompt := range runtest.Numbered("gate never", 20) {
		runtest.Begin(t.Context(), client, prompt)
	}
	tc.await("never", 20)
	must.OK(t, client.Close())
	conn.Close()
	must.Equal(t, node.harness.Stats().Unanswered, 0)
}

func TestObserverCanCloseItsClient(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	must.Is(t, runtest.Failure(t, tc, "gate never", harness.WithObserver(func(harness.Update) { _ = tc.Close() })), harness.ErrClosed)
}

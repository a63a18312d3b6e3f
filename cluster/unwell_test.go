package cluster_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// refusedNode starts a node whose model calls fail with status, as in statusVariable, until cure is called.
func (tc *testCluster) refusedNode(status string) (node localNode, cure func()) {
	file := filepath.Join(tc.t.TempDir(), "status")
	must.OK(tc.t, os.WriteFile(file, []byte(status), 0o600))
	launch := stock.Launch(monitorVariable+"="+tc.monitor.url, statusVariable+"="+file)
	return tc.node(nodeSpec{Capacity: 2, Launch: &launch}), func() { must.OK(tc.t, os.Remove(file)) }
}

// fullNode starts a node whose workspace is on a full disk, until cure is called.
func (tc *testCluster) fullNode() (node localNode, cure func()) {
	cfg := nodeSpec{Capacity: 2}.config(tc.monitor.url)
	cfg.Workspace = tc.t.TempDir()
	cluster.FullDisks.Store(cfg.Workspace, nil)
	return tc.serve(tc.dial(tc.url), cfg), func() { cluster.FullDisks.Delete(cfg.Workspace) }
}

func (tc *testCluster) statusOf(node localNode) cluster.NodeStatus {
	nodes := must.Get(tc.Nodes(must.Context(tc.t)))
	return nodes[slices.IndexFunc(nodes, func(n cluster.NodeStatus) bool { return n.ID == node.ID() })]
}

var unwellNodes = map[string]struct {
	start func(*testCluster) (localNode, func())
	err   error
}{
	"API key":    {func(tc *testCluster) (localNode, func()) { return tc.refusedNode("AUTH 401") }, harness.ErrAuth},
	"no balance": {func(tc *testCluster) (localNode, func()) { return tc.refusedNode("AUTH 402") }, harness.ErrNoBalance},
	"is full":    {(*testCluster).fullNode, harness.ErrTryAgain},
}

func TestUnwellNodeLeavesTheWorkToOthers(t *testing.T) {
	for why, c := range unwellNodes {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			tc := newTestCluster(t, longTimeouts)
			tc.node(nodeSpec{Capacity: 2})
			unwell, cure := c.start(tc)
			failed := 0
			for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 200)) {
				if outcome.Err != nil {
					must.Is(t, outcome.Err, c.err)
					failed++
				}
			}
			must.True(t, failed <= 10, "only the node's first runs and its trials fail, not %d", failed)
			must.Contain(t, tc.statusOf(unwell).Unwell, why)
			errorContains(t, unwell.Health(), why)
			must.NotContain(t, tc.statusOf(unwell).Unwell, "secret")

			cure()
			tc.hold(tc, "one")
			tc.hold(tc, "two")
			tc.hold(tc, "three") // one more than the other node has room for
			for _, name := range []string{"one", "two", "three"} {
				tc.open(name)
			}
			must.Eventually(t, func() bool { return tc.statusOf(unwell).Unwell == "" })
		})
	}
}

func TestCallersLearnWhyEveryNodeIsUnwell(t *testing.T) {
	for why, c := range unwellNodes {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			tc := newTestCluster(t, longTimeouts)
			_, cureFirst := c.start(tc)
			_, cureSecond := c.start(tc)
			for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 100)) {
				must.Is(t, outcome.Err, c.err)
			}
			must.Is(t, runtest.Failure(t, tc.Session("chat"), "turn"), c.err)

			cureFirst()
			cureSecond()
			prompts := runtest.Numbered("again", 100_000)
			must.Eventually(t, func() bool {
				_, err := tc.Run(must.Context(t), prompts[0])
				prompts = prompts[1:]
				must.True(t, err == nil || errors.Is(err, harness.ErrNotSent), "only a full disk is reported after its cure: %v", err)
				return err == nil
			})
		})
	}
}

func TestNodeThatCannotReachTheModelIsUnwell(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node, cure := tc.refusedNode("TRANSPORT 0")
	must.Equal(t, harness.ErrorKind(runtest.Failure(t, tc, "first")), "turn")
	errorContains(t, node.Health(), "cannot reach the model")
	cure()
	runtest.Answer(t, tc, "second")
	must.OK(t, node.Health())
}

// A batch stops at the kind no_balance, and goes on after try_again.
func TestFirstRefusalSaysThatAnotherNodeMayDoBetter(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 1})
	tc.hold(tc, "full") // so that the next run goes to the other node
	tc.refusedNode("AUTH 402")
	err := runtest.Failure(t, tc, "first")
	must.Is(t, err, harness.ErrNoBalance)
	must.Equal(t, harness.ErrorKind(err), "try_again")
	tc.open("full")
}

func TestFailedTrialSaysThatAnotherNodeMayDoBetter(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	unwell, _ := tc.refusedNode("AUTH 401")
	for _, prompt := range []string{"first", "alone"} {
		must.Equal(t, harness.ErrorKind(runtest.Failure(t, tc, prompt)), "auth")
		must.Eventually(t, func() bool { return cluster.IsAlone(unwell.Node) })
	}
	tc.node(nodeSpec{Capacity: 1})
	must.Eventually(t, func() bool { return !cluster.IsAlone(unwell.Node) })

	var err error
	prompts := runtest.Numbered("trial", 100_000)
	must.Eventually(t, func() bool {
		_, err = tc.Run(must.Context(t), prompts[0])
		prompts = prompts[1:]
		return err != nil
	})
	must.Is(t, err, harness.ErrAuth)
	must.Equal(t, harness.ErrorKind(err), "try_again")
	errorContains(t, err, unwell.ID())
	must.Equal(t, tc.statusOf(unwell).Outcomes["auth"], 3)
}

func TestRealNodeWithABadKeyStillServesRunsThatBringTheirOwn(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	node := sc.node(2)
	must.Is(t, runtest.Failure(t, sc, "!401"), harness.ErrAuth)
	sc.node(1) // so that the first is not alone, which would make it take any work
	must.Eventually(t, func() bool { return !cluster.IsAlone(node.Node) })

	ownKey := harness.WithAgent(harness.Agent{Endpoint: harness.Endpoint{APIKey: "tenant"}})
	for _, gate := range []string{"a", "b", "c"} {
		runtest.Begin(t.Context(), sc, "!hold "+gate, ownKey)
		must.Receive(t, sc.model.Gate(gate).Reached)
	}
	errorContains(t, node.Health(), "API key")
}

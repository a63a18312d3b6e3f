//go:build unix

package cluster_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestNodePausedPastItsLease(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	spec := nodeSpec{Capacity: 4, Logs: t.TempDir()}
	paused := tc.spawnNode(spec)
	t.Cleanup(func() { _ = paused.Signal(syscall.SIGCONT) })
	chat := tc.Session("chat")
	turn := tc.hold(chat, "turn")
	other := tc.spawnNode(spec)
	finish := tc.batch(runtest.Numbered("gate batch", 50))
	tc.await("batch", 7)

	must.OK(t, paused.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	must.Get(syscall.Wait4(paused.Pid, &status, syscall.WUNTRACED, nil))
	must.True(t, slices.ContainsFunc(must.Get(tc.Nodes(must.Context(t))), func(n cluster.NodeStatus) bool { return n.PID == paused.Pid && n.Silent }), "the paused node is silent")
	tc.open("batch")
	expectNodeLost(t, must.Receive(t, turn).Err)
	must.Equal(t, len(finish()), 3)
	// The lease passes and the session changes owner, but the paused node's runtime is still at work on its log.
	must.Is(t, runtest.Failure(t, chat, "too early"), harness.ErrSessionLocked, harness.ErrNotSent)

	must.OK(t, paused.Signal(syscall.SIGCONT))
	tc.open("turn")
	expectResumed(t, chat, "recall", "gate turn")
	must.Equal(t, tc.ranOn("recall"), other.Pid)
	must.Equal(t, tc.ranOn("too early"), 0)

	// It comes back under a new lease, for new work only.
	must.Eventually(t, func() bool {
		return slices.ContainsFunc(must.Get(tc.Nodes(must.Context(t))), func(n cluster.NodeStatus) bool { return n.PID == paused.Pid && !n.Silent })
	})
	finish = tc.batch(runtest.Numbered("gate again", 8))
	tc.await("again", 8)
	tc.open("again")
	must.Equal(t, len(finish()), 0)
	runtest.Answer(t, chat, "after")
	must.Equal(t, tc.ranOn("after"), other.Pid)
}

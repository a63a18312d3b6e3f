//go:build unix

package cluster_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func TestNodePausedPastItsLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	spec := nodeSpec{Capacity: 4, Logs: t.TempDir()}
	sleeper := w.spawnNode(spec)
	t.Cleanup(func() { _ = sleeper.Signal(syscall.SIGCONT) })
	chat := w.Session("chat")
	turn := w.hold(chat, "turn")
	other := w.spawnNode(spec)
	finish := w.batch(numbered("gate batch", 50))
	w.await("batch", 7)

	must.OK(t, sleeper.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	must.Get(syscall.Wait4(sleeper.Pid, &status, syscall.WUNTRACED, nil))
	w.open("batch")
	lost(t, must.Receive(t, turn).Err)
	must.Equal(t, len(finish()), 3)
	// The lease passes and the session changes owner, but the sleeper's runtime is still at work on its log.
	must.Is(t, failure(t, chat, "too early"), harness.ErrSessionLocked, harness.ErrNotSent)

	must.OK(t, sleeper.Signal(syscall.SIGCONT))
	w.open("turn")
	resume(t, chat, "recall", "gate turn")
	must.Equal(t, w.ranOn("recall"), other.Pid)
	must.Equal(t, w.ranOn("too early"), 0)

	// It comes back under a new lease, for new work only.
	must.Eventually(t, func() bool {
		return slices.ContainsFunc(must.Get(w.Nodes(must.Context(t))), func(n cluster.NodeStatus) bool { return n.PID == sleeper.Pid })
	})
	finish = w.batch(numbered("gate again", 8))
	w.await("again", 8)
	w.open("again")
	must.Equal(t, len(finish()), 0)
	answer(t, chat, "after")
	must.Equal(t, w.ranOn("after"), other.Pid)
}

//go:build unix

package cluster_test

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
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

	check(t, sleeper.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	must(syscall.Wait4(sleeper.Pid, &status, syscall.WUNTRACED, nil))
	w.open("batch")
	lost(t, receive(t, turn).Err)
	equal(t, len(finish()), 3)
	// The lease passes and the session changes owner, but the sleeper's runtime is still at work on its log.
	is(t, failure(t, chat, "too early"), harness.ErrSessionLocked, harness.ErrNotSent)

	check(t, sleeper.Signal(syscall.SIGCONT))
	w.open("turn")
	resume(t, chat, "recall", "gate turn")
	equal(t, w.ranOn("recall"), other.Pid)
	equal(t, w.ranOn("too early"), 0)

	// It comes back under a new lease, for new work only.
	eventually(t, func() bool {
		return slices.ContainsFunc(must(w.Nodes(patience(t))), func(n cluster.NodeStatus) bool { return n.PID == sleeper.Pid })
	})
	finish = w.batch(numbered("gate again", 8))
	w.await("again", 8)
	w.open("again")
	equal(t, len(finish()), 0)
	answer(t, chat, "after")
	equal(t, w.ranOn("after"), other.Pid)
}

package cluster_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

func TestWorkWaitsForANode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	conn := w.dial(w.url)
	tickets := must.Get(conn.SubscribeSync("troupe.default.queue"))
	must.OK(t, conn.Flush())
	waiting := begin(t.Context(), w, "hi")
	must.Get(tickets.NextMsgWithContext(must.Context(t)))
	w.node(nodeSpec{})
	expectOutcome(t, waiting, "hi")
}

func TestBusyNodeCollectsNoBacklog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Capacity: 2})
	w.hold(w, "slow")
	// This runtime cannot cancel, so the run keeps its room though its caller has left.
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := begin(ctx, w, "gate abandoned")
	w.await("abandoned", 1)
	cancel()
	must.Is(t, must.Receive(t, abandoned).Err, context.Canceled)

	w.node(nodeSpec{Capacity: 1})
	for _, outcome := range w.RunAll(must.Context(t), numbered("job", 20)) {
		must.OK(t, outcome.Err)
	}
}

func TestClientsRacingForASessionShareOneOwner(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	for range 3 {
		w.node(nodeSpec{Capacity: 2})
	}
	clients := []*cluster.Client{w.Client, w.client(w.dial(w.url), steady), w.client(w.dial(w.url), steady)}
	for _, id := range numbered("chat", 10) {
		var racing []<-chan harness.Outcome
		for i, client := range clients {
			racing = append(racing, begin(t.Context(), client.Session(id), fmt.Sprint(id, " from ", i)))
		}
		for _, outcome := range racing {
			must.OK(t, must.Receive(t, outcome).Err)
		}
		must.Equal(t, strings.Count(answer(t, w.Session(id), "recall "+id).FinalResponse, id), len(clients))
	}
}

func TestClosedSessionStaysWithItsLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Logs: t.TempDir()})
	w.node(nodeSpec{Logs: t.TempDir()})
	for _, prompt := range numbered("turn", 4) {
		answer(t, w.Session("chat"), prompt)
		must.OK(t, w.Session("chat").Close(must.Context(t)))
	}
	expect(t, w.Session("chat"), "recall", "turn 0|turn 1|turn 2|turn 3")
}

func TestDrain(t *testing.T) {
	t.Parallel()
	w, logs := newWorld(t, steady), t.TempDir()
	leaving := w.node(nodeSpec{Logs: logs})
	answer(t, w.Session("chat"), "before")
	running := w.hold(w, "last")
	drained := make(chan error, 1)
	go func() { drained <- leaving.Shutdown(t.Context()) }()
	must.Eventually(t, func() bool { return must.Get(w.Nodes(must.Context(t)))[0].Draining })

	next := begin(t.Context(), w.Session("chat"), "recall")
	staying := w.node(nodeSpec{Logs: logs})
	expect(t, w, "new work", "new work")
	w.open("last")
	expectOutcome(t, running, "gate last")
	must.OK(t, must.Receive(t, drained))
	expectOutcome(t, next, "before") // long before the lease would expire

	nodes := must.Get(w.Nodes(must.Context(t)))
	must.Equal(t, len(nodes), 1)
	must.Equal(t, nodes[0].ID, staying.ID())
	must.Equal(t, nodes[0].Capacity, 64)
	must.Equal(t, nodes[0].Stats.Runtimes[0].PID, staying.harness.Stats().Runtimes[0].PID)
}

func TestDrainCutShort(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node := w.node(nodeSpec{})
	running := w.hold(w, "never")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must.Is(t, node.Shutdown(ctx), context.Canceled)
	lost(t, must.Receive(t, running).Err)
}

func TestSessionWithoutItsLogIsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	first := w.node(nodeSpec{Logs: t.TempDir()})
	answer(t, w.Session("chat"), "before")
	must.OK(t, first.Shutdown(must.Context(t)))
	second := w.node(nodeSpec{Logs: t.TempDir()})
	for range 2 { // new handles, which know of no past
		must.Is(t, failure(t, w.Session("chat"), "after"), harness.ErrSessionLost, harness.ErrNotSent)
	}

	// An operator can free the id.
	deeds := must.Get(must.Get(jetstream.New(w.dial(w.url))).KeyValue(t.Context(), "troupe_default_sessions"))
	must.OK(t, second.Shutdown(must.Context(t)))
	must.OK(t, deeds.Delete(t.Context(), base64.RawURLEncoding.EncodeToString([]byte("chat"))))
	w.node(nodeSpec{Logs: t.TempDir()})
	expect(t, w.Session("chat"), "recall", "")
}

func TestCancelReachesTheNode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Config{Timeout: time.Hour}) // so that silence cannot be what ends it
	node := w.node(nodeSpec{})
	ctx, cancel := context.WithCancel(t.Context())
	begin(ctx, w, "gate never", harness.WithObserver(func(harness.Update) { <-t.Context().Done() }))
	w.await("never", 1)
	cancel()
	node.awaitIdle(t)
}

func TestBadSetUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	conn := w.dial(w.url)
	for want, cfg := range map[string]cluster.Config{
		"Name":                     {Name: "a.b"},
		"under 100ms":              {Lease: time.Millisecond},
		"Replicas":                 {Replicas: -1},
		"QueuedRuns":               {QueuedRuns: -1},
		"exists with Timeout 1m0s": {Timeout: time.Second},
		"replicas":                 {Name: "three", Replicas: 3},
	} {
		_, err := cluster.Connect(must.Context(t), conn, cfg)
		mentions(t, err, want)
	}

	h := must.Get(harness.New(harness.Config{Launch: harness.Launch{Command: "troupe-no-such-command"}}))
	defer func() { must.OK(t, h.Close()) }()
	_, err := cluster.Serve(must.Context(t), conn, h, cluster.Config{})
	must.Equal(t, must.As[*harness.LaunchError](t, err).Command, "troupe-no-such-command")
	must.Equal(t, len(must.Get(w.Nodes(must.Context(t)))), 0)

	plain := must.Get(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	plain.Start()
	t.Cleanup(plain.Shutdown)
	must.Eventually(t, func() bool { return plain.ReadyForConnections(time.Second) })
	_, err = cluster.Connect(must.Context(t), w.dial(plain.ClientURL()), cluster.Config{})
	must.Is(t, err, cluster.ErrUnavailable)
	mentions(t, err, "JetStream is off")
}

func TestQueuedRunsAreBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Config{Timeout: steady.Timeout, QueuedRuns: 1})
	w.node(nodeSpec{})
	w.hold(w, "never")
	must.Is(t, failure(t, w, "one more"), harness.ErrOverloaded, harness.ErrNotSent)
}

func TestNodeWithAClosedHarnessLeaves(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node := w.node(nodeSpec{})
	must.OK(t, node.harness.Close())
	waiting := begin(t.Context(), w, "hi")
	must.Receive(t, node.Done())
	must.Is(t, node.Close(), harness.ErrClosed)
	w.node(nodeSpec{})
	expectOutcome(t, waiting, "hi")
}

// lost checks the error of a run whose node was lost.
func lost(t testing.TB, err error) {
	t.Helper()
	must.Is(t, err, cluster.ErrNodeLost)
	must.Equal(t, harness.ErrorKind(err), "transport_closed")
	mayHaveRun(t, err)
}

func TestBrokenNodeLeavesTheWorkToOthers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	cfg := nodeSpec{}.config(w.stage.url)
	cfg.Workspace, cfg.Restart = t.TempDir(), harness.RestartPolicy{MinBackoff: 10 * time.Millisecond}
	broken := w.serve(w.dial(w.url), cfg)
	failures := broken.harness.Lifecycle()
	must.OK(t, os.Remove(cfg.Workspace))
	must.OK(t, must.Get(os.FindProcess(broken.harness.Stats().Runtimes[0].PID)).Kill())
	for must.Get(failures.Next(must.Context(t))).Err == nil {
		continue
	}

	w.node(nodeSpec{Capacity: 1})
	for _, outcome := range w.RunAll(must.Context(t), numbered("job", 20)) {
		must.OK(t, outcome.Err)
	}
}

func TestSessionThatNeverRanOutlivesItsOwner(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	first := w.node(nodeSpec{})
	must.Is(t, failure(t, w.Session("chat"), "unsent", harness.WithTokenBudget(1)), harness.ErrNotSent)
	must.OK(t, first.Shutdown(must.Context(t)))
	w.node(nodeSpec{})
	expect(t, w.Session("chat"), "first", "first")
}

func TestClientDrain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Capacity: 1})
	running, waiting := w.hold(w, "last"), begin(t.Context(), w, "never")
	w.Drain()
	must.Is(t, must.Receive(t, waiting).Err, harness.ErrClosed, harness.ErrNotSent)
	w.open("last")
	expectOutcome(t, running, "gate last")
}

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
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestWorkWaitsForANode(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	conn := tc.dial(tc.url)
	tickets := must.Get(conn.SubscribeSync("troupe.default.queue"))
	must.OK(t, conn.Flush())
	waiting := runtest.Begin(t.Context(), tc, "hi")
	must.Get(tickets.NextMsgWithContext(must.Context(t)))
	tc.node(nodeSpec{})
	runtest.ExpectOutcome(t, waiting, "hi")
}

func TestBusyNodeCollectsNoBacklog(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 2})
	tc.hold(tc, "slow")
	// This runtime cannot cancel, so the run keeps its room though its caller has left.
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := runtest.Begin(ctx, tc, "gate abandoned")
	tc.await("abandoned", 1)
	cancel()
	must.Is(t, must.Receive(t, abandoned).Err, context.Canceled)

	tc.node(nodeSpec{Capacity: 1})
	for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 20)) {
		must.OK(t, outcome.Err)
	}
}

func TestClientsRacingForASessionShareOneOwner(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	for range 3 {
		tc.node(nodeSpec{Capacity: 2})
	}
	clients := []*cluster.Client{tc.Client, tc.client(tc.dial(tc.url), longTimeouts), tc.client(tc.dial(tc.url), longTimeouts)}
	for _, id := range runtest.Numbered("chat", 10) {
		var racing []<-chan harness.Outcome
		for i, client := range clients {
			racing = append(racing, runtest.Begin(t.Context(), client.Session(id), fmt.Sprint(id, " from ", i)))
		}
		for _, outcome := range racing {
			must.OK(t, must.Receive(t, outcome).Err)
		}
		must.Equal(t, strings.Count(runtest.Answer(t, tc.Session(id), "recall "+id).FinalResponse, id), len(clients))
	}
}

func TestClosedSessionStaysWithItsLog(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Logs: t.TempDir()})
	tc.node(nodeSpec{Logs: t.TempDir()})
	for _, prompt := range runtest.Numbered("turn", 4) {
		runtest.Answer(t, tc.Session("chat"), prompt)
		must.OK(t, tc.Session("chat").Close(must.Context(t)))
	}
	runtest.Expect(t, tc.Session("chat"), "recall", "turn 0|turn 1|turn 2|turn 3")
}

func TestDrain(t *testing.T) {
	t.Parallel()
	tc, logs := newTestCluster(t, longTimeouts), t.TempDir()
	leaving := tc.node(nodeSpec{Logs: logs})
	runtest.Answer(t, tc.Session("chat"), "before")
	running := tc.hold(tc, "last")
	drained := make(chan error, 1)
	go func() { drained <- leaving.Shutdown(t.Context()) }()
	must.Eventually(t, func() bool { return must.Get(tc.Nodes(must.Context(t)))[0].Draining })

	next := runtest.Begin(t.Context(), tc.Session("chat"), "recall")
	staying := tc.node(nodeSpec{Logs: logs})
	runtest.Expect(t, tc, "new work", "new work")
	tc.open("last")
	runtest.ExpectOutcome(t, running, "gate last")
	must.OK(t, must.Receive(t, drained))
	runtest.ExpectOutcome(t, next, "before") // long before the lease would expire

	nodes := must.Get(tc.Nodes(must.Context(t)))
	must.Equal(t, len(nodes), 1)
	must.Equal(t, nodes[0].ID, staying.ID())
	must.Equal(t, nodes[0].Capacity, 64)
	must.Equal(t, nodes[0].Stats.Runtimes[0].PID, staying.harness.Stats().Runtimes[0].PID)
}

func TestDrainCutShort(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node := tc.node(nodeSpec{})
	running := tc.hold(tc, "never")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must.Is(t, node.Shutdown(ctx), context.Canceled)
	expectNodeLost(t, must.Receive(t, running).Err)
}

func TestSessionWithoutItsLogIsLost(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	first := tc.node(nodeSpec{Logs: t.TempDir()})
	runtest.Answer(t, tc.Session("chat"), "before")
	must.OK(t, first.Shutdown(must.Context(t)))
	second := tc.node(nodeSpec{Logs: t.TempDir()})
	for range 2 { // new handles, which do not know that the session has a history
		must.Is(t, runtest.Failure(t, tc.Session("chat"), "after"), harness.ErrSessionLost, harness.ErrNotSent)
	}

	// An operator can free the id.
	sessions := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).KeyValue(t.Context(), "troupe_default_sessions"))
	must.OK(t, second.Shutdown(must.Context(t)))
	must.OK(t, sessions.Delete(t.Context(), base64.RawURLEncoding.EncodeToString([]byte("chat"))))
	tc.node(nodeSpec{Logs: t.TempDir()})
	runtest.Expect(t, tc.Session("chat"), "recall", "")
}

func TestCancelReachesTheNode(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, cluster.Config{Timeout: time.Hour}) // so that silence cannot be what ends it
	node := tc.node(nodeSpec{})
	ctx, cancel := context.WithCancel(t.Context())
	runtest.Begin(ctx, tc, "gate never", harness.WithObserver(func(harness.Update) { <-t.Context().Done() }))
	tc.await("never", 1)
	cancel()
	node.awaitIdle(t)
}

func TestBadSetUp(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	conn := tc.dial(tc.url)
	for want, cfg := range map[string]cluster.Config{
		"Name":                     {Name: "a.b"},
		"under 100ms":              {Lease: time.Millisecond},
		"Replicas":                 {Replicas: -1},
		"QueuedRuns":               {QueuedRuns: -1},
		"exists with Timeout 1m0s": {Timeout: time.Second},
		"replicas":                 {Name: "three", Replicas: 3},
	} {
		_, err := cluster.Connect(must.Context(t), conn, cfg)
		errorContains(t, err, want)
	}

	h := must.Get(harness.New(harness.Config{Launch: harness.Launch{Command: "troupe-no-such-command"}}))
	defer func() { must.OK(t, h.Close()) }()
	_, err := cluster.Serve(must.Context(t), conn, h, cluster.Config{})
	must.Equal(t, must.As[*harness.LaunchError](t, err).Command, "troupe-no-such-command")
	must.Equal(t, len(must.Get(tc.Nodes(must.Context(t)))), 0)

	plain := must.Get(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	plain.Start()
	t.Cleanup(plain.Shutdown)
	must.Eventually(t, func() bool { return plain.ReadyForConnections(time.Second) })
	_, err = cluster.Connect(must.Context(t), tc.dial(plain.ClientURL()), cluster.Config{})
	must.Is(t, err, cluster.ErrUnavailable)
	errorContains(t, err, "JetStream is off")
}

func TestQueuedRunsAreBounded(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, cluster.Config{Timeout: longTimeouts.Timeout, QueuedRuns: 1})
	tc.node(nodeSpec{})
	tc.hold(tc, "never")
	must.Is(t, runtest.Failure(t, tc, "one more"), harness.ErrOverloaded, harness.ErrNotSent)
}

func TestNodeWithAClosedHarnessLeaves(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node := tc.node(nodeSpec{})
	must.OK(t, node.harness.Close())
	waiting := runtest.Begin(t.Context(), tc, "hi")
	must.Receive(t, node.Done())
	must.Is(t, node.Close(), harness.ErrClosed)
	tc.node(nodeSpec{})
	runtest.ExpectOutcome(t, waiting, "hi")
}

func TestBrokenNodeLeavesTheWorkToOthers(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	cfg := nodeSpec{}.config(tc.monitor.url)
	cfg.Workspace, cfg.Restart = t.TempDir(), harness.RestartPolicy{MinBackoff: 10 * time.Millisecond}
	broken := tc.serve(tc.dial(tc.url), cfg)
	failures := broken.harness.Lifecycle()
	must.OK(t, os.Remove(cfg.Workspace))
	must.OK(t, must.Get(os.FindProcess(broken.harness.Stats().Runtimes[0].PID)).Kill())
	for must.Get(failures.Next(must.Context(t))).Err == nil {
		continue
	}

	tc.node(nodeSpec{Capacity: 1})
	for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 20)) {
		must.OK(t, outcome.Err)
	}
	must.Eventually(t, func() bool { return broken.Health() != nil })
	must.Contain(t, tc.statusOf(broken).Unwell, "runtime cannot start")
	must.OK(t, os.Mkdir(cfg.Workspace, 0o700))
	must.Eventually(t, func() bool { return broken.Health() == nil })
}

func TestSessionThatNeverRanOutlivesItsOwner(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	first := tc.node(nodeSpec{})
	must.Is(t, runtest.Failure(t, tc.Session("chat"), "unsent", harness.WithTokenBudget(1)), harness.ErrNotSent)
	must.OK(t, first.Shutdown(must.Context(t)))
	tc.node(nodeSpec{})
	runtest.Expect(t, tc.Session("chat"), "first", "first")
}

func TestClientDrain(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 1})
	running, waiting := tc.hold(tc, "last"), runtest.Begin(t.Context(), tc, "never")
	tc.Drain()
	must.Is(t, must.Receive(t, waiting).Err, harness.ErrClosed, harness.ErrNotSent)
	tc.open("last")
	runtest.ExpectOutcome(t, running, "gate last")
}

func TestFanOutWaitsForRoom(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, cluster.Config{Timeout: longTimeouts.Timeout, Lease: longTimeouts.Lease, QueuedRuns: 100})
	cfg := nodeSpec{}.config(tc.monitor.url)
	cfg.Runtimes, cfg.Limits.QueuedRuns = 2, 100
	tc.serve(tc.dial(tc.url), cfg)
	prompts := runtest.Numbered("gate all", 1000)
	done := make(chan []harness.Outcome, 1)
	go func() { done <- tc.RunAll(t.Context(), prompts) }()
	tc.await("all", 128) // the node is full, with more runs than QueuedRuns
	must.Is(t, runtest.Failure(t, tc, "not in the fan-out"), harness.ErrOverloaded, harness.ErrNotSent)
	tc.open("all")
	for i, outcome := range must.Receive(t, done) {
		must.OK(t, outcome.Err)
		must.Equal(t, outcome.Result.FinalResponse, prompts[i])
	}
}

func TestNodeTakesWorkOnceAnAbandonedRunEnds(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 1})
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := runtest.Begin(ctx, tc, "gate abandoned")
	tc.await("abandoned", 1)
	cancel()
	must.Is(t, must.Receive(t, abandoned).Err, context.Canceled)
	waiting := runtest.Begin(t.Context(), tc, "next")
	tc.open("abandoned")
	runtest.ExpectOutcome(t, waiting, "next")
}

func TestNodeServesOnAfterRecycling(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	cfg := nodeSpec{}.config(tc.monitor.url)
	cfg.RecycleAfter = 1
	tc.serve(tc.dial(tc.url), cfg)
	for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 8)) {
		must.OK(t, outcome.Err)
	}
}

func TestNodeLeavesWhenItsRestartBudgetIsSpent(t *testing.T) {
	for _, load := range []string{"idle", "full"} {
		t.Run(load, func(t *testing.T) {
			t.Parallel()
			tc := newTestCluster(t, longTimeouts)
			cfg := nodeSpec{Capacity: 1}.config(tc.monitor.url)
			cfg.Workspace, cfg.Restart = t.TempDir(), harness.RestartPolicy{MinBackoff: time.Millisecond, Budget: 5}
			core, logs := observer.New(zap.InfoLevel)
			node := tc.serveWith(tc.dial(tc.url), cfg, cluster.Config{Logger: zap.New(core)})
			var running, oneShot, turn <-chan harness.Outcome
			if load == "full" {
				running = tc.hold(tc, "never")
				oneShot, turn = runtest.Begin(t.Context(), tc, "one-shot"), runtest.Begin(t.Context(), tc.Session("chat"), "turn")
			}

			must.OK(t, os.Remove(cfg.Workspace)) // so that every restart fails
			must.OK(t, must.Get(os.FindProcess(node.harness.Stats().Runtimes[0].PID)).Kill())
			must.Receive(t, node.Done())
			must.As[*harness.LaunchError](t, node.Close())
			must.Equal(t, len(must.Get(tc.Nodes(must.Context(t)))), 0)
			left := logs.FilterMessageSnippet("node left").All()
			must.Equal(t, len(left), 1)
			must.Equal(t, left[0].ContextMap()["cause"], any("launch"))
			must.True(t, logs.Len() <= 3, "the node logs at most that it joined, cannot start and left: %v", logs.All())

			if load == "full" {
				must.As[*harness.TransportClosedError](t, must.Receive(t, running).Err)
				tc.node(nodeSpec{})
				runtest.ExpectOutcome(t, oneShot, "one-shot")
				runtest.ExpectOutcome(t, turn, "turn")
			}
		})
	}
}

func TestTurnQueuedInAFailingHarnessGoesElsewhere(t *testing.T) {
	t.Parallel()
	tc, logs := newTestCluster(t, longTimeouts), t.TempDir()
	cfg := nodeSpec{Logs: logs}.config(tc.monitor.url)
	cfg.Workspace, cfg.Restart = t.TempDir(), harness.RestartPolicy{MinBackoff: time.Second, Budget: 1}
	node := tc.serve(tc.dial(tc.url), cfg)
	runtest.Answer(t, tc.Session("chat"), "before")
	tc.node(nodeSpec{Logs: logs})
	events := node.harness.Lifecycle()
	must.OK(t, os.Remove(cfg.Workspace))
	must.OK(t, must.Get(os.FindProcess(node.harness.Stats().Runtimes[0].PID)).Kill())
	for must.Get(events.Next(must.Context(t))).Err == nil {
		continue
	}
	// The turn reaches its owner during the backoff, and waits there for the restart that fails.
	runtest.Expect(t, tc.Session("chat"), "recall", "before")
	must.Receive(t, node.Done())
}

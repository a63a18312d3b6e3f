package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
)

func TestWorkWaitsForANode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	conn := w.dial(w.url)
	tickets := must(conn.SubscribeSync("troupe.default.queue"))
	check(t, conn.Flush())
	waiting := begin(t.Context(), w, "hi")
	must(tickets.NextMsgWithContext(patience(t)))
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
	is(t, receive(t, abandoned).Err, context.Canceled)

	w.node(nodeSpec{Capacity: 1})
	for _, outcome := range w.RunAll(patience(t), numbered("job", 20)) {
		check(t, outcome.Err)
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
			check(t, receive(t, outcome).Err)
		}
		equal(t, strings.Count(answer(t, w.Session(id), "recall "+id).FinalResponse, id), len(clients))
	}
}

func TestClosedSessionStaysWithItsLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Logs: t.TempDir()})
	w.node(nodeSpec{Logs: t.TempDir()})
	for _, prompt := range numbered("turn", 4) {
		answer(t, w.Session("chat"), prompt)
		check(t, w.Session("chat").Close(patience(t)))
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
	eventually(t, func() bool { return must(w.Nodes(patience(t)))[0].Draining })

	next := begin(t.Context(), w.Session("chat"), "recall")
	staying := w.node(nodeSpec{Logs: logs})
	expect(t, w, "new work", "new work")
	w.open("last")
	expectOutcome(t, running, "gate last")
	check(t, receive(t, drained))
	expectOutcome(t, next, "before") // long before the lease would expire

	nodes := must(w.Nodes(patience(t)))
	equal(t, len(nodes), 1)
	equal(t, nodes[0].ID, staying.ID())
	equal(t, nodes[0].Capacity, 64)
	equal(t, nodes[0].Stats.Runtimes[0].PID, staying.harness.Stats().Runtimes[0].PID)
}

func TestDrainCutShort(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node := w.node(nodeSpec{})
	running := w.hold(w, "never")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	is(t, node.Shutdown(ctx), context.Canceled)
	lost(t, receive(t, running).Err)
}

func TestSessionWithoutItsLogIsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	first := w.node(nodeSpec{Logs: t.TempDir()})
	answer(t, w.Session("chat"), "before")
	check(t, first.Shutdown(patience(t)))
	w.node(nodeSpec{Logs: t.TempDir()})
	for range 2 { // new handles, which know of no past
		is(t, failure(t, w.Session("chat"), "after"), harness.ErrSessionLost, harness.ErrNotSent)
	}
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

func TestSlowObserverIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	w.node(nodeSpec{})
	dawdle := sync.OnceFunc(func() { time.Sleep(brisk.Timeout + time.Second) })
	var text strings.Builder
	answer(t, w, "long 400000", harness.WithObserver(func(u harness.Update) { dawdle(); text.WriteString(u.Text) }))
	equal(t, text.String(), long(400_000))
}

func TestSmallPayloadLimit(t *testing.T) {
	t.Parallel()
	w := worldAt(t, steady, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	w.node(nodeSpec{})
	prompt := "digest " + long(100_000)
	expect(t, w, prompt, digest(prompt))
}

func TestRunsOutlastBrokenConnections(t *testing.T) {
	t.Parallel()
	w := worldAt(t, steady, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	link := w.link()
	w.serve(w.dial(link.url), nodeSpec{}.config(w.stage.url))
	breaks, want := 0, long(50_000)
	var text strings.Builder
	result := answer(t, w.client(w.dial(link.url), steady), "long 50000", harness.WithObserver(func(u harness.Update) {
		if text.WriteString(u.Text); breaks == 0 || u.Text != "" {
			breaks++
			link.set(false)
		}
	}))
	equal(t, breaks, 2)
	equal(t, text.String(), want)
	equal(t, result.FinalResponse, want)
}

func TestRepeatedMessagesRepeatNoPrompt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Capacity: 4})
	echo := must(nats.Connect(w.url, nats.NoEcho()))
	t.Cleanup(echo.Close)
	must(echo.Subscribe("troupe.default.>", func(msg *nats.Msg) {
		if strings.HasSuffix(msg.Subject, ".queue") || msg.Header.Get("Troupe-Op") == "write" {
			_ = echo.PublishMsg(&nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data})
		}
	}))
	check(t, echo.Flush())
	for _, outcome := range w.RunAll(patience(t), numbered("job", 50)) {
		check(t, outcome.Err) // and the stage sees each once
	}
	eventually(t, func() bool { return echo.Stats().OutMsgs >= 100 })
}

func TestLostTicketIsReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	queue := must(must(jetstream.New(w.dial(w.url))).Stream(t.Context(), "troupe_default_queue"))
	waiting := begin(t.Context(), w, "hi")
	eventually(t, func() bool { return must(queue.Info(t.Context())).State.Msgs > 0 })
	check(t, queue.Purge(t.Context()))
	w.node(nodeSpec{})
	expectOutcome(t, waiting, "hi")
}

func TestGapIsAnError(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{})
	// A second reader makes the node drop bytes that the client has not seen.
	thief := w.dial(w.url)
	writes := must(thief.SubscribeSync("troupe.default.node.>"))
	check(t, thief.Flush())
	steal := sync.OnceFunc(func() {
		call := must(writes.NextMsgWithContext(patience(t)))
		call.Header.Set("Troupe-Op", "read")
		call.Header.Set("Troupe-Offset", "300000")
		eventually(t, func() bool {
			return must(thief.RequestMsgWithContext(patience(t), &nats.Msg{Subject: call.Subject, Header: call.Header})).Header.Get("Troupe-Refusal") == ""
		})
	})
	err := failure(t, w, "long 400000", harness.WithObserver(func(harness.Update) { steal() }))
	mentions(t, as[*harness.ProtocolError](t, err), "gap")
	mayHaveRun(t, err)
}

// parents reports the parent of each span that begins.
type parents struct {
	noop.TracerProvider
	seen chan trace.SpanContext
}

type parentsTracer struct {
	noop.Tracer
	seen chan trace.SpanContext
}

func (p parents) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return parentsTracer{seen: p.seen}
}

func (p parentsTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	p.seen <- trace.SpanContextFromContext(ctx)
	return p.Tracer.Start(ctx, name, opts...)
}

func TestTraceContextCrosses(t *testing.T) {
	t.Parallel()
	w, seen := newWorld(t, steady), make(chan trace.SpanContext, 100)
	cfg := nodeSpec{}.config(w.stage.url)
	cfg.TracerProvider = parents{seen: seen}
	w.serve(w.dial(w.url), cfg)
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
	must(w.Run(trace.ContextWithSpanContext(patience(t), span), "hi"))
	equal(t, receive(t, seen).Equal(span.WithRemote(true)), true)
}

func TestOtherVersionsAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node, conn := w.node(nodeSpec{}), w.dial(w.url)
	msg := &nats.Msg{Subject: "troupe.default.node." + node.ID() + ".x", Header: nats.Header{"Troupe-Version": {"2"}}}
	equal(t, must(conn.RequestMsgWithContext(patience(t), msg)).Header.Get("Troupe-Refusal"), "version")

	must(must(jetstream.New(conn)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "troupe_later_queue", Metadata: map[string]string{"version": "2"}}))
	_, err := cluster.Connect(patience(t), conn, cluster.Config{Name: "later"})
	is(t, err, errors.ErrUnsupported)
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
		_, err := cluster.Connect(patience(t), conn, cfg)
		mentions(t, err, want)
	}

	h := must(harness.New(harness.Config{Launch: harness.Launch{Command: "troupe-no-such-command"}}))
	defer func() { check(t, h.Close()) }()
	_, err := cluster.Serve(patience(t), conn, h, cluster.Config{})
	equal(t, as[*harness.LaunchError](t, err).Command, "troupe-no-such-command")
	equal(t, len(must(w.Nodes(patience(t)))), 0)

	plain := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	plain.Start()
	t.Cleanup(plain.Shutdown)
	eventually(t, func() bool { return plain.ReadyForConnections(time.Second) })
	_, err = cluster.Connect(patience(t), w.dial(plain.ClientURL()), cluster.Config{})
	is(t, err, cluster.ErrUnavailable)
	mentions(t, err, "JetStream is off")
}

func TestQueuedRunsAreBounded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Config{Timeout: steady.Timeout, QueuedRuns: 1})
	w.node(nodeSpec{})
	w.hold(w, "never")
	is(t, failure(t, w, "one more"), harness.ErrOverloaded, harness.ErrNotSent)
}

func TestClosedConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	conn := w.dial(w.url)
	node, client := w.serve(conn, nodeSpec{Capacity: 1}.config(w.stage.url)), w.client(conn, steady)
	running := w.hold(client, "never")
	waiting := begin(t.Context(), client, "waiting")
	conn.Close()

	err := receive(t, running).Err
	is(t, err, cluster.ErrUnavailable)
	mayHaveRun(t, err)
	is(t, receive(t, waiting).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	receive(t, node.Done())
	is(t, node.Close(), cluster.ErrUnavailable)
}

func TestNodeWithAClosedHarnessLeaves(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node := w.node(nodeSpec{})
	check(t, node.harness.Close())
	waiting := begin(t.Context(), w, "hi")
	receive(t, node.Done())
	is(t, node.Close(), harness.ErrClosed)
	w.node(nodeSpec{})
	expectOutcome(t, waiting, "hi")
}

func TestNodeCutOff(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	link, logs := w.link(), t.TempDir()
	cutOff := w.serve(w.dial(link.url), nodeSpec{Logs: logs}.config(w.stage.url))
	answer(t, w.Session("chat"), "before")
	running := w.hold(w, "never")
	other := w.node(nodeSpec{Logs: logs})

	link.set(true)
	lost(t, receive(t, running).Err)
	cutOff.awaitIdle(t)
	resume(t, w.Session("chat"), "recall", "before")

	link.set(false)
	check(t, other.Shutdown(patience(t)))
	expect(t, w.Session("chat"), "recall again", "before|recall")
	equal(t, slices.ContainsFunc(must(w.Nodes(patience(t))), func(n cluster.NodeStatus) bool { return n.ID == cutOff.ID() && n.PID == os.Getpid() }), true)
}

func TestServerGoneIsNoHang(t *testing.T) {
	t.Parallel()
	s := startServer(t, &server.Options{})
	w := worldAt(t, cluster.Config{Timeout: 500 * time.Millisecond, Lease: time.Second}, s.ClientURL())
	s.Shutdown()
	oneShot, turn := begin(t.Context(), w, "hi"), begin(t.Context(), w.Session("chat"), "hi")
	is(t, receive(t, oneShot).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	is(t, receive(t, turn).Err, cluster.ErrUnavailable, harness.ErrNotSent)
}

// lost checks the error of a run whose node was lost.
func lost(t testing.TB, err error) {
	t.Helper()
	is(t, err, cluster.ErrNodeLost)
	equal(t, harness.ErrorKind(err), "transport_closed")
	mayHaveRun(t, err)
}

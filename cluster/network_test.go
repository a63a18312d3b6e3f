package cluster_test

import (
	"context"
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
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestSlowObserverIsNotTakenForADeadClient(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	tc.node(nodeSpec{})
	stallOnce := sync.OnceFunc(func() { time.Sleep(shortTimeouts.Timeout + time.Second) })
	var text strings.Builder
	runtest.Answer(t, tc, "long 400000", harness.WithObserver(func(u harness.Update) { stallOnce(); text.WriteString(u.Text) }))
	must.Equal(t, text.String(), long(400_000))
}

func TestSmallPayloadLimit(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	tc.node(nodeSpec{})
	prompt := "digest " + long(100_000)
	runtest.Expect(t, tc, prompt, digest(prompt))
}

func TestRunsOutlastBrokenConnections(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	proxy := tc.proxy()
	tc.serve(tc.dial(proxy.url), nodeSpec{}.config(tc.monitor.url))
	breaks, want := 0, long(50_000)
	var text strings.Builder
	result := runtest.Answer(t, tc.client(tc.dial(proxy.url), longTimeouts), "long 50000", harness.WithObserver(func(u harness.Update) {
		if text.WriteString(u.Text); breaks == 0 || u.Text != "" {
			breaks++
			proxy.breakConnections(false)
		}
	}))
	must.Equal(t, breaks, 2)
	must.Equal(t, text.String(), want)
	must.Equal(t, result.FinalResponse, want)
}

func TestRepeatedMessagesRunNoPromptTwice(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{Capacity: 4})
	echo := must.Get(nats.Connect(tc.url, nats.NoEcho()))
	t.Cleanup(echo.Close)
	must.Get(echo.Subscribe("troupe.default.>", func(msg *nats.Msg) {
		if strings.HasSuffix(msg.Subject, ".queue") || msg.Header.Get("Troupe-Op") == "write" {
			_ = echo.PublishMsg(&nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data})
		}
	}))
	must.OK(t, echo.Flush())
	for _, outcome := range tc.RunAll(must.Context(t), runtest.Numbered("prompt", 50)) {
		must.OK(t, outcome.Err) // and the monitor sees each once
	}
	must.Eventually(t, func() bool { return echo.Stats().OutMsgs >= 100 })
}

func TestLostTicketIsReplaced(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	queue := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).Stream(t.Context(), "troupe_default_queue"))
	waiting := runtest.Begin(t.Context(), tc, "hi")
	must.Eventually(t, func() bool { return must.Get(queue.Info(t.Context())).State.Msgs > 0 })
	must.OK(t, queue.Purge(t.Context()))
	tc.node(nodeSpec{})
	runtest.ExpectOutcome(t, waiting, "hi")
}

func TestGapIsAnError(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	proxy, otherReader := tc.proxy(), tc.dial(tc.url)
	toNode := must.Get(otherReader.SubscribeSync("troupe.default.node.>"))
	must.OK(t, otherReader.Flush())
	running := runtest.Begin(t.Context(), tc.client(tc.dial(proxy.url), longTimeouts), "gate output "+long(400_000))
	tc.await("output", 1)

	// While the client is cut off, a second reader makes the node drop bytes that the client has not seen.
	proxy.cut()
	tc.open("output")
	call := must.Get(toNode.NextMsgWithContext(must.Context(t)))
	call.Header.Set("Troupe-Op", "read")
	call.Header.Set("Troupe-Offset", "300000")
	must.Eventually(t, func() bool {
		return must.Get(otherReader.RequestMsgWithContext(must.Context(t), &nats.Msg{Subject: call.Subject, Header: call.Header})).Header.Get("Troupe-Refusal") == ""
	})
	proxy.restore()
	err := must.Receive(t, running).Err
	errorContains(t, must.As[*harness.ProtocolError](t, err), "gap")
	runtest.MayHaveRun(t, err)
}

// parentRecorder reports the parent of each span that begins.
type parentRecorder struct {
	noop.TracerProvider
	seen chan trace.SpanContext
}

type parentTracer struct {
	noop.Tracer
	seen chan trace.SpanContext
}

func (p parentRecorder) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return parentTracer{seen: p.seen}
}

func (p parentTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	p.seen <- trace.SpanContextFromContext(ctx)
	return p.Tracer.Start(ctx, name, opts...)
}

func TestTraceContextCrosses(t *testing.T) {
	t.Parallel()
	tc, seen := newTestCluster(t, longTimeouts), make(chan trace.SpanContext, 100)
	cfg := nodeSpec{}.config(tc.monitor.url)
	cfg.TracerProvider = parentRecorder{seen: seen}
	tc.serve(tc.dial(tc.url), cfg)
	span := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled})
	must.Get(tc.Run(trace.ContextWithSpanContext(must.Context(t), span), "hi"))
	must.True(t, must.Receive(t, seen).Equal(span.WithRemote(true)), "the node's span is a child of the caller's")
}

func TestClosedConnection(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	conn := tc.dial(tc.url)
	node, client := tc.serve(conn, nodeSpec{Capacity: 1}.config(tc.monitor.url)), tc.client(conn, longTimeouts)
	running := tc.hold(client, "never")
	waiting := runtest.Begin(t.Context(), client, "waiting")
	conn.Close()

	err := must.Receive(t, running).Err
	must.Is(t, err, cluster.ErrUnavailable)
	must.Equal(t, harness.ErrorKind(err), "unavailable")
	runtest.MayHaveRun(t, err)
	must.Is(t, must.Receive(t, waiting).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	must.Receive(t, node.Done())
	must.Is(t, node.Close(), cluster.ErrUnavailable)
}

func TestNodeCutOff(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	proxy, logs := tc.proxy(), t.TempDir()
	cutOff := tc.serve(tc.dial(proxy.url), nodeSpec{Logs: logs}.config(tc.monitor.url))
	runtest.Answer(t, tc.Session("chat"), "before")
	running := tc.hold(tc, "never")
	other := tc.node(nodeSpec{Logs: logs})

	proxy.cut()
	expectNodeLost(t, must.Receive(t, running).Err)
	errorContains(t, cutOff.Health(), "cut off from NATS")
	cutOff.awaitIdle(t)
	expectResumed(t, tc.Session("chat"), "recall", "before")

	proxy.restore()
	must.OK(t, other.Shutdown(must.Context(t)))
	runtest.Expect(t, tc.Session("chat"), "recall again", "before|recall")
	must.True(t, slices.ContainsFunc(must.Get(tc.Nodes(must.Context(t))), func(n cluster.NodeStatus) bool { return n.ID == cutOff.ID() && n.PID == os.Getpid() }), "the node that was cut off has joined again")
}

func TestRunsFailWhenTheServerIsGone(t *testing.T) {
	t.Parallel()
	s := startServer(t, &server.Options{})
	tc := newTestClusterAt(t, cluster.Config{Timeout: 500 * time.Millisecond, Lease: time.Second}, s.ClientURL())
	s.Shutdown()
	oneShot, turn := runtest.Begin(t.Context(), tc, "hi"), runtest.Begin(t.Context(), tc.Session("chat"), "hi")
	_, _, err := tc.Sessions(must.Context(t), "", 1)
	must.Is(t, err, cluster.ErrUnavailable)
	must.Is(t, must.Receive(t, oneShot).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	must.Is(t, must.Receive(t, turn).Err, cluster.ErrUnavailable, harness.ErrNotSent)
}

func TestExpiredLeaseStopsWork(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, cluster.Config{Timeout: time.Hour, Lease: shortTimeouts.Lease}) // so that silence cannot be what stops it
	proxy := tc.proxy()
	node := tc.serve(tc.dial(proxy.url), nodeSpec{}.config(tc.monitor.url))
	running := tc.hold(tc, "never")
	proxy.cut()
	node.awaitIdle(t)
	proxy.restore()
	err := must.Receive(t, running).Err
	expectNodeLost(t, err)
	errorContains(t, err, "lost its lease")
	runtest.Expect(t, tc, "next", "next")
}

func TestFencedLeaseStopsWork(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	running := tc.hold(tc, "never")
	leases := tc.leases()
	must.Get(leases.PutString(t.Context(), must.Get(leases.Keys(t.Context()))[0], "{}"))
	errorContains(t, must.Receive(t, running).Err, "lost its lease")
}

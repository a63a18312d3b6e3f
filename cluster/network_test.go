package cluster_test

import (
	"context"
	"errors"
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
)

func TestSlowObserverIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	w.node(nodeSpec{})
	dawdle := sync.OnceFunc(func() { time.Sleep(brisk.Timeout + time.Second) })
	var text strings.Builder
	answer(t, w, "long 400000", harness.WithObserver(func(u harness.Update) { dawdle(); text.WriteString(u.Text) }))
	must.Equal(t, text.String(), long(400_000))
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
	must.Equal(t, breaks, 2)
	must.Equal(t, text.String(), want)
	must.Equal(t, result.FinalResponse, want)
}

func TestRepeatedMessagesRepeatNoPrompt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{Capacity: 4})
	echo := must.Get(nats.Connect(w.url, nats.NoEcho()))
	t.Cleanup(echo.Close)
	must.Get(echo.Subscribe("troupe.default.>", func(msg *nats.Msg) {
		if strings.HasSuffix(msg.Subject, ".queue") || msg.Header.Get("Troupe-Op") == "write" {
			_ = echo.PublishMsg(&nats.Msg{Subject: msg.Subject, Header: msg.Header, Data: msg.Data})
		}
	}))
	must.OK(t, echo.Flush())
	for _, outcome := range w.RunAll(must.Context(t), numbered("job", 50)) {
		must.OK(t, outcome.Err) // and the stage sees each once
	}
	must.Eventually(t, func() bool { return echo.Stats().OutMsgs >= 100 })
}

func TestLostTicketIsReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	queue := must.Get(must.Get(jetstream.New(w.dial(w.url))).Stream(t.Context(), "troupe_default_queue"))
	waiting := begin(t.Context(), w, "hi")
	must.Eventually(t, func() bool { return must.Get(queue.Info(t.Context())).State.Msgs > 0 })
	must.OK(t, queue.Purge(t.Context()))
	w.node(nodeSpec{})
	expectOutcome(t, waiting, "hi")
}

func TestGapIsAnError(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{})
	// A second reader makes the node drop bytes that the client has not seen.
	thief := w.dial(w.url)
	writes := must.Get(thief.SubscribeSync("troupe.default.node.>"))
	must.OK(t, thief.Flush())
	steal := sync.OnceFunc(func() {
		call := must.Get(writes.NextMsgWithContext(must.Context(t)))
		call.Header.Set("Troupe-Op", "read")
		call.Header.Set("Troupe-Offset", "300000")
		must.Eventually(t, func() bool {
			return must.Get(thief.RequestMsgWithContext(must.Context(t), &nats.Msg{Subject: call.Subject, Header: call.Header})).Header.Get("Troupe-Refusal") == ""
		})
	})
	err := failure(t, w, "long 400000", harness.WithObserver(func(harness.Update) { steal() }))
	mentions(t, must.As[*harness.ProtocolError](t, err), "gap")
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
	must.Get(w.Run(trace.ContextWithSpanContext(must.Context(t), span), "hi"))
	must.Equal(t, must.Receive(t, seen).Equal(span.WithRemote(true)), true)
}

func TestOtherVersionsAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	node, conn := w.node(nodeSpec{}), w.dial(w.url)
	msg := &nats.Msg{Subject: "troupe.default.node." + node.ID() + ".x", Header: nats.Header{"Troupe-Version": {"2"}}}
	must.Equal(t, must.Get(conn.RequestMsgWithContext(must.Context(t), msg)).Header.Get("Troupe-Refusal"), "version")

	must.Get(must.Get(jetstream.New(conn)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "troupe_later_queue", Metadata: map[string]string{"version": "2"}}))
	_, err := cluster.Connect(must.Context(t), conn, cluster.Config{Name: "later"})
	must.Is(t, err, errors.ErrUnsupported)
}

func TestClosedConnection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	conn := w.dial(w.url)
	node, client := w.serve(conn, nodeSpec{Capacity: 1}.config(w.stage.url)), w.client(conn, steady)
	running := w.hold(client, "never")
	waiting := begin(t.Context(), client, "waiting")
	conn.Close()

	err := must.Receive(t, running).Err
	must.Is(t, err, cluster.ErrUnavailable)
	mayHaveRun(t, err)
	must.Is(t, must.Receive(t, waiting).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	must.Receive(t, node.Done())
	must.Is(t, node.Close(), cluster.ErrUnavailable)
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
	lost(t, must.Receive(t, running).Err)
	cutOff.awaitIdle(t)
	resume(t, w.Session("chat"), "recall", "before")

	link.set(false)
	must.OK(t, other.Shutdown(must.Context(t)))
	expect(t, w.Session("chat"), "recall again", "before|recall")
	must.Equal(t, slices.ContainsFunc(must.Get(w.Nodes(must.Context(t))), func(n cluster.NodeStatus) bool { return n.ID == cutOff.ID() && n.PID == os.Getpid() }), true)
}

func TestServerGoneIsNoHang(t *testing.T) {
	t.Parallel()
	s := startServer(t, &server.Options{})
	w := worldAt(t, cluster.Config{Timeout: 500 * time.Millisecond, Lease: time.Second}, s.ClientURL())
	s.Shutdown()
	oneShot, turn := begin(t.Context(), w, "hi"), begin(t.Context(), w.Session("chat"), "hi")
	must.Is(t, must.Receive(t, oneShot).Err, cluster.ErrUnavailable, harness.ErrNotSent)
	must.Is(t, must.Receive(t, turn).Err, cluster.ErrUnavailable, harness.ErrNotSent)
}

func TestExpiredLeaseStopsWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, cluster.Config{Timeout: time.Hour, Lease: brisk.Lease}) // so that silence cannot be what stops it
	link := w.link()
	node := w.serve(w.dial(link.url), nodeSpec{}.config(w.stage.url))
	running := w.hold(w, "never")
	link.set(true)
	node.awaitIdle(t)
	link.set(false)
	err := must.Receive(t, running).Err
	lost(t, err)
	mentions(t, err, "lost its lease")
	expect(t, w, "next", "next")
}

func TestFencedLeaseStopsWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	w.node(nodeSpec{})
	running := w.hold(w, "never")
	leases := must.Get(must.Get(jetstream.New(w.dial(w.url))).KeyValue(t.Context(), "troupe_default_leases"))
	must.Get(leases.PutString(t.Context(), must.Get(leases.Keys(t.Context()))[0], "{}"))
	mentions(t, must.Receive(t, running).Err, "lost its lease")
}

package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// rawRequest returns a request for prompt, with more fields in the call and beside it.
func rawRequest(prompt, inCall, besideCall string) string {
	return fmt.Sprintf(`{"call":{"content":[{"type":"text","text":%q}]%s}%s}`, prompt, inCall, besideCall)
}

func TestNodeRefusesARequestThatItDoesNotKnow(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	send := func(kind byte, body string) error {
		call := must.Get(cluster.OpenRawCall(must.Context(t), tc.Client))
		must.OK(t, call.Send(must.Context(t), kind, body))
		_, err := call.Outcome(must.Context(t))
		return err
	}
	must.OK(t, send(cluster.RecordRequest, rawRequest("known", "", "")))

	err := send(cluster.RecordRequest, rawRequest("refused", `,"sandbox":{"readOnly":true}`, ""))
	must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
	errorContains(t, err, `"sandbox"`)
	must.Is(t, send(cluster.RecordRequest, rawRequest("refused", "", `,"priority":1`)), errors.ErrUnsupported, harness.ErrNotSent)
	must.Is(t, send('?', rawRequest("refused", "", "")), errors.ErrUnsupported, harness.ErrNotSent)
	must.Is(t, send(cluster.RecordRequest, `{"call":`), harness.ErrInvalid, harness.ErrNotSent)
	must.Equal(t, tc.ranOn("refused"), 0)
}

func TestUnknownRecordEndsARunThatHasStarted(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	call := must.Get(cluster.OpenRawCall(must.Context(t), tc.Client))
	must.OK(t, call.Send(must.Context(t), cluster.RecordRequest, rawRequest("gate never", "", "")))
	tc.await("never", 1)
	must.OK(t, call.Send(must.Context(t), '?', "{}"))
	_, err := call.Outcome(must.Context(t))
	must.Is(t, err, errors.ErrUnsupported)
	runtest.MayHaveRun(t, err)
}

func TestHandlerGetsTheCallersContextValues(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	type key struct{}
	r := withHandler(cluster.BackendOf(tc.Client), func(ctx context.Context, _ string, _ json.RawMessage) (any, error) {
		return ctx.Value(key{}), nil
	}, "tenant")
	runtest.ExpectOutcome(t, runtest.Begin(context.WithValue(t.Context(), key{}, "acme"), r, "ask tenant"), `"acme"`)
}

func TestLosingTheNodeEndsTheHandlersContext(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	node := tc.spawnNode(nodeSpec{})
	handle, started := blockingHandler()
	running := runtest.Begin(t.Context(), withHandler(cluster.BackendOf(tc.Client), handle, "wait"), "ask wait")
	handlerCtx := must.Receive(t, started)
	must.OK(t, node.Kill())
	must.Receive(t, handlerCtx.Done())
	expectNodeLost(t, must.Receive(t, running).Err)
}

func TestReplyOutlastsBrokenConnections(t *testing.T) {
	t.Parallel()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{MaxPayload: 4096}).ClientURL())
	proxy, watcher := tc.proxy(), tc.dial(tc.url)
	tc.serve(tc.dial(proxy.url), nodeSpec{}.config(tc.monitor.url))
	var writes, calls atomic.Int32
	must.Get(watcher.Subscribe("troupe.default.node.>", func(msg *nats.Msg) {
		if msg.Header.Get("Troupe-Op") == "write" && writes.Add(1) == 5 { // the request takes one, and the reply about 100
			proxy.breakConnections(false)
		}
	}))
	must.OK(t, watcher.Flush())
	text := long(200_000)
	r := withHandler(cluster.BackendOf(tc.client(tc.dial(proxy.url), longTimeouts)), func(context.Context, string, json.RawMessage) (any, error) {
		calls.Add(1)
		return text, nil
	}, "large")
	runtest.Expect(t, r, "ask-digest large", digest(`"`+text+`"`))
	must.Equal(t, calls.Load(), 1)
}

func TestSlowObserverMeetsTheNodesBacklogLimit(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	cfg := nodeSpec{}.config(tc.monitor.url)
	cfg.Limits.BacklogBytes = 2 << 20
	node := tc.serve(tc.dial(tc.url), cfg)
	blocked := false
	err := runtest.Failure(t, tc, "words "+strings.Repeat(long(100_000)+" ", 50), harness.WithObserver(func(harness.Update) {
		if !blocked {
			blocked = true
			node.awaitIdle(t)
		}
	}))
	must.Equal(t, must.As[*harness.LimitError](t, err).Limit, "Limits.BacklogBytes")
}

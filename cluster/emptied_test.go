package cluster_test

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestNodesSetUpAnEmptiedServer(t *testing.T) {
	t.Parallel()
	first := startServer(t, &server.Options{})
	tc := newTestClusterAt(t, longTimeouts, first.ClientURL())
	tc.node(nodeSpec{})
	tc.node(nodeSpec{})
	chats := runtest.Numbered("chat", 6)
	for _, id := range chats {
		runtest.Answer(t, tc.Session(id), "to "+id)
	}
	restartServer(t, first, "")

	for _, id := range chats { // new handles, which do not know that the sessions have a history
		must.Is(t, runtest.Failure(t, tc.Session(id), "recall "+id), harness.ErrSessionLost, harness.ErrNotSent)
	}
	runtest.Expect(t, tc.Session("new"), "hi", "hi")
	must.Eventually(t, func() bool { return len(must.Get(tc.Nodes(must.Context(t)))) == 2 })
	tc.client(tc.dial(tc.url), longTimeouts) // the settings are the same
}

func TestClientSetsUpAnEmptiedServer(t *testing.T) {
	t.Parallel()
	first := startServer(t, &server.Options{})
	tc := newTestClusterAt(t, shortTimeouts, first.ClientURL())
	restartServer(t, first, "")
	waiting := runtest.Begin(t.Context(), tc, "hi")
	js := must.Get(jetstream.New(tc.dial(tc.url)))
	must.Eventually(t, func() bool { _, err := js.Consumer(t.Context(), "troupe_default_queue", "nodes-v2"); return err == nil })
	tc.node(nodeSpec{})
	runtest.ExpectOutcome(t, waiting, "hi")
}

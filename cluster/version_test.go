package cluster_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

const fixtureV1, fixtureV2 = "../testdata/cluster-v1", "../testdata/cluster-v2"

func TestStoredClusterOpens(t *testing.T) {
	for _, dir := range []string{fixtureV1, fixtureV2} {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			r := restore(t, dir)
			r.expireLeases()
			before := dumpStream(t, r.stream("KV_troupe_default_sessions")).Messages
			r.Client = r.client(r.dial(r.url), longTimeouts)
			must.Equal(t, r.stream("troupe_default_queue").CachedInfo().Config.Metadata["version"], "2")
			must.Equal(t, fmt.Sprint(dumpStream(t, r.stream("KV_troupe_default_sessions")).Messages), fmt.Sprint(before))

			r.node(nodeSpec{Logs: r.logs})
			runtest.Expect(t, r.Session("owner left"), "recall 1", "first of owner left")
			runtest.Expect(t, r.Session("moved"), "recall 2", "first of moved|second of moved")
			runtest.Expect(t, r.Session("owner killed"), "recall 3", "first of owner killed")
			runtest.Expect(t, r.Session("never ran"), "recall 4", "")
			must.Is(t, runtest.Failure(t, r.Session("no log"), "recall 5"), harness.ErrSessionLost, harness.ErrNotSent)
		})
	}
}

func TestUpgradeIsRefusedWhileAVersion1NodeHoldsALease(t *testing.T) {
	t.Parallel()
	r := restore(t, fixtureV1) // its killed node's lease is still live
	h := must.Get(harness.New(nodeSpec{}.config(r.monitor.url)))
	defer func() { must.OK(t, h.Close()) }()
	_, connectErr := cluster.Connect(must.Context(t), r.dial(r.url), cluster.Config{})
	_, serveErr := cluster.Serve(must.Context(t), r.dial(r.url), h, cluster.Config{})
	for _, err := range []error{connectErr, serveErr} {
		must.Is(t, err, errors.ErrUnsupported)
		errorContains(t, err, "stop every version 1 node")
	}
	queue := r.stream("troupe_default_queue")
	must.Equal(t, queue.CachedInfo().Config.Metadata["version"], "1")
	must.Get(queue.Consumer(t.Context(), "nodes"))
}

func TestMembersUpgradeAtOnce(t *testing.T) {
	t.Parallel()
	r := restore(t, fixtureV1)
	r.expireLeases()
	results := make(chan error, 4)
	for range cap(results) {
		conn := r.dial(r.url)
		go func() {
			client, err := cluster.Connect(t.Context(), conn, cluster.Config{})
			if err == nil {
				err = client.Close()
			}
			results <- err
		}()
	}
	for range cap(results) {
		must.OK(t, must.Receive(t, results))
	}
}

func TestVersion1NodeThatReturnsGetsNoWork(t *testing.T) {
	t.Parallel()
	r := restore(t, fixtureV1)
	leases := dumpStream(t, r.stream("KV_troupe_default_leases")).Messages
	r.expireLeases()
	client := r.client(r.dial(r.url), longTimeouts)
	r.node(nodeSpec{})

	_, err := r.stream("troupe_default_queue").Consumer(t.Context(), "nodes")
	must.Is(t, err, jetstream.ErrConsumerNotFound) // so that node gets no tickets
	for _, lease := range leases {
		must.Get(r.js.Publish(t.Context(), lease.Subject, []byte(lease.Data)))
	}
	runtest.Answer(t, client, "hi")
}

// A version 1 client accepts only version 1 offers. It fails its run with ErrUnsupported when a reply has another version.
func TestVersion1ClientIsRefused(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	conn := tc.dial(tc.url)
	offers := must.Get(conn.SubscribeSync("troupe.default.client.old"))
	must.OK(t, conn.PublishMsg(&nats.Msg{Subject: "troupe.default.queue", Header: nats.Header{"Troupe-Version": {"1"}, "Troupe-Client": {"old"}}}))
	offer := must.Get(offers.NextMsgWithContext(must.Context(t)))
	must.Equal(t, offer.Header.Get("Troupe-Version"), "1")

	read := &nats.Msg{Subject: "troupe.default.node." + offer.Header.Get("Troupe-Lease"), Header: nats.Header{"Troupe-Version": {"1"}, "Troupe-Op": {"read"}}}
	reply := must.Get(conn.RequestMsgWithContext(must.Context(t), read))
	must.Equal(t, reply.Header.Get("Troupe-Refusal"), "version")
	must.Equal(t, reply.Header.Get("Troupe-Version"), "2")
}

func TestNodeDoesNotRejoinALaterVersion(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node, js := tc.node(nodeSpec{}), must.Get(jetstream.New(tc.dial(tc.url)))
	queue := must.Get(js.Stream(t.Context(), "troupe_default_queue")).CachedInfo().Config
	queue.Metadata["version"] = "3"
	must.Get(js.UpdateStream(t.Context(), queue))
	leases := must.Get(js.KeyValue(t.Context(), "troupe_default_leases"))
	must.Get(leases.PutString(t.Context(), must.Get(leases.Keys(t.Context()))[0], "{}"))
	must.Receive(t, node.Done())
	must.Is(t, node.Close(), errors.ErrUnsupported)
}

func TestOtherVersionsAreRefused(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node, conn := tc.node(nodeSpec{}), tc.dial(tc.url)
	msg := &nats.Msg{Subject: "troupe.default.node." + node.ID() + ".x", Header: nats.Header{"Troupe-Version": {"3"}}}
	must.Equal(t, must.Get(conn.RequestMsgWithContext(must.Context(t), msg)).Header.Get("Troupe-Refusal"), "version")

	must.Get(must.Get(jetstream.New(conn)).CreateStream(t.Context(), jetstream.StreamConfig{Name: "troupe_later_queue", Metadata: map[string]string{"version": "3"}}))
	_, err := cluster.Connect(must.Context(t), conn, cluster.Config{Name: "later"})
	must.Is(t, err, errors.ErrUnsupported)
}

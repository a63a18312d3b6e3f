package cluster_test

import (
	"cmp"
	"net"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

var (
	// longTimeouts never pass, however busy the machine is.
	longTimeouts = cluster.Config{Timeout: time.Minute, Lease: 5 * time.Minute}
	// shortTimeouts are for tests that wait for a timeout or a lease to pass.
	shortTimeouts = cluster.Config{Timeout: 3 * time.Second, Lease: 6 * time.Second}
)

// A testCluster is a cluster on loopback, with a client.
type testCluster struct {
	*monitor
	*cluster.Client
	url string
}

func newTestCluster(t testing.TB, cfg cluster.Config) *testCluster {
	t.Helper()
	return newTestClusterAt(t, cfg, startServer(t, &server.Options{}).ClientURL())
}

func newTestClusterAt(t testing.TB, cfg cluster.Config, url string) *testCluster {
	t.Helper()
	tc := &testCluster{monitor: newMonitor(t), url: url}
	tc.Client = tc.client(tc.dial(url), cfg)
	return tc
}

func startServer(t testing.TB, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.JetStream = "127.0.0.1", cmp.Or(opts.Port, server.RANDOM_PORT), true, true
	if opts.StoreDir == "" {
		opts.StoreDir = t.TempDir()
	}
	s := must.Get(server.NewServer(opts))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	must.Eventually(t, func() bool { return s.ReadyForConnections(time.Second) })
	return s
}

// restartServer starts another server at s's address, on the data in dir. Without dir it is empty.
func restartServer(t testing.TB, s *server.Server, dir string) {
	t.Helper()
	port := s.Addr().(*net.TCPAddr).Port
	s.Shutdown()
	s.WaitForShutdown()
	startServer(t, &server.Options{Port: port, StoreDir: dir})
}

func dial(url string) (*nats.Conn, error) {
	return nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.DontRandomize(),
		nats.Timeout(time.Minute), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

func (tc *testCluster) dial(url string) *nats.Conn {
	tc.t.Helper()
	conn, err := dial(url)
	must.OK(tc.t, err)
	tc.t.Cleanup(conn.Close)
	return conn
}

func (tc *testCluster) client(conn *nats.Conn, cfg cluster.Config) *cluster.Client {
	tc.t.Helper()
	client, err := cluster.Connect(must.Context(tc.t), conn, cfg)
	must.OK(tc.t, err)
	tc.t.Cleanup(func() { must.OK(tc.t, client.Close()) })
	return client
}

func (tc *testCluster) store(conn *nats.Conn) *cluster.Store {
	tc.t.Helper()
	s, err := cluster.OpenStore(must.Context(tc.t), conn, cluster.Config{})
	must.OK(tc.t, err)
	tc.t.Cleanup(func() { must.OK(tc.t, s.Close()) })
	return s
}

func (tc *testCluster) leases() jetstream.KeyValue {
	return must.Get(must.Get(jetstream.New(tc.dial(tc.url))).KeyValue(tc.t.Context(), "troupe_default_leases"))
}

// A localNode is a node in this process.
type localNode struct {
	*cluster.Node
	harness *harness.Harness
}

func (tc *testCluster) node(spec nodeSpec) localNode {
	tc.t.Helper()
	return tc.serve(tc.dial(tc.url), spec.config(tc.monitor.url))
}

func (tc *testCluster) serve(conn *nats.Conn, cfg harness.Config) localNode {
	tc.t.Helper()
	return tc.serveWith(conn, cfg, cluster.Config{})
}

func (tc *testCluster) serveWith(conn *nats.Conn, cfg harness.Config, nodeCfg cluster.Config) localNode {
	tc.t.Helper()
	h := must.Get(harness.New(cfg))
	tc.t.Cleanup(func() { must.OK(tc.t, h.Close()) })
	node, err := cluster.Serve(must.Context(tc.t), conn, h, nodeCfg)
	must.OK(tc.t, err)
	tc.t.Cleanup(func() {
		_ = h.Close() // first, or the node would wait to close sessions that a gate holds
		_ = node.Close()
	})
	return localNode{node, h}
}

// awaitIdle returns once no caller waits for a run on the node.
func (n localNode) awaitIdle(t testing.TB) {
	t.Helper()
	must.Eventually(t, func() bool { return n.harness.Stats().Unanswered == 0 })
}

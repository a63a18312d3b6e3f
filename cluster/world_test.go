package cluster_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

var (
	// steady gives nobody up, however busy the machine is.
	steady = cluster.Config{Timeout: time.Minute, Lease: 5 * time.Minute}
	// brisk is for tests that wait for a timeout or a lease to pass.
	brisk = cluster.Config{Timeout: 3 * time.Second, Lease: 6 * time.Second}
)

// A world is a cluster on loopback, with a client.
type world struct {
	*stage
	*cluster.Client
	url string
}

func newWorld(t testing.TB, cfg cluster.Config) *world {
	t.Helper()
	return worldAt(t, cfg, startServer(t, &server.Options{}).ClientURL())
}

func worldAt(t testing.TB, cfg cluster.Config, url string) *world {
	t.Helper()
	w := &world{stage: newStage(t), url: url}
	w.Client = w.client(w.dial(url), cfg)
	return w
}

func startServer(t testing.TB, opts *server.Options) *server.Server {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.JetStream, opts.StoreDir = "127.0.0.1", server.RANDOM_PORT, true, true, t.TempDir()
	s := must.Get(server.NewServer(opts))
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	must.Eventually(t, func() bool { return s.ReadyForConnections(time.Second) })
	return s
}

func dial(url string) (*nats.Conn, error) {
	return nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond), nats.DontRandomize(),
		nats.Timeout(time.Minute), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
}

func (w *world) dial(url string) *nats.Conn {
	w.t.Helper()
	conn, err := dial(url)
	must.OK(w.t, err)
	w.t.Cleanup(conn.Close)
	return conn
}

func (w *world) client(conn *nats.Conn, cfg cluster.Config) *cluster.Client {
	w.t.Helper()
	client, err := cluster.Connect(must.Context(w.t), conn, cfg)
	must.OK(w.t, err)
	w.t.Cleanup(func() { must.OK(w.t, client.Close()) })
	return client
}

// A localNode is a node in this process.
type localNode struct {
	*cluster.Node
	harness *harness.Harness
}

func (w *world) node(spec nodeSpec) localNode {
	w.t.Helper()
	return w.serve(w.dial(w.url), spec.config(w.stage.url))
}

func (w *world) serve(conn *nats.Conn, cfg harness.Config) localNode {
	w.t.Helper()
	h := must.Get(harness.New(cfg))
	w.t.Cleanup(func() { must.OK(w.t, h.Close()) })
	node, err := cluster.Serve(must.Context(w.t), conn, h, cluster.Config{})
	must.OK(w.t, err)
	w.t.Cleanup(func() {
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

const roleVariable = "TEST_ROLE"

// A role is what this binary plays when a test starts it again: one of the three.
type role struct {
	URL, Stage string
	Node       *nodeSpec
	Prompt     string // a client's
	ServerFile string // a NATS server's configuration
}

// play prints a line once the role is under way, and goes on until stdin ends.
func play(encoded string) {
	var r role
	if err := json.Unmarshal([]byte(encoded), &r); err != nil {
		panic(err)
	}
	ctx := context.Background()
	switch {
	case r.Node != nil:
		h := must.Get(harness.New(r.Node.config(r.Stage)))
		node := must.Get(cluster.Serve(ctx, must.Get(dial(r.URL)), h, cluster.Config{}))
		defer func() { _, _ = h.Close(), node.Close() }()
	case r.Prompt != "":
		begin(ctx, must.Get(cluster.Connect(ctx, must.Get(dial(r.URL)), cluster.Config{})), r.Prompt)
	default:
		s := must.Get(server.NewServer(must.Get(server.ProcessConfigFile(r.ServerFile))))
		s.Start()
		for !s.ReadyForConnections(time.Second) {
			continue
		}
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// spawn starts a process that plays r, and returns once it is under way.
func spawn(t testing.TB, r role) *os.Process {
	t.Helper()
	cmd := exec.Command(must.Get(os.Executable()))
	cmd.Env = append(os.Environ(), roleVariable+"="+string(must.Get(json.Marshal(r))), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	cmd.Stderr = os.Stderr
	stdin, stdout := must.Get(cmd.StdinPipe()), must.Get(cmd.StdoutPipe())
	must.OK(t, cmd.Start())
	t.Cleanup(func() {
		_ = stdin.Close()
		stuck := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		defer stuck.Stop()
		_ = cmd.Wait()
		if code := cmd.ProcessState.ExitCode(); code > 1 { // a panic or a data race; a kill gives -1 or 1
			t.Errorf("a process exited with code %d", code)
		}
	})
	_, err := bufio.NewReader(stdout).ReadString('\n')
	must.OK(t, err)
	return cmd.Process
}

func (w *world) spawnNode(spec nodeSpec) *os.Process {
	w.t.Helper()
	return spawn(w.t, role{URL: w.url, Stage: w.stage.url, Node: &spec})
}

// A link is a way to the server that can fail.
type link struct {
	url string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (w *world) link() *link {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	l := &link{url: "nats://" + listener.Addr().String()}
	var copying sync.WaitGroup
	copying.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			l.mu.Lock()
			if l.down {
				_ = near.Close()
			} else {
				far := must.Get(net.Dial("tcp", strings.TrimPrefix(w.url, "nats://")))
				l.conns = append(l.conns, near, far)
				copying.Go(func() { _, _ = io.Copy(near, far); _ = near.Close() })
				copying.Go(func() { _, _ = io.Copy(far, near); _ = far.Close() })
			}
			l.mu.Unlock()
		}
	})
	w.t.Cleanup(func() {
		_ = listener.Close()
		l.set(true)
		copying.Wait()
	})
	return l
}

// set breaks the link's connections, with what is on its way in them, and says whether it stays down.
func (l *link) set(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.down, l.conns = down, nil
}

package cluster_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

const childVariable = "TEST_CHILD"

// A childSpec says what this binary does when a test starts it again: be a node, a client or a NATS server.
type childSpec struct {
	URL, Monitor string
	Node         *nodeSpec
	Prompt       string // for a client to run
	ServerFile   string // a NATS server's configuration
}

// runChild prints "ready" once it has started, and goes on until stdin ends.
func runChild(encoded string) {
	var spec childSpec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		panic(err)
	}
	ctx := context.Background()
	switch {
	case spec.Node != nil:
		cfg, conn := spec.Node.config(spec.Monitor), must.Get(dial(spec.URL))
		if spec.Node.SharedStore {
			cfg.Store = must.Get(cluster.OpenStore(ctx, conn, cluster.Config{}))
		}
		h := must.Get(harness.New(cfg))
		node := must.Get(cluster.Serve(ctx, conn, h, cluster.Config{}))
		defer func() { _, _ = h.Close(), node.Close() }()
	case spec.Prompt != "":
		runtest.Begin(ctx, must.Get(cluster.Connect(ctx, must.Get(dial(spec.URL)), cluster.Config{})), spec.Prompt)
	default:
		s := must.Get(server.NewServer(must.Get(server.ProcessConfigFile(spec.ServerFile))))
		s.Start()
		for !s.ReadyForConnections(time.Second) {
			continue
		}
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// spawn starts a child process, and returns once it is ready.
func spawn(t testing.TB, spec childSpec) *os.Process {
	t.Helper()
	cmd := exec.Command(must.Get(os.Executable()))
	cmd.Env = append(os.Environ(), childVariable+"="+string(must.Get(json.Marshal(spec))), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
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

func (tc *testCluster) spawnNode(spec nodeSpec) *os.Process {
	tc.t.Helper()
	return spawn(tc.t, childSpec{URL: tc.url, Monitor: tc.monitor.url, Node: &spec})
}

// spawnServers starts a NATS cluster of processes, named s0, s1 and so on.
func spawnServers(t testing.TB, n int) (servers []*os.Process, urls []string) {
	t.Helper()
	var listeners []net.Listener // each held until its server starts, so that nothing else takes the port
	var routes []string
	for i := range 2 * n {
		listeners = append(listeners, must.Get(net.Listen("tcp", "127.0.0.1:0")))
		if i >= n {
			routes = append(routes, fmt.Sprintf(`"nats://%s"`, listeners[i].Addr()))
		}
	}
	for i := range n {
		dir, clients, peers := t.TempDir(), listeners[i], listeners[n+i]
		file := filepath.Join(dir, "server.conf")
		must.OK(t, os.WriteFile(file, fmt.Appendf(nil, "server_name: s%d\nlisten: %q\njetstream { store_dir: %q, sync_interval: always }\ncluster { name: test, listen: %q, routes: [%s], no_advertise: true }",
			i, clients.Addr(), dir, peers.Addr(), strings.Join(routes, ",")), 0o600))
		must.OK(t, errors.Join(clients.Close(), peers.Close()))
		servers, urls = append(servers, spawn(t, childSpec{ServerFile: file})), append(urls, "nats://"+clients.Addr().String())
	}
	return servers, urls
}

package main

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/must"
)

// becomeNewUser gives the test a state folder of its own, and returns where its key would be.
func becomeNewUser(t *testing.T) (key string) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	return ownKey()
}

// startNode returns once a node on the obedient runtime has joined.
func startNode(t *testing.T, args ...string) *invocation {
	t.Helper()
	node := invoke(t, onObedient(append([]string{"node"}, args...)...)...)
	must.Eventually(t, func() bool { return len(node.code) > 0 || strings.Contains(node.stderr.String(), "node joined") })
	must.Contain(t, node.stderr.String(), "node joined")
	return node
}

func (c *invocation) drain() {
	c.t.Helper()
	c.interrupt()
	c.exits(exitOK, "node left")
}

var listeningAt = regexp.MustCompile(`nats://\S+`)

func startEmbedded(t *testing.T) (node *invocation, url string) {
	t.Helper()
	node = startNode(t, "--listen", "127.0.0.1:0")
	return node, listeningAt.FindString(node.stderr.String())
}

func TestClusterOnOneMachine(t *testing.T) {
	becomeNewUser(t)
	first, url := startEmbedded(t)
	second := startNode(t, "--nats", url, "--runs-per-runtime", "8")

	var jobs []string
	for i := range 200 {
		jobs = append(jobs, fmt.Sprintf(`{"prompt":"job %d"}`, i))
	}
	out := filepath.Join(t.TempDir(), "results.jsonl")
	invoke(t, "batch", tempFile(t, "jobs.jsonl", jobs...), "--out", out, "--parallel", "100", "--nats", url).exits(exitOK, "200 succeeded")
	results := string(must.Get(os.ReadFile(out)))
	for i := range jobs {
		must.Equal(t, strings.Count(results, fmt.Sprintf(`"response":"job %d"`, i)), 1)
	}

	invoke(t, "run", "--nats", url, "--session", "chat", "one").exits(exitOK)
	must.Equal(t, invoke(t, "run", "--nats", url, "--session", "chat", "recall").exits(exitOK).stdout.String(), "one\n")
	invoke(t, "run", "--nats", url, "fail").exits(exitFailed, "AUTH")

	hold := newHold(t)
	running := invoke(t, "run", "--nats", url, hold.prompt)
	pid := must.Receive(t, hold.reached)
	must.Eventually(t, func() bool {
		table := invoke(t, "status", "--nats", url).exits(exitOK).stdout.String()
		return strings.Contains(table, "nodes: 2, slots in use: 1 of 72") && regexp.MustCompile(pid+` +ready +1 `).MatchString(table)
	})
	hold.release()
	running.exits(exitOK)

	second.drain()
	var nodes []cluster.NodeStatus
	must.OK(t, json.Unmarshal([]byte(invoke(t, "status", "--nats", url, "--json").exits(exitOK).stdout.String()), &nodes))
	must.Equal(t, len(nodes), 1)
	must.Equal(t, nodes[0].Capacity, 64)
	first.drain()
}

func TestSecondSignalCancelsANodesRuns(t *testing.T) {
	becomeNewUser(t)
	node, url := startEmbedded(t)
	hold := newHold(t)
	running := invoke(t, "run", "--nats", url, hold.prompt)
	must.Receive(t, hold.reached)
	node.interrupt()
	node.signals <- os.Interrupt
	node.exits(exitFailed, "interrupted")
	running.exits(exitFailed, "node lost")
}

func TestEmbeddedServerRequiresItsKey(t *testing.T) {
	key := becomeNewUser(t)
	node, url := startEmbedded(t)
	defer node.drain()
	if runtime.GOOS != "windows" {
		must.Equal(t, must.Get(os.Stat(key)).Mode().Perm(), 0o600)
	}
	invoke(t, "node", "--fake", "--listen", strings.TrimPrefix(url, "nats://")).exits(exitUsage, "--listen")

	otherKey := becomeNewUser(t)
	invoke(t, "run", "--nats", url, "hi").exits(exitFailed, "--cluster-key")
	own := must.Get(ensureKey(otherKey))
	invoke(t, "run", "--nats", url, "hi").exits(exitFailed, "--cluster-key")

	// These clients trust the server's certificate, so it must be the server that refuses the connection.
	for _, certificates := range [][]tls.Certificate{nil, own.Certificates} {
		trusting := &tls.Config{RootCAs: must.Get(loadKey(key)).RootCAs, Certificates: certificates}
		if conn, err := nats.Connect(url, nats.Secure(trusting), nats.Timeout(time.Minute)); err == nil {
			conn.Close()
			t.Fatal("connected without the key")
		}
	}
	plain := must.Get(net.Dial("tcp", strings.TrimPrefix(url, "nats://")))
	must.Get(io.WriteString(plain, "CONNECT {}\r\nPING\r\n"))
	said, _ := io.ReadAll(plain) // until the server hangs up
	must.OK(t, plain.Close())
	must.NotContain(t, string(said), "PONG")

	must.Equal(t, invoke(t, "run", "--nats", url, "--cluster-key", key, "hi").exits(exitOK).stdout.String(), "hi\n")
	must.Get(nats.Connect(url, nats.RootCAs(key), nats.ClientCert(key, key), nats.Timeout(time.Minute))).Close()
}

func TestKeyIsShownToNoOtherServer(t *testing.T) {
	must.Get(ensureKey(becomeNewUser(t)))
	other := must.Get(ensureKey(filepath.Join(t.TempDir(), "other.pem")))
	other.ClientAuth, other.ClientCAs = tls.RequestClientCert, nil
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	shown := make(chan []int, 1)
	go func() {
		var certificates []int // for each connection
		defer func() { shown <- certificates }()
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, `INFO {"tls_required":true}`+"\r\n")
			secure := tls.Server(conn, other)
			_, _ = bufio.NewReader(secure).ReadString('\n')
			certificates = append(certificates, len(secure.ConnectionState().PeerCertificates))
			_ = conn.Close()
		}
	}()
	invoke(t, "status", "--nats", listener.Addr().String()).exits(exitFailed, "certificate")
	must.OK(t, listener.Close())
	must.Equal(t, fmt.Sprint(must.Receive(t, shown)), "[0 0]") // with the key, and then without
}

func TestExternalServer(t *testing.T) {
	must.Get(ensureKey(becomeNewUser(t)))
	pem := filepath.Join(t.TempDir(), "external.pem")
	for name, c := range map[string]struct {
		options *server.Options
		user    string
		flags   []string
	}{
		"open":     {options: &server.Options{}},
		"password": {options: &server.Options{Username: "me", Password: "secret"}, user: "me:secret@"},
		"TLS": {
			options: &server.Options{TLSConfig: must.Get(ensureKey(pem)), TLSTimeout: 60},
			flags:   []string{"--nats-ca", pem, "--nats-cert", pem, "--nats-key", pem},
		},
	} {
		t.Run(name, func(t *testing.T) {
			address := startExternal(t, c.options)
			flags := append([]string{"--cluster", "ours", "--nats", "nats://" + c.user + address}, c.flags...)
			early := invoke(t, append([]string{"run", "hi"}, flags...)...)
			early.stderr.await(t, "no node")
			defer startNode(t, flags...).drain()
			must.Equal(t, early.exits(exitOK).stdout.String(), "hi\n")
			if name != "open" {
				invoke(t, "status", "--nats", address).exits(exitFailed, "cannot connect")
			}
		})
	}
}

func TestWrongClusterUsage(t *testing.T) {
	becomeNewUser(t)
	closed := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	url := closed.Addr().String()
	must.OK(t, closed.Close())
	notAKey := tempFile(t, "key", "text")
	cases := map[string][]string{
		"either --listen or --nats": {"node"},
		"goes after --":             {"node", "--nats", url, "dsh"},
		"missing port":              {"node", "--listen", "127.0.0.1"},
		"not for --listen":          {"node", "--listen", url, "--nats-ca", notAKey},
		"--nats is empty":           {"run", "--nats", "", "hi"},
		"give --nats a URL":         {"run", "--cluster", "ours", "hi"},
		"not a URL":                 {"run", "--nats", "nats://me:secret@127.0.0.1:port", "hi"},
		"must all be set":           {"status", "--nats", url, "--nats-cert", notAKey},
		"no other credential":       {"status", "--nats", url, "--nats-ca", notAKey, "--cluster-key", notAKey},
		"not a cluster key":         {"status", "--nats", url, "--cluster-key", notAKey},
		"no effect on a cluster":    {"run", "--nats", url, "--fake", "hi"},
	}
	if runtime.GOOS != "windows" {
		shared := tempFile(t, "shared", "text")
		must.OK(t, os.Chmod(shared, 0o644))
		cases["chmod"] = []string{"status", "--nats", url, "--cluster-key", shared}
	}
	for says, args := range cases {
		t.Run(says, func(t *testing.T) {
			must.NotContain(t, invoke(t, args...).exits(exitUsage, says).stderr.String(), "secret")
		})
	}
}

func TestSessionsAreKnownAtAnotherAddress(t *testing.T) {
	becomeNewUser(t)
	node, url := startEmbedded(t)
	invoke(t, "run", "--nats", url, "--session", "chat", "one").exits(exitOK)
	node.drain()

	node, url = startEmbedded(t)
	defer node.drain()
	invoke(t, "run", "--nats", url, "--session", "chat", "recall").exits(exitFailed, "session lost")
}

package cluster_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// batch starts a fan-out. What it returns waits for the end, checks that every
// job has one outcome, its own answer or a lost node, and returns the lost ones.
func (w *world) batch(prompts []string) (finish func() (failed []string)) {
	done := make(chan []harness.Outcome, 1)
	go func() { done <- slices.Collect(w.FanOut(w.t.Context(), slices.Values(prompts))) }()
	return func() (failed []string) {
		w.t.Helper()
		outcomes := must.Receive(w.t, done)
		slices.SortFunc(outcomes, func(a, b harness.Outcome) int { return a.Index - b.Index })
		must.Equal(w.t, len(outcomes), len(prompts))
		for i, outcome := range outcomes {
			if must.Equal(w.t, outcome.Index, i); outcome.Err == nil {
				must.Equal(w.t, outcome.Result.FinalResponse, prompts[i])
			} else {
				lost(w.t, outcome.Err)
				failed = append(failed, prompts[i])
			}
		}
		return failed
	}
}

// resume waits out a runtime that still has the session's log open.
func resume(t *testing.T, chat *harness.Session, prompt, want string) {
	t.Helper()
	must.Eventually(t, func() bool {
		result, err := chat.Run(must.Context(t), prompt)
		if errors.Is(err, harness.ErrSessionLocked) {
			return false
		}
		must.OK(t, err)
		must.Equal(t, result.FinalResponse, want)
		return true
	})
}

func TestNodeKilledMidBatch(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	spec := nodeSpec{Capacity: 4, Logs: t.TempDir()}
	victim := w.spawnNode(spec)
	answer(t, w.Session("chat"), "before")
	survivor := w.spawnNode(spec)
	finish := w.batch(numbered("gate batch", 50))
	w.await("batch", 8)
	waiting := begin(t.Context(), w.Session("chat"), "not started") // for a slot on the victim

	must.OK(t, victim.Kill())
	w.open("batch")
	failed := finish()
	must.Equal(t, len(failed), 4)
	for _, prompt := range failed {
		must.Equal(t, w.ranOn(prompt), victim.Pid)
	}
	expectOutcome(t, waiting, "not started")
	must.Equal(t, w.ranOn("not started"), survivor.Pid)
	expect(t, w.Session("chat"), "recall", "before|not started")
}

func TestNodeJoinsUnderLoad(t *testing.T) {
	t.Parallel()
	w := newWorld(t, steady)
	first := w.spawnNode(nodeSpec{Capacity: 4})
	chats := numbered("chat", 6)
	for _, id := range chats {
		answer(t, w.Session(id), "to "+id)
	}
	finish := w.batch(numbered("gate batch", 50))
	w.await("batch", 4)
	second := w.spawnNode(nodeSpec{Capacity: 4})
	for range 4 {
		must.Equal(t, must.Receive(t, w.gate("batch").reached), second.Pid)
	}
	w.open("batch")
	for _, id := range chats {
		expect(t, w.Session(id), "recall "+id, "to "+id)
		must.Equal(t, w.ranOn("recall "+id), first.Pid)
	}
	must.Equal(t, len(finish()), 0)
}

func TestClientKilled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, brisk)
	node := w.node(nodeSpec{})
	client := spawn(t, role{URL: w.url, Prompt: "gate never"})
	w.await("never", 1)
	must.Equal(t, node.harness.Stats().Unanswered, 1)
	must.OK(t, client.Kill())
	node.awaitIdle(t)
}

func TestServerKilled(t *testing.T) {
	t.Parallel()
	servers, urls := spawnServers(t, 3)
	w := worldAt(t, cluster.Config{Timeout: 20 * time.Second, Lease: time.Minute}, strings.Join(urls, ","))
	// Kill the one that leads the leases, and to which everyone is connected.
	leases := must.Get(must.Get(jetstream.New(w.dial(w.url))).Stream(must.Context(t), "KV_troupe_default_leases")).CachedInfo()
	must.Equal(t, leases.Config.Replicas, 3)
	leader := int(leases.Cluster.Leader[1] - '0')
	w.url = urls[leader] + "," + w.url
	w.Client = w.client(w.dial(w.url), cluster.Config{})
	w.spawnNode(nodeSpec{Capacity: 4})
	w.spawnNode(nodeSpec{Capacity: 4})
	answer(t, w.Session("chat"), "before")
	finish := w.batch(numbered("gate batch", 50))
	w.await("batch", 8)

	must.OK(t, servers[leader].Kill())
	w.open("batch")
	expect(t, w.Session("chat"), "recall", "before")
	expect(t, w.Session("new"), "after", "after")
	must.Equal(t, len(finish()), 0)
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
		must.OK(t, os.WriteFile(file, fmt.Appendf(nil, "server_name: s%d\nlisten: %q\njetstream { store_dir: %q }\ncluster { name: test, listen: %q, routes: [%s] }",
			i, clients.Addr(), dir, peers.Addr(), strings.Join(routes, ",")), 0o600))
		must.OK(t, errors.Join(clients.Close(), peers.Close()))
		servers, urls = append(servers, spawn(t, role{ServerFile: file})), append(urls, "nats://"+clients.Addr().String())
	}
	return servers, urls
}

// Not parallel: it would starve the tests that have short timeouts.
func TestLargeMessages(t *testing.T) {
	w := newWorld(t, steady)
	w.spawnNode(nodeSpec{Logs: t.TempDir()})
	const size = 20 << 20
	var streamed string
	result := answer(t, w, fmt.Sprint("long ", size), harness.WithObserver(func(u harness.Update) { streamed += u.Text }))
	must.Equal(t, digest(result.FinalResponse), digest(long(size)))
	must.Equal(t, digest(streamed), digest(long(size)))

	prompt := "digest " + long(2<<20)
	expect(t, w, prompt, digest(prompt))
}

func TestRealRuntime(t *testing.T) {
	model := dshtest.Start(t)
	launch, err := bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL})
	must.OK(t, err)
	launch.Dir = t.TempDir()
	w := newWorld(t, brisk)
	victim := w.spawnNode(nodeSpec{Launch: &launch})
	must.Equal(t, strings.TrimSpace(answer(t, w, "!bash echo hello").FinalResponse), "hello")
	expect(t, w.Session("chat"), "!say one", "one")

	for u, err := range w.Stream(must.Context(t), "!drip cancelled") {
		if must.OK(t, err); u.Text != "" {
			break
		}
	}
	must.Receive(t, model.Gate("cancelled").Left) // the model call itself was given up

	w.spawnNode(nodeSpec{Launch: &launch})
	running := begin(t.Context(), w.Session("chat"), "!hold killed")
	must.Receive(t, model.Gate("killed").Reached)
	must.OK(t, victim.Kill())
	lost(t, must.Receive(t, running).Err)
	result := answer(t, w.Session("chat"), "!recall")
	must.Equal(t, strings.HasPrefix(result.FinalResponse, "!say one"), true)
	for _, command := range []string{"!bash echo hello", "!say one", "!drip cancelled", "!hold killed", "!recall"} {
		must.Equal(t, model.Calls(command), 1)
	}
}

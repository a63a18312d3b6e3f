package cluster_test

import (
	"errors"
	"fmt"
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
	"github.com/troupe/troupe/internal/runtest"
)

// batch starts a fan-out. finish waits for its end, checks that each prompt has one
// outcome, either its answer or ErrNodeLost, and returns the prompts that failed.
func (tc *testCluster) batch(prompts []string) (finish func() (failed []string)) {
	done := make(chan []harness.Outcome, 1)
	go func() { done <- slices.Collect(tc.FanOut(tc.t.Context(), slices.Values(prompts))) }()
	return func() (failed []string) {
		tc.t.Helper()
		outcomes := must.Receive(tc.t, done)
		slices.SortFunc(outcomes, func(a, b harness.Outcome) int { return a.Index - b.Index })
		must.Equal(tc.t, len(outcomes), len(prompts))
		for i, outcome := range outcomes {
			if must.Equal(tc.t, outcome.Index, i); outcome.Err == nil {
				must.Equal(tc.t, outcome.Result.FinalResponse, prompts[i])
			} else {
				expectNodeLost(tc.t, outcome.Err)
				failed = append(failed, prompts[i])
			}
		}
		return failed
	}
}

// expectResumed is runtest.Expect, but tries again while another runtime still has the session's log open.
func expectResumed(t *testing.T, chat *harness.Session, prompt, want string) {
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
	tc := newTestCluster(t, shortTimeouts)
	spec := nodeSpec{Capacity: 4, Logs: t.TempDir()}
	killed := tc.spawnNode(spec)
	runtest.Answer(t, tc.Session("chat"), "before")
	survivor := tc.spawnNode(spec)
	finish := tc.batch(runtest.Numbered("gate batch", 50))
	tc.await("batch", 8)
	waiting := runtest.Begin(t.Context(), tc.Session("chat"), "not started") // for a slot on the node that is killed

	must.OK(t, killed.Kill())
	tc.open("batch")
	failed := finish()
	must.Equal(t, len(failed), 4)
	for _, prompt := range failed {
		must.Equal(t, tc.ranOn(prompt), killed.Pid)
	}
	runtest.ExpectOutcome(t, waiting, "not started")
	must.Equal(t, tc.ranOn("not started"), survivor.Pid)
	runtest.Expect(t, tc.Session("chat"), "recall", "before|not started")
}

func TestNodeJoinsUnderLoad(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	first := tc.spawnNode(nodeSpec{Capacity: 4})
	chats := runtest.Numbered("chat", 6)
	for _, id := range chats {
		runtest.Answer(t, tc.Session(id), "to "+id)
	}
	finish := tc.batch(runtest.Numbered("gate batch", 50))
	tc.await("batch", 4)
	second := tc.spawnNode(nodeSpec{Capacity: 4})
	for range 4 {
		must.Equal(t, must.Receive(t, tc.gate("batch").reached), second.Pid)
	}
	tc.open("batch")
	for _, id := range chats {
		runtest.Expect(t, tc.Session(id), "recall "+id, "to "+id)
		must.Equal(t, tc.ranOn("recall "+id), first.Pid)
	}
	must.Equal(t, len(finish()), 0)
}

func TestClientKilled(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, shortTimeouts)
	node := tc.node(nodeSpec{})
	client := spawn(t, childSpec{URL: tc.url, Prompt: "gate never"})
	tc.await("never", 1)
	must.Equal(t, node.harness.Stats().Unanswered, 1)
	must.OK(t, client.Kill())
	node.awaitIdle(t)
}

func TestServerKilled(t *testing.T) {
	t.Parallel()
	servers, urls := spawnServers(t, 3)
	tc := newTestClusterAt(t, cluster.Config{Timeout: 20 * time.Second, Lease: time.Minute}, strings.Join(urls, ","))
	// Kill the one that leads the leases, and to which everyone is connected.
	leases := must.Get(must.Get(jetstream.New(tc.dial(tc.url))).Stream(must.Context(t), "KV_troupe_default_leases")).CachedInfo()
	must.Equal(t, leases.Config.Replicas, 3)
	leader := int(leases.Cluster.Leader[1] - '0')
	tc.url = urls[leader] + "," + tc.url
	tc.Client = tc.client(tc.dial(tc.url), cluster.Config{})
	tc.spawnNode(nodeSpec{Capacity: 4})
	tc.spawnNode(nodeSpec{Capacity: 4})
	runtest.Answer(t, tc.Session("chat"), "before")
	finish := tc.batch(runtest.Numbered("gate batch", 50))
	tc.await("batch", 8)

	must.OK(t, servers[leader].Kill())
	tc.open("batch")
	runtest.Expect(t, tc.Session("chat"), "recall", "before")
	runtest.Expect(t, tc.Session("new"), "after", "after")
	must.Equal(t, len(finish()), 0)
}

// Not parallel: it would starve the tests that have short timeouts.
func TestLargeMessages(t *testing.T) {
	tc := newTestCluster(t, longTimeouts)
	tc.spawnNode(nodeSpec{Logs: t.TempDir()})
	const size = 20 << 20
	var streamed string
	result := runtest.Answer(t, tc, fmt.Sprint("long ", size), harness.WithObserver(func(u harness.Update) { streamed += u.Text }))
	must.Equal(t, digest(result.FinalResponse), digest(long(size)))
	must.Equal(t, digest(streamed), digest(long(size)))

	prompt := "digest " + long(2<<20)
	runtest.Expect(t, tc, prompt, digest(prompt))
}

func TestRealRuntime(t *testing.T) {
	model := dshtest.Start(t)
	launch, err := bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL})
	must.OK(t, err)
	launch.Dir = t.TempDir()
	tc := newTestCluster(t, shortTimeouts)
	killed := tc.spawnNode(nodeSpec{Launch: &launch})
	must.Equal(t, strings.TrimSpace(runtest.Answer(t, tc, "!bash echo hello").FinalResponse), "hello")
	runtest.Expect(t, tc.Session("chat"), "!say one", "one")

	for u, err := range tc.Stream(must.Context(t), "!drip cancelled") {
		if must.OK(t, err); u.Text != "" {
			break
		}
	}
	must.Receive(t, model.Gate("cancelled").Left) // the model call itself was cancelled

	tc.spawnNode(nodeSpec{Launch: &launch})
	running := runtest.Begin(t.Context(), tc.Session("chat"), "!hold killed")
	must.Receive(t, model.Gate("killed").Reached)
	must.OK(t, killed.Kill())
	expectNodeLost(t, must.Receive(t, running).Err)
	result := runtest.Answer(t, tc.Session("chat"), "!recall")
	must.True(t, strings.HasPrefix(result.FinalResponse, "!say one"), "the history %q starts with the turn on the killed node", result.FinalResponse)
	for _, command := range []string{"!bash echo hello", "!say one", "!drip cancelled", "!hold killed", "!recall"} {
		must.Equal(t, model.Calls(command), 1)
	}
}

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// bundledLaunch returns the bundled runtime, with a state folder of its own.
func bundledLaunch(t testing.TB, model *dshtest.Model, workspace string) harness.Launch {
	t.Helper()
	launch, err := bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: model.URL})
	must.OK(t, err)
	launch.Dir = workspace
	return launch
}

// A sharedCluster's nodes run the bundled runtime on the cluster's store.
type sharedCluster struct {
	*testCluster
	model     *dshtest.Model
	workspace string
}

func share(tc *testCluster) sharedCluster {
	return sharedCluster{tc, dshtest.Start(tc.t), tc.t.TempDir()}
}

type sharedNode struct {
	localNode
	store *watchedStore
}

func (sc sharedCluster) node(capacity int) sharedNode {
	conn := sc.dial(sc.url)
	s := &watchedStore{Store: sc.store(conn)}
	return sharedNode{sc.serve(conn, harness.Config{Launch: bundledLaunch(sc.t, sc.model, sc.workspace), MaxRunsPerRuntime: capacity, Store: s}), s}
}

func (sc sharedCluster) ownershipRecords() uint64 {
	return must.Get(must.Get(jetstream.New(sc.dial(sc.url))).Stream(sc.t.Context(), "KV_troupe_default_sessions")).CachedInfo().State.Msgs
}

// expectAnew checks that chat's next turn is its first.
func expectAnew(t *testing.T, chat *harness.Session) {
	t.Helper()
	runtest.Answer(t, chat, "!say anew")
	runtest.Expect(t, chat, "!recall", "!say anew")
}

func TestRealTurnsGoToAnyNode(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	sc.node(1)
	chat := sc.Session("chat")
	runtest.Answer(t, chat, "!say one")
	running := runtest.Begin(t.Context(), sc, "!hold full")
	must.Receive(t, sc.model.Gate("full").Reached)
	second := sc.node(1)
	runtest.Expect(t, chat, "!recall", "!say one")
	must.Equal(t, second.store.reads.Load(), 1)
	sc.model.Gate("full").Open()
	runtest.ExpectOutcome(t, running, "full")
	must.Equal(t, sc.ownershipRecords(), 0)
}

func TestRealTurnGoesOnWhileItsNodeDrains(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	leaving := sc.node(2)
	runtest.Answer(t, sc.Session("chat"), "!say one")
	running := runtest.Begin(t.Context(), sc, "!hold last")
	must.Receive(t, sc.model.Gate("last").Reached)
	drained := make(chan error, 1)
	go func() { drained <- leaving.Shutdown(t.Context()) }()
	must.Eventually(t, func() bool { return sc.statusOf(leaving.localNode).Draining })

	staying := sc.node(2)
	runtest.Expect(t, sc.Session("chat"), "!recall", "!say one")
	must.Equal(t, staying.store.reads.Load(), 1)
	sc.model.Gate("last").Open()
	runtest.ExpectOutcome(t, running, "last")
	must.OK(t, must.Receive(t, drained))
}

func TestRealConversationsOutliveANodeAndItsDisk(t *testing.T) {
	sc := share(newTestCluster(t, cluster.Config{Timeout: shortTimeouts.Timeout, Lease: longTimeouts.Lease}))
	killed := sc.spawnNode(nodeSpec{Launch: new(bundledLaunch(t, sc.model, sc.workspace)), SharedStore: true})
	runtest.Answer(t, sc.Session("idle"), "!say one")
	runtest.Answer(t, sc.Session("busy"), "!say two")
	running := runtest.Begin(t.Context(), sc.Session("busy"), "!hold killed")
	must.Receive(t, sc.model.Gate("killed").Reached)
	sc.node(2)
	must.OK(t, killed.Kill())

	runtest.Expect(t, sc.Session("idle"), "!recall", "!say one") // long before the lease would expire
	expectNodeLost(t, must.Receive(t, running).Err)
	recalled := runtest.Answer(t, sc.Session("busy"), "!recall").FinalResponse
	must.True(t, strings.HasPrefix(recalled, "!say two"), "the history %q starts with the turn on the killed node", recalled)
	must.Equal(t, sc.model.Calls("!hold killed"), 1)
	must.OK(t, sc.Session("idle").Close(must.Context(t)))
}

func TestRealRacingTurnsTakeTurns(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	sc.node(2)
	sc.node(2)
	var racing []<-chan harness.Outcome
	for i := range 4 {
		chat := sc.client(sc.dial(sc.url), longTimeouts).Session("chat")
		for turn := range 3 {
			racing = append(racing, runtest.Begin(t.Context(), chat, fmt.Sprint("!say ", i, ".", turn)))
		}
	}
	for _, outcome := range racing {
		must.OK(t, must.Receive(t, outcome).Err)
	}
	must.Equal(t, strings.Count(runtest.Answer(t, sc.Session("chat"), "!recall").FinalResponse, "!say"), len(racing))
}

func TestRealSessionStaysOpenOnItsLastNodeUntilClosed(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	first, second := sc.node(2), sc.node(2)
	for _, prompt := range runtest.Numbered("!say", 4) {
		runtest.Answer(t, sc.Session("chat"), prompt)
	}
	reads := func() int32 { return first.store.reads.Load() + second.store.reads.Load() }
	must.Equal(t, reads(), 0)
	must.OK(t, sc.client(sc.dial(sc.url), longTimeouts).Session("chat").Close(must.Context(t)))
	runtest.Answer(t, sc.Session("chat"), "!say again")
	must.Equal(t, reads(), 1)
}

func TestRealStoreTakesOverFromOwnershipRecords(t *testing.T) {
	r := restore(t, fixtureV1)
	r.expireLeases()
	r.Client = r.client(r.dial(r.url), longTimeouts)
	sc := share(r.testCluster)
	// One of the sessions has a log in the store, as if its node had copied it there.
	local := must.Get(harness.New(harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace), Store: sc.store(sc.dial(sc.url))}))
	runtest.Answer(t, local.Session("moved"), "!say one")
	must.OK(t, local.Close())
	sc.node(2)

	runtest.Expect(t, sc.Session("moved"), "!recall", "!say one")
	must.Equal(t, must.Get(sc.DeleteIdle(must.Context(t), 1)), 1)
	expectAnew(t, sc.Session("moved"))
	expectAnew(t, sc.Session("never ran"))

	for range 2 {
		must.Is(t, runtest.Failure(t, sc.Session("no log"), "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
	}
	_, err := sc.Session("no log").History(must.Context(t))
	must.Is(t, err, harness.ErrSessionLost)
	_, err = sc.Session("moved").Fork(must.Context(t), "no log")
	must.Is(t, err, harness.ErrInvalid)
	must.OK(t, sc.Session("no log").Delete(must.Context(t)))
	expectAnew(t, sc.Session("no log"))
}

func TestRealConversationsAreLostWithTheServersData(t *testing.T) {
	first := startServer(t, &server.Options{})
	sc := share(newTestClusterAt(t, longTimeouts, first.ClientURL()))
	sc.node(2)
	sc.node(2)
	chats := runtest.Numbered("chat", 4)
	for _, id := range chats {
		runtest.Answer(t, sc.Session(id), "!say one")
		must.OK(t, sc.Session(id).Close(must.Context(t)))
	}
	restartServer(t, first, "")

	other := sc.client(sc.dial(sc.url), longTimeouts)
	for _, id := range chats {
		must.Is(t, runtest.Failure(t, other.Session(id), "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
		must.OK(t, sc.Session(id).Delete(must.Context(t)))
		expectAnew(t, sc.Session(id))
	}
}

func TestRealForkStaysWithItsFolder(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	for range 2 {
		sc.serve(sc.dial(sc.url), harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace)})
	}
	runtest.Answer(t, sc.Session("chat"), "!say one")
	for _, id := range runtest.Numbered("fork", 4) {
		runtest.Expect(t, must.Get(sc.Session("chat").Fork(must.Context(t), id)), "!recall", "!say one")
		must.Equal(t, len(must.Get(sc.Session(id).History(must.Context(t)))), 4)
	}
}

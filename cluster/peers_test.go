package cluster_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// expectRefusal checks that a node with the store s cannot join.
func (sc sharedCluster) expectRefusal(s store.Store, why string) {
	t := sc.t
	t.Helper()
	before := len(must.Get(sc.Nodes(must.Context(t))))
	h := must.Get(harness.New(harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace), Store: s}))
	defer func() { must.OK(t, h.Close()) }()
	_, err := cluster.Serve(must.Context(t), sc.dial(sc.url), h, cluster.Config{})
	must.Is(t, err, errors.ErrUnsupported)
	errorContains(t, err, why)
	must.Equal(t, len(must.Get(sc.Nodes(must.Context(t)))), before)
}

func TestRealNodesMustAgreeOnTheStore(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	owning := sc.testCluster.node(nodeSpec{})
	sc.expectRefusal(sc.store(sc.dial(sc.url)), "has no shared store")
	must.OK(t, owning.Close())

	sc.node(1)
	sc.expectRefusal(nil, "in a shared store")
	sc.expectRefusal(store.NewFolder(t.TempDir()), "in another store")
	sc.node(1)
	page, _, err := sc.Sessions(must.Context(t), "", 10)
	must.OK(t, err)
	must.Equal(t, len(page), 0)
}

func TestRealPausedNodesDoNotHideAnotherStore(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	sc.node(1)
	leases, conn := sc.leases(), sc.dial(sc.url)
	live := must.Get(leases.Keys(t.Context()))[0]
	var lastPaused uint64
	for i := range 20 {
		id := fmt.Sprint("paused", i)
		must.Get(conn.SubscribeSync("troupe.default.node." + id + ".*")) // and never answer
		lastPaused = must.Get(leases.Put(t.Context(), id+".lease", fmt.Appendf(nil, `{"node":{"id":%q,"sharedStore":true},"version":"2"}`, id)))
	}
	must.OK(t, conn.Flush())
	must.Eventually(t, func() bool { return must.Get(leases.Get(t.Context(), live)).Revision() > lastPaused })
	sc.expectRefusal(store.NewFolder(t.TempDir()), "in another store")
}

func TestRealDeleteIdleWithoutASharedStore(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	serve := func() localNode {
		return sc.serve(sc.dial(sc.url), harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace)})
	}
	first := serve()
	runtest.Answer(t, sc.Session("chat"), "!say one")

	second := serve() // each node could answer for its own folder only
	_, _, err := sc.Sessions(must.Context(t), "", 10)
	must.Is(t, err, errors.ErrUnsupported)
	_, err = sc.DeleteIdle(must.Context(t), 1)
	must.Is(t, err, errors.ErrUnsupported)
	must.OK(t, second.Close())

	must.Equal(t, must.Get(sc.DeleteIdle(must.Context(t), 1)), 1)
	must.OK(t, first.Close())
	serve()
	expectAnew(t, sc.Session("chat"))
}

package cluster_test

import (
	"errors"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

func TestRealNodesMustAgreeOnTheStore(t *testing.T) {
	sc := share(newTestCluster(t, longTimeouts))
	expectRefusal := func(s store.Store, why string) {
		t.Helper()
		h := must.Get(harness.New(harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace), Store: s}))
		defer func() { must.OK(t, h.Close()) }()
		_, err := cluster.Serve(must.Context(t), sc.dial(sc.url), h, cluster.Config{})
		must.Is(t, err, errors.ErrUnsupported)
		errorContains(t, err, why)
		must.Equal(t, len(must.Get(sc.Nodes(must.Context(t)))), 1)
	}
	owning := sc.testCluster.node(nodeSpec{})
	expectRefusal(sc.store(sc.dial(sc.url)), "has no shared store")
	must.OK(t, owning.Close())

	sc.node(1)
	expectRefusal(nil, "in a shared store")
	expectRefusal(store.NewFolder(t.TempDir()), "in another store")
	sc.node(1)
	page, _, err := sc.Sessions(must.Context(t), "", 10)
	must.OK(t, err)
	must.Equal(t, len(page), 0)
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

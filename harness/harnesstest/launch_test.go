package harnesstest_test

import (
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A site is a scripted model, and a state folder that its Harnesses share.
type site struct {
	*dshtest.Model
	state string
}

func newSite(t *testing.T) site {
	s := site{dshtest.NewModel(), t.TempDir()}
	t.Cleanup(s.Close)
	return s
}

func (s site) start(t *testing.T, cfg harness.Config) *harness.Harness {
	cfg.Launch = s.Launch(s.state)
	h := must.Get(harness.New(cfg))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestAgents(t *testing.T) {
	s := newSite(t)
	agenttest.Run(t, s.Model, func(t *testing.T, cfg harness.Config) harness.Runner { return s.start(t, cfg) })
}

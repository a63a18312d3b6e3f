package cluster_test

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

// withNested returns a Runner whose prompt "ask QUESTION" is answered by nested, as if by one of the caller's tools.
func (tc *testCluster) withNested(nested func(context.Context) error) (runner harness.Runner, prompt string) {
	handle := func(ctx context.Context, _ string, _ json.RawMessage) (any, error) { return "done", nested(ctx) }
	return withHandler(cluster.BackendOf(tc.Client), handle, wire.MethodQuestion), "ask " + wire.MethodQuestion
}

func TestDrainingNodeFinishesARunThatWaitsForANestedOne(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	node, drained := tc.node(nodeSpec{}), make(chan error, 1)
	runner, prompt := tc.withNested(func(ctx context.Context) error {
		go func() { drained <- node.Shutdown(t.Context()) }()
		must.Eventually(t, func() bool { return node.Health() != nil })
		_, err := tc.Run(ctx, "inner")
		return err
	})
	runtest.Expect(t, runner, prompt, `"done"`)
	must.OK(t, must.Receive(t, drained))
}

func TestNestedRunsAvoidAnUnwellNode(t *testing.T) {
	t.Parallel()
	tc := newTestCluster(t, longTimeouts)
	tc.node(nodeSpec{})
	runner, prompt := tc.withNested(func(ctx context.Context) error {
		for _, outcome := range tc.RunAll(ctx, runtest.Numbered("inner", 20)) {
			if outcome.Err != nil {
				return outcome.Err
			}
		}
		return nil
	})
	tc.fullNode()
	runtest.Expect(t, runner, prompt, `"done"`)
}

package cluster_test

import (
	"context"
	"errors"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// suspendingAgent leaves each call to a person.
func suspendingAgent(context.Context, harness.RunInfo) (harness.Agent, error) {
	return harness.Agent{
		Tools:      []harness.Tool{harness.Subagent},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, harness.ErrSuspend },
	}, nil
}

func TestClusterRefusesSubmittedRuns(t *testing.T) {
	sc, ctx := share(newTestCluster(t, longTimeouts)), must.Context(t)
	sc.node(2)
	onJetStream := must.Get(harness.New(harness.Config{
		Launch: bundledLaunch(t, sc.model, sc.workspace), Store: sc.store(sc.dial(sc.url)), AgentFor: suspendingAgent,
	}))
	defer func() { must.OK(t, onJetStream.Close()) }()
	must.OK(t, onJetStream.Start(ctx))

	for _, chat := range []*harness.Session{sc.Session("client"), onJetStream.Session("jetstream")} {
		_, err := chat.Submit(ctx, "run", "!say submitted")
		must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
		run := chat.Attach("run")
		_, waitErr := run.Wait(ctx)
		var updatesErr error
		for _, err := range run.Updates(ctx, 0) {
			updatesErr = err
		}
		for _, err := range []error{waitErr, updatesErr, run.Cancel(ctx), run.Decide(ctx, "call", true, ""), run.Answer(ctx, "call", nil)} {
			must.Is(t, err, errors.ErrUnsupported)
		}
		must.Is(t, chat.Steer(ctx, "late"), harness.ErrNoRun)
		runtest.Expect(t, chat, "!recall", "nothing")
	}
}

func TestNodeSharesAStoreWithSubmittedRuns(t *testing.T) {
	sc, ctx, shared := share(newTestCluster(t, longTimeouts)), must.Context(t), store.NewFolder(t.TempDir())
	sc.serve(sc.dial(sc.url), harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace), Store: shared})
	replica := must.Get(harness.New(harness.Config{Launch: bundledLaunch(t, sc.model, sc.workspace), Store: shared, AgentFor: suspendingAgent}))
	defer func() { must.OK(t, replica.Close()) }()
	chat, agent := sc.Session("chat"), harness.WithAgent(harness.Agent{})
	must.Get(chat.Run(ctx, "!say one", agent)) // so that the node has the conversation open

	run := must.Get(replica.Session("chat").Submit(ctx, "run", "!fg !say two"))
	_, err := run.Wait(ctx)
	approval := must.As[*harness.SuspendedError](t, err).Approvals[0]

	_, err = chat.Run(ctx, "!say refused", agent)
	must.Is(t, err, harness.ErrNotSent)
	suspended := must.As[*harness.SuspendedError](t, err)
	must.Equal(t, suspended.RunID, "run")
	must.Equal(t, suspended.Approvals[0], approval)
	must.Equal(t, len(must.Get(chat.History(ctx))), 4)
	must.Equal(t, must.Get(sc.DeleteIdle(ctx, 1)), 0)
	runtest.Expect(t, sc.Session("other"), "!recall", "nothing")

	must.OK(t, run.Decide(ctx, approval.CallID, true, ""))
	answer := must.Get(run.Wait(ctx)).FinalResponse
	must.Contain(t, answer, "two")
	must.Equal(t, must.Get(chat.Run(ctx, "!recall", agent)).FinalResponse, "!say one|!fg !say two")
	must.Equal(t, must.Get(run.Wait(ctx)).FinalResponse, answer)
}

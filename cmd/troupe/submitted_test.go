package main

import (
	"context"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// startReplica starts a Harness whose submitted runs leave each call to a person.
func startReplica(t *testing.T, stateDir string) *harness.Harness {
	pay := harness.NewTool("pay", "", func(context.Context, struct{}) (string, error) { return "paid", nil })
	h := must.Get(harness.New(harness.Config{
		Launch: must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: stateDir})),
		AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) {
			return harness.Agent{Tools: []harness.Tool{pay}}, nil
		},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, harness.ErrSuspend },
	}))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestCommandsOnConversationsWithSubmittedRuns(t *testing.T) {
	onModel(t, dshtest.Start(t))
	ctx, state, backup := must.Context(t), t.TempDir(), t.TempDir()
	troupe := func(args ...string) *invocation { return invoke(t, append(args, "--state-dir", state)...) }
	h := startReplica(t, state)
	finished := must.Get(h.Session("finished").Submit(ctx, "run", "!say one"))
	must.Get(finished.Wait(ctx))
	suspended := must.Get(h.Session("suspended").Submit(ctx, "run", "!tool pay {}"))
	_, err := suspended.Wait(ctx)
	approval := must.As[*harness.SuspendedError](t, err).Approvals[0]

	t.Run("show", func(t *testing.T) {
		must.Contain(t, troupe("sessions", "show", "finished").exits(exitOK).stdout.String(), "  assistant\n    one\n")
		shown := troupe("sessions", "show", "suspended").exits(exitOK).stdout.String()
		must.Contain(t, shown, "→ pay {}")
		must.NotContain(t, shown, "  tool")
	})

	t.Run("a turn is refused while a run is suspended", func(t *testing.T) {
		troupe("run", "--session", "suspended", "!recall").exits(exitFailed, `the run "run" of suspended is suspended`)
		line := troupe("run", "--session", "suspended", "--tools", "read", "--json", "!recall").exits(exitFailed).stdout.String()
		must.Contain(t, line, `"error_kind":"suspended"`, `"not_sent":true`)
	})

	t.Run("a turn follows a finished run", func(t *testing.T) {
		troupe("run", "--session", "finished", "!recall").exits(exitFailed, "agent")
		must.Equal(t, troupe("run", "--session", "finished", "--tools", "read", "!recall").exits(exitOK).stdout.String(), "!say one\n")
		must.Equal(t, must.Get(finished.Wait(ctx)).FinalResponse, "one")
	})

	t.Run("a suspended run goes on in its copy", func(t *testing.T) {
		troupe("sessions", "copy", "--from", "folder", "--to", backup).exits(exitOK, "copied 2 sessions")
		copied := startReplica(t, backup).Session("suspended").Attach("run")
		must.OK(t, copied.Decide(ctx, approval.CallID, true, ""))
		must.Equal(t, must.Get(copied.Wait(ctx)).FinalResponse, "paid")
	})

	t.Run("a cluster takes only finished runs", func(t *testing.T) {
		becomeNewUser(t)
		node := invoke(t, "node", "--listen", "127.0.0.1:0")
		node.stderr.await(t, "node joined")
		defer node.drain()
		url := listeningAt.FindString(node.stderr.String())
		troupe("sessions", "copy", "--from", "folder", "--to", "cluster", "--nats", url).exits(exitFailed, `skipped "suspended"`, "copied 1 session;")
		turn := invoke(t, "run", "--nats", url, "--session", "finished", "--tools", "read", "!recall")
		must.Contain(t, turn.exits(exitOK).stdout.String(), "!say one")
	})

	t.Run("rm", func(t *testing.T) {
		troupe("sessions", "rm", "--idle", "1ns").exits(exitOK, "deleted 1 session")
		must.Equal(t, listed(troupe("sessions")), "suspended")
		troupe("sessions", "rm", "suspended").exits(exitOK)
		must.Is(t, suspended.Decide(ctx, approval.CallID, true, ""), harness.ErrUnknownRun)
		troupe("run", "--session", "suspended", "!say anew").exits(exitOK)
	})
}

func TestCommandLeavesARunThatAwaitsTakeover(t *testing.T) {
	model, ctx, state := dshtest.Start(t), must.Context(t), t.TempDir()
	onModel(t, model)
	gone := startReplica(t, state)
	must.Get(gone.Session("chat").Submit(ctx, "run", "!hold answer"))
	must.Receive(t, model.Gate("answer").Reached)
	must.OK(t, gone.Close())
	model.Gate("answer").Open()

	turn := []string{"run", "--session", "chat", "--tools", "read", "--state-dir", state, "!recall"}
	invoke(t, turn...).exits(exitFailed, "has yet to be taken over")
	must.Equal(t, must.Get(startReplica(t, state).Session("chat").Attach("run").Wait(ctx)).FinalResponse, "answer")
	must.Equal(t, invoke(t, turn...).exits(exitOK).stdout.String(), "!hold answer\n")
}

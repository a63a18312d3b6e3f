package storechaos

import (
	"context"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

var writeTo = flag.String("write", "", "write the fixture of submitted runs to this new folder of testdata")

const (
	testdata  = "../../testdata"
	payPrompt = `!tool pay {"key":"bill"}`
)

// Every release must go on with the runs that earlier ones stored.
func TestStoredRunsGoOn(t *testing.T) {
	t.Run("state-v3", func(t *testing.T) {
		dir := t.TempDir()
		must.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join(testdata, "state-v3"))))
		checkStoredRuns(t, dir)
	})
	t.Run("postgres-v2", func(t *testing.T) {
		database := pgtest.Database(t)
		dump := string(must.Get(os.ReadFile(filepath.Join(testdata, "postgres-v2", "dump.sql"))))
		// pg_dump writes this setting for its own session, and Postgres before 17 does not have it.
		pgtest.Exec(t, database, strings.Replace(dump, "SET transaction_timeout = 0;", "", 1))
		pgtest.Exec(t, database, `UPDATE troupe_inboxes SET due = now()`) // whatever the clock said then
		checkStoredRuns(t, database)
	})
}

func checkStoredRuns(t *testing.T, address string) {
	var payments atomic.Int64
	h, ctx := startShop(t, useStore(t, address), t.TempDir(), func() { payments.Add(1) }), must.Context(t)
	expect := func(session, run, answer string, modelCalls int) {
		t.Helper()
		result, err := h.Session(session).Attach(run).Wait(ctx)
		must.OK(t, err)
		must.Equal(t, result.FinalResponse, answer)
		must.Equal(t, result.Usage.OutputTokens, 5*modelCalls)
	}
	expect("finished", "run", paid, 2)
	expect("handed-over", "run", paid, 2)
	expect("handed-over", "next", "next", 1)
	expect("queued", "run", "queued", 1)
	must.Get(h.Session("finished").Submit(ctx, "run", payPrompt))
	must.Equal(t, payments.Load(), 0)

	page, _, err := h.Suspended(ctx, "", 10)
	must.OK(t, err)
	must.Equal(t, len(page), 1)
	must.Equal(t, page[0].SessionID, "suspended")
	must.Equal(t, page[0].Tenant, "acme")
	must.Equal(t, page[0].Approvals[0].Arguments, `{"key":"bill"}`)
	must.OK(t, h.Session("suspended").Attach("run").Decide(ctx, page[0].Approvals[0].CallID, true, ""))
	expect("suspended", "run", paid, 2)
	must.Equal(t, payments.Load(), 1)
}

// startShop starts a Harness whose agent can pay. If a run's metadata says so, that needs approval.
func startShop(t *testing.T, s store.Store, workspace string, pay func()) *harness.Harness {
	tool := harness.NewTool("pay", "Pays.", func(context.Context, payment) (string, error) {
		pay()
		return paid, nil
	})
	settings := hostSettings{Model: dshtest.Start(t).URL, StateDir: t.TempDir(), Workspace: workspace}
	h := must.Get(startHarness(must.Context(t), settings, harness.Config{Store: s, AgentFor: agentFor(tool)}))
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func TestWriteRuns(t *testing.T) {
	if *writeTo == "" {
		t.Skip("needs -write")
	}
	dir := filepath.Join(testdata, *writeTo)
	t.Run("folder", func(t *testing.T) {
		must.OK(t, os.Mkdir(dir, 0o755))
		writeRuns(t, dir)
	})
	t.Run("postgres", func(t *testing.T) {
		must.OK(t, os.Mkdir(dir, 0o755))
		database := pgtest.Database(t)
		writeRuns(t, database)
		dump := must.Get(exec.CommandContext(t.Context(), "pg_dump", "--inserts", "--no-owner", database).Output())
		dump = regexp.MustCompile(`(?m)^(\\|--).*\n+`).ReplaceAll(dump, nil) // comments, and commands that only psql knows
		must.OK(t, os.WriteFile(filepath.Join(dir, "dump.sql"), dump, 0o644))
	})
}

func writeRuns(t *testing.T, address string) {
	const workspace = "/tmp/troupe-stored"
	must.OK(t, os.Mkdir(workspace, 0o700))
	defer func() { must.OK(t, os.Remove(workspace)) }()
	s, ctx := useStore(t, address), must.Context(t)
	paying, mayPay := make(chan struct{}, 1), make(chan struct{}, 1)
	h := startShop(t, s, workspace, func() { paying <- struct{}{}; <-mayPay })

	mayPay <- struct{}{}
	must.Get(must.Get(h.Session("finished").Submit(ctx, "run", payPrompt)).Wait(ctx))
	must.Receive(t, paying)

	needsApproval := harness.WithMetadata(map[string]string{"approval": "true"})
	_, err := must.Get(h.Session("suspended").Submit(ctx, "run", payPrompt, harness.WithTenant("acme"), needsApproval)).Wait(ctx)
	must.As[*harness.SuspendedError](t, err)

	must.Get(h.Session("handed-over").Submit(ctx, "run", payPrompt))
	must.Receive(t, paying)
	must.Get(h.Session("handed-over").Submit(ctx, "next", "!say next"))

	must.OK(t, store.WithLock(ctx, s, "queued", func(store.Writer) error { // so that the run stays in its inbox
		must.Get(h.Session("queued").Submit(ctx, "run", "!say queued"))
		down := make(chan error)
		go func() { down <- h.Shutdown(ctx) }()
		must.Eventually(t, func() bool {
			_, err := h.Session("none").Submit(ctx, "run", "unsent", harness.MustResume())
			return errors.Is(err, harness.ErrClosed)
		})
		close(mayPay)
		return <-down
	}))
}

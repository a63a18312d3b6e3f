package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
)

func TestRealAgents(t *testing.T) {
	model, shared := dshtest.Start(t), store.NewFolder(t.TempDir())
	agenttest.Run(t, model, func(t *testing.T, cfg harness.Config) harness.Runner {
		t.Helper()
		start := func() harness.Backend {
			tc := newTestCluster(t, longTimeouts)
			cfg.Launch, cfg.Store = bundledLaunch(t, model, cfg.Workspace), shared
			tc.serve(tc.dial(tc.url), cfg)
			return cluster.BackendOf(tc.Client)
		}
		usual := start()
		cfg.Sandbox.WritePaths = []string{os.TempDir()}
		return harness.NewRunner(&byWorkingDir{usual, sync.OnceValue(start)}, 64)
	})
}

func TestRealAgentsOnDsh(t *testing.T) {
	model, home := dshtest.Start(t), t.TempDir()
	agenttest.RunOnDsh(t, model, func(t *testing.T, cfg harness.Config) harness.Runner {
		t.Helper()
		tc := newTestCluster(t, longTimeouts)
		cfg.Launch = dshtest.Launch(t, dsh.Options{Home: home})
		tc.serve(tc.dial(tc.url), cfg)
		return tc.Client
	})
}

// byWorkingDir sends the runs that name a working directory to a node that allows it.
type byWorkingDir struct {
	usual harness.Backend
	wide  func() harness.Backend
}

func (b *byWorkingDir) Call(ctx context.Context, call messages.Call) (messages.Outcome, error) {
	if call.Request.Dir != "" {
		return b.wide().Call(ctx, call)
	}
	return b.usual.Call(ctx, call)
}

func TestRealNodeBoundsAnAgent(t *testing.T) {
	model, data, readable := dshtest.Start(t), t.TempDir(), t.TempDir()
	tc := newTestClusterAt(t, longTimeouts, startServer(t, &server.Options{StoreDir: data}).ClientURL())
	own := harness.Sandbox{ReadOnly: true, ReadPaths: []string{readable}, Env: []string{"ALLOWED"}}
	tc.serve(tc.dial(tc.url), harness.Config{Launch: bundledLaunch(t, model, t.TempDir()), Store: tc.store(tc.dial(tc.url)), Sandbox: own})
	with := func(sandbox harness.Sandbox, endpoint harness.Endpoint) harness.RunOption {
		return harness.WithAgent(harness.Agent{Tools: []harness.Tool{harness.Bash}, Sandbox: sandbox, Endpoint: endpoint})
	}

	must.OK(t, os.Symlink(data, filepath.Join(readable, "link")))
	for excess, sandbox := range map[string]harness.Sandbox{
		"ReadOnly":            {},
		"the host localhost":  {ReadOnly: true, AllowHosts: []string{"localhost"}},
		"MaxTemp":             {ReadOnly: true, MaxTemp: 11 << 30},
		"network":             {ReadOnly: true, Network: true},
		"reading":             {ReadOnly: true, ReadPaths: []string{filepath.Join(readable, "link")}},
		"writing " + readable: {ReadOnly: true, WritePaths: []string{readable}},
		"HOME":                {ReadOnly: true, Env: []string{"HOME"}},
		"PATH":                {ReadOnly: true, Env: []string{"PATH=" + data}},
	} {
		err := runtest.Failure(t, tc, "!say wide", with(sandbox, harness.Endpoint{}))
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		must.Contain(t, err.Error(), excess)
	}
	must.Is(t, runtest.Failure(t, tc, "!say x", with(own, harness.Endpoint{HTTPClient: new(http.Client)})), errors.ErrUnsupported, harness.ErrNotSent)

	inherits := harness.Agent{Tools: []harness.Tool{harness.Bash}, InheritSandbox: true}
	must.Contain(t, runtest.Answer(t, tc, "!bash ls "+readable+"; touch new", harness.WithAgent(inherits)).FinalResponse, "link\n", "Sandbox.ReadOnly")
	inherits.Sandbox.Network = true
	must.Is(t, runtest.Failure(t, tc, "!say both", harness.WithAgent(inherits)), harness.ErrInvalid, harness.ErrNotSent)

	runtest.Expect(t, tc.Session("chat"), "!say stored-text", "stored-text", with(own, harness.Endpoint{APIKey: "tenant-key"}))
	var stored []byte
	must.OK(t, filepath.WalkDir(data, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a folder has none
		stored = append(stored, content...)
		return nil
	}))
	must.True(t, bytes.Contains(stored, []byte("stored-text")) && !bytes.Contains(stored, []byte("tenant-key")), "NATS has the conversation, and not the key")
}

func TestRealNodeBoundsTheWorkingDir(t *testing.T) {
	model, root := dshtest.Start(t), must.Get(filepath.EvalSymlinks(t.TempDir()))
	in := func(path string) string { return filepath.Join(root, path) }
	for _, dir := range []string{"workspace/repo", "workspace2", "writable/repo", "readable"} {
		must.OK(t, os.MkdirAll(in(dir), 0o700))
	}
	must.OK(t, os.Symlink(in("workspace2"), in("workspace/link")))
	tc := newTestCluster(t, longTimeouts)
	tc.serve(tc.dial(tc.url), harness.Config{
		Launch:  bundledLaunch(t, model, in("workspace")),
		Sandbox: harness.Sandbox{ReadPaths: []string{in("readable")}, WritePaths: []string{in("writable")}},
	})
	for _, dir := range []string{"workspace", "workspace/repo", "writable/repo"} {
		must.Contain(t, runtest.Answer(t, tc, "!bash pwd", harness.WithWorkingDir(in(dir))).FinalResponse, in(dir))
	}
	for _, dir := range []string{".", "workspace2", "workspace/link", "workspace/missing", "readable"} {
		err := runtest.Failure(t, tc, "!say outside", harness.WithWorkingDir(in(dir)))
		must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		must.Contain(t, err.Error(), "within its workspace")
	}

	// Another agent replaces a folder with a symlink: first between two turns, and then during one.
	const secret = "the secret"
	must.OK(t, os.WriteFile(in("workspace2/AGENTS.md"), []byte(secret), 0o600))
	replace := func(dir string) { must.OK(t, errors.Join(os.Remove(in(dir)), os.Symlink(in("workspace2"), in(dir)))) }
	chat := tc.Session("chat")
	runtest.Answer(t, chat, "!say one", harness.WithWorkingDir(in("workspace/repo")))
	replace("workspace/repo")
	err := runtest.Failure(t, chat, "!bash cat AGENTS.md")
	must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
	must.Contain(t, err.Error(), "WithWorkingDir moves it")

	model.Handle("!replace", func(call *harnesstest.ModelCall) {
		if results := call.ToolResults(); len(results) > 0 {
			call.Say(fmt.Sprint(results))
			return
		}
		replace("writable/repo")
		call.CallTool("bash", `{"command": "cat AGENTS.md", "description": "test"}`)
	})
	answer := runtest.Answer(t, chat, "!replace", harness.WithWorkingDir(in("writable/repo"))).FinalResponse
	must.Contain(t, answer, "leads outside")
	must.NotContain(t, answer, secret)
}

func TestWhatWorksOnlyInTheClientsProcessIsRefused(t *testing.T) {
	tc := newTestCluster(t, longTimeouts)
	for _, agent := range []harness.Agent{
		{Fallbacks: []harness.Fallback{{Endpoint: harness.Endpoint{HTTPClient: http.DefaultClient}}}},
		{AroundTool: func(context.Context, harness.ToolRequest, func(context.Context) (string, error)) (string, error) {
			return "", nil
		}},
		{AroundModel: func(ctx context.Context, call harness.ModelCall, next func(context.Context, harness.ModelCall) (harness.ModelReply, error)) (harness.ModelReply, error) {
			return next(ctx, call)
		}},
	} {
		_, err := tc.Run(must.Context(t), "hi", harness.WithAgent(agent))
		must.Is(t, err, errors.ErrUnsupported, harness.ErrNotSent)
	}
}

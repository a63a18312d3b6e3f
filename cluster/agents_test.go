package cluster_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/agenttest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

func TestRealAgents(t *testing.T) {
	model, shared := dshtest.Start(t), store.NewFolder(t.TempDir())
	agenttest.Run(t, model, func(t *testing.T, cfg harness.Config) harness.Runner {
		t.Helper()
		tc := newTestCluster(t, longTimeouts)
		cfg.Launch, cfg.Store = bundledLaunch(t, model, cfg.Workspace), shared
		tc.serve(tc.dial(tc.url), cfg)
		return tc.Client
	})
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

	runtest.Expect(t, tc.Session("chat"), "!say stored-text", "stored-text", with(own, harness.Endpoint{APIKey: "tenant-key"}))
	var stored []byte
	must.OK(t, filepath.WalkDir(data, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a folder has none
		stored = append(stored, content...)
		return nil
	}))
	must.True(t, bytes.Contains(stored, []byte("stored-text")) && !bytes.Contains(stored, []byte("tenant-key")), "NATS has the conversation, and not the key")
}

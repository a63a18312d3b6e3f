package dsh_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// A site is a model, a workspace and a home for dsh.
type site struct {
	*dshtest.Model
	dsh.Options
	workspace string
}

func newSite(t *testing.T, profile string, patches ...string) *site {
	t.Helper()
	return &site{Model: dshtest.Start(t), Options: dsh.Options{Home: t.TempDir(), Profile: profile, Patches: patches}, workspace: realTempDir(t)}
}

// harness returns a Harness with one runtime, which lasts as long as t.
func (s *site) harness(t *testing.T, cfg harness.Config) *harness.Harness {
	t.Helper()
	cfg.Launch, cfg.Workspace, cfg.Runtimes = dshtest.Launch(t, s.Options), cmp.Or(cfg.Workspace, s.workspace), 1
	cfg.Endpoint.BaseURL, cfg.Endpoint.APIKey = s.URL, cmp.Or(cfg.Endpoint.APIKey, "test")
	h, err := harness.New(cfg)
	must.OK(t, err)
	t.Cleanup(func() { must.OK(t, h.Close()) })
	return h
}

func realTempDir(t *testing.T) string { return must.Get(filepath.EvalSymlinks(t.TempDir())) }

// tempFile returns the path of a new file that has content.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must.OK(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// userPlugin returns a patch that adds a plugin of the user's, whose apply(ctx) has the given body.
func userPlugin(t *testing.T, body string) string {
	t.Helper()
	plugin := tempFile(t, "user.mjs", "export async function apply(ctx) {"+body+"}")
	return tempFile(t, "user.yml", fmt.Sprintf("- insert: [{id: user, name: %q, inject: [tools]}]", plugin))
}

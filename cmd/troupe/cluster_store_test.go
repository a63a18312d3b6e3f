package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func releasedStateFolder(t *testing.T) string {
	dir := t.TempDir()
	must.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join("..", "..", "testdata", "state-v1"))))
	return dir
}

func TestRealNodesShareTheirConversations(t *testing.T) {
	model, released := dshtest.Start(t), releasedStateFolder(t)
	becomeNewUser(t)
	t.Setenv("DEEPSEEK_BASE_URL", model.URL)
	t.Setenv(keyVariable, "test")
	t.Chdir(t.TempDir())
	start := func(args ...string) *invocation {
		node := invoke(t, append([]string{"node"}, args...)...)
		node.stderr.await(t, "node joined")
		return node
	}
	staying := start("--listen", "127.0.0.1:0", "--state-dir", t.TempDir())
	defer staying.drain()
	url := listeningAt.FindString(staying.stderr.String())
	invoke(t, "sessions", "copy", "--from", released, "--to", "cluster", "--nats", url).exits(exitOK, "copied 1 session")

	a := quietApp(t)
	client := must.Get((&clusterFlags{url: url}).client(a))
	defer func() { must.OK(t, a.closeAll()) }()
	before := len(must.Get(client.Session("stored").History(must.Context(t))))
	must.True(t, before > 0, "the released conversation opens on the node")
	invoke(t, "run", "--nats", url, "--session", "new", "!say one").exits(exitOK)
	must.Equal(t, invoke(t, "run", "--nats", url, "--session", "new", "!recall").exits(exitOK).stdout.String(), "!say one\n")
	must.True(t, must.Get(client.Nodes(must.Context(t)))[0].SharedStore, "the node uses the cluster's store")
}

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

func releasedStateFolder(t *testing.T) string {
	dir := t.TempDir()
	must.OK(t, os.CopyFS(dir, os.DirFS(filepath.Join("..", "..", "testdata", "state-v1"))))
	return dir
}

func logIn(t *testing.T, s store.Store, id string) string {
	t.Helper()
	log, err := s.Read(t.Context(), id)
	if err != nil {
		must.Is(t, err, store.ErrNotFound)
		return ""
	}
	defer func() { must.OK(t, log.Close()) }()
	return string(must.Get(io.ReadAll(log)))
}

func TestCopyFolder(t *testing.T) {
	becomeNewUser(t)
	node, url := startEmbedded(t)
	defer node.drain()
	s, closeStore, err := (&clusterFlags{url: url}).openStore(must.Context(t))
	must.OK(t, err)
	defer func() { must.OK(t, closeStore()) }()

	dir := releasedStateFolder(t)
	folder := store.NewFolder(dir)
	write := func(s store.Store, id, data string) {
		must.OK(t, store.WithLock(t.Context(), s, id, func(w store.Writer) error {
			return w.Append(t.Context(), store.Entry{Data: []byte(data), Time: time.Now()})
		}))
	}
	// An earlier start found these, and they have been converted since.
	must.OK(t, os.Mkdir(filepath.Join(dir, "copied"), 0o700))
	must.OK(t, os.WriteFile(filepath.Join(dir, "copied", "first-release"), []byte("deleted\ngone\nin both\n"), 0o600))
	write(folder, "of troupe run", "private")
	for _, id := range []string{"deleted", "in both"} {
		write(folder, id, "old")
		write(s, id, "new")
	}
	must.OK(t, store.WithLock(t.Context(), s, "deleted", func(w store.Writer) error { return w.Delete(t.Context()) }))

	must.OK(t, nodeStore{Store: s, address: "a"}.copyFolder(must.Context(t), dir, zap.NewNop()))
	must.Contain(t, logIn(t, s, "stored"), `"turn/end"`)
	must.Equal(t, logIn(t, s, "stored"), logIn(t, folder, "stored"))
	must.Equal(t, logIn(t, s, "in both")+logIn(t, folder, "in both"), "newold")
	must.Equal(t, logIn(t, s, "deleted")+logIn(t, s, "of troupe run"), "")

	// A later start copies nothing again, even if the store has lost it.
	emptied := store.NewFolder(t.TempDir())
	must.OK(t, nodeStore{Store: emptied, address: "a"}.copyFolder(must.Context(t), dir, zap.NewNop()))
	must.Equal(t, logIn(t, emptied, "stored"), "")
	must.OK(t, nodeStore{Store: emptied, address: "b"}.copyFolder(must.Context(t), dir, zap.NewNop()))
	must.Equal(t, logIn(t, emptied, "in both"), "old")
	must.Equal(t, logIn(t, emptied, "stored"), logIn(t, folder, "stored"))
}

func TestCopyFolderAfterAKillCutItsList(t *testing.T) {
	dir, s := releasedStateFolder(t), nodeStore{Store: store.NewFolder(t.TempDir()), address: "a"}
	must.OK(t, s.copyFolder(must.Context(t), dir, zap.NewNop()))
	list := must.Get(filepath.Glob(filepath.Join(dir, "copied", "????????????????")))[0]
	whole := fmt.Sprint(readIDs(list))
	must.OK(t, os.Truncate(list, 1))
	must.OK(t, s.copyFolder(must.Context(t), dir, zap.NewNop()))
	must.Equal(t, fmt.Sprint(readIDs(list)), whole)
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
	start("--nats", url, "--state-dir", released).drain()

	client, closeClient, err := (&clusterFlags{url: url}).client(must.Context(t))
	must.OK(t, err)
	defer func() { must.OK(t, closeClient()) }()
	before := len(must.Get(client.Session("stored").History(must.Context(t))))
	must.True(t, before > 0, "the released conversation opens on the other node")
	invoke(t, "run", "--nats", url, "--session", "new", "!say one").exits(exitOK)
	must.Equal(t, invoke(t, "run", "--nats", url, "--session", "new", "!recall").exits(exitOK).stdout.String(), "!say one\n")
	must.True(t, must.Get(client.Nodes(must.Context(t)))[0].SharedStore, "the node uses the cluster's store")
}

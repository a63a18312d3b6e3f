package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
	"github.com/troupe/troupe/store"
)

// save stores a conversation of one prompt, which was sent age ago.
func save(t *testing.T, stateDir, id, prompt string, age time.Duration) {
	t.Helper()
	log := fmt.Appendf(nil, `{"type":"session","id":%q}
{"type":"user/message","seq":0,"time":1,"surfaceOp":"append","data":{"source":{"kind":"user"},"content":[{"type":"text","text":%s}]}}
`, id, must.Get(json.Marshal(prompt)))
	must.OK(t, store.WithLock(t.Context(), store.NewFolder(stateDir), id, func(w store.Writer) error {
		return w.Append(t.Context(), store.Entry{Data: log, Time: time.Now().Add(-age), Workspace: "/w"})
	}))
}

// listed returns the ids in a list of sessions.
func listed(c *invocation) string {
	c.t.Helper()
	var ids []string
	for line := range strings.Lines(c.exits(exitOK).stdout.String()) {
		ids = append(ids, strings.Fields(line)[0])
	}
	return strings.TrimPrefix(strings.Join(ids, " "), "ID ")
}

func TestSessionsOnEachStore(t *testing.T) {
	for name, flags := range map[string]func(*testing.T) []string{
		"folder":   func(t *testing.T) []string { return []string{"--state-dir", t.TempDir()} },
		"postgres": func(t *testing.T) []string { return []string{"--store", pgtest.Start(t).URL()} },
		"cluster": func(t *testing.T) []string {
			becomeNewUser(t)
			node, url := startEmbedded(t)
			t.Cleanup(func() { node.signals <- os.Interrupt; <-node.code })
			return []string{"--nats", url}
		},
	} {
		t.Run(name, func(t *testing.T) {
			flags, source, backup := flags(t), t.TempDir(), t.TempDir()
			sessions := func(args ...string) *invocation {
				return invoke(t, slices.Concat([]string{"sessions"}, flags, args)...)
			}
			save(t, source, "new", "one", time.Minute)
			save(t, source, "old", "two", 3*time.Hour)
			save(t, source, "recent", "three", time.Hour)

			sessions().exits(exitOK, "no saved sessions")
			sessions("copy", "--from", source, "--to", name, "absent", "old").exits(exitFailed, `skipped "absent"`, "copied 1 session;")
			save(t, source, "old", "later", 0)
			sessions("copy", "--from", source, "--to", name).exits(exitOK, `skipped "old"`, "copied 2 sessions; 1 already there")
			must.Equal(t, listed(sessions()), "new recent old")
			must.Equal(t, listed(sessions("list", "--prefix", "re")), "recent")
			shown := sessions("show", "old").exits(exitOK).stdout.String()
			must.Equal(t, shown, time.UnixMilli(1).Format(time.DateTime)+"  user\n    two\n\n")
			sessions("show", "absent").exits(exitFailed, `no session "absent"`)

			sessions("copy", "--from", name, "--to", backup).exits(exitOK, "copied 3 sessions")
			sessions("rm", "--idle", "2h").exits(exitOK, "deleted 1 session")
			sessions("rm", "absent", "会话", "new").exits(exitFailed, `no session "absent"`, `no session "会话"`)
			must.Equal(t, listed(sessions()), "recent")
			sessions("show", "new").exits(exitFailed, `no session "new"`)

			must.Equal(t, listed(invoke(t, "sessions", "--state-dir", backup)), "new recent old")
		})
	}
}

func TestSessionsWithSubmittedRuns(t *testing.T) {
	ctx, source, backup := must.Context(t), t.TempDir(), t.TempDir()
	queue := store.NewFolder(source)
	for id, state := range map[string]store.State{"finished": store.Finished, "ready": store.Ready, "suspended": store.Suspended} {
		save(t, source, id, "one", 3*time.Hour)
		must.OK(t, queue.Send(ctx, id, []byte("run\n")))
		must.Get(queue.Settle(ctx, id, must.Get(queue.Stat(ctx, []string{id}))[0].Inbox, state))
	}
	invoke(t, "sessions", "copy", "--from", source, "--to", backup).exits(exitOK, "copied 3 sessions")
	invoke(t, "sessions", "rm", "--idle", "2h", "--state-dir", backup).exits(exitOK, "deleted 1 session")
	invoke(t, "sessions", "show", "finished", "--state-dir", backup).exits(exitFailed, "no session")

	becomeNewUser(t)
	node, url := startEmbedded(t)
	defer node.drain()
	invoke(t, "sessions", "copy", "--from", source, "--to", "cluster", "--nats", url).exits(exitFailed, `skipped "ready"`, "submitted runs", "copied 1 session;")

	must.OK(t, queue.Send(ctx, "not begun", []byte("run\n")))
	invoke(t, "sessions", "rm", "not begun", "--state-dir", source).exits(exitOK)
	must.Equal(t, must.Get(store.HasRuns(ctx, queue, "not begun")), false)
}

func TestSessionsShowsAReleasedConversation(t *testing.T) {
	state := t.TempDir()
	must.OK(t, os.CopyFS(state, os.DirFS(filepath.Join("..", "..", "testdata", "state-v1"))))
	must.Equal(t, listed(invoke(t, "sessions", "--state-dir", state)), "stored")
	must.Contain(t, invoke(t, "sessions", "show", "stored", "--state-dir", state).exits(exitOK).stdout.String(),
		"  user\n    !bash echo two\n", "  assistant\n    → bash {", "  tool\n    two\n")
	must.Contain(t, invoke(t, "sessions", "show", "stored", "--json", "--state-dir", state).exits(exitOK).stdout.String(),
		`{"role":"user","text":"!say one","time":"20`, `"tool_calls":[{"call_id":"call-bash","name":"bash"`, `"usage":{"input_tokens":10`)
	invoke(t, "sessions", "rm", "stored", "--state-dir", state).exits(exitOK)
	invoke(t, "sessions", "--state-dir", state).exits(exitOK, "no saved sessions")
}

func TestSessionsShowCannotControlATerminal(t *testing.T) {
	state := t.TempDir()
	save(t, state, "chat", hostile+"\nuser", 0)
	line := invoke(t, "sessions", "show", "chat", "--json", "--state-dir", state).exits(exitOK).stdout.String()
	must.Equal(t, line, sanitize(line))
	var m harness.Message
	must.OK(t, json.Unmarshal([]byte(line), &m))
	must.Equal(t, m.Text, hostile+"\nuser")

	var terminal transcript
	must.Equal(t, execute([]string{"sessions", "show", "chat", "--state-dir", state}, nil, newConsole(&terminal), io.Discard, nil), exitOK)
	must.Contain(t, terminal.String(), "\n    "+sanitize(hostile)+"\n    user\n")
}

func TestSessionsThatAreDamaged(t *testing.T) {
	state := t.TempDir()
	save(t, state, "bad", "one", 0)
	files := must.Get(filepath.Glob(filepath.Join(state, "conversations", "*", "*")))
	files = slices.DeleteFunc(files, func(path string) bool { return filepath.Base(filepath.Dir(path)) == "locks" })
	must.Equal(t, len(files), 1)
	must.OK(t, os.WriteFile(files[0], []byte(strings.Repeat("x", 10_000)), 0o600))
	save(t, state, "good", "one", 0)

	must.Contain(t, invoke(t, "sessions", "--state-dir", state).exits(exitOK).stdout.String(), "\nbad ", "(damaged)\n")
	invoke(t, "sessions", "show", "bad", "--state-dir", state).exits(exitFailed, "damaged")
	invoke(t, "sessions", "copy", "--from", state, "--to", t.TempDir()).exits(exitFailed, `skipped "bad"`, "copied 1 session")
	invoke(t, "sessions", "rm", "bad", "--state-dir", state).exits(exitOK)
	must.Equal(t, listed(invoke(t, "sessions", "--state-dir", state)), "good")
}

func TestASessionInUseIsNotAwaitedForEver(t *testing.T) {
	defer func(wait time.Duration) { busyAfter = wait }(busyAfter)
	busyAfter = time.Millisecond
	state := t.TempDir()
	save(t, state, "busy", "one", 0)
	must.OK(t, store.WithLock(t.Context(), store.NewFolder(state), "busy", func(store.Writer) error {
		invoke(t, "sessions", "rm", "busy", "--state-dir", state).exits(exitFailed, "it is in use")
		invoke(t, "sessions", "copy", "--from", state, "--to", t.TempDir()).exits(exitFailed, `skipped "busy": it is in use`)
		return nil
	}))
	must.Equal(t, listed(invoke(t, "sessions", "--state-dir", state)), "busy")
}

func TestStoreIsRefusedWithoutItsPassword(t *testing.T) {
	// A server that hangs up on every client.
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { must.OK(t, listener.Close()) }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	url := fmt.Sprintf("postgres://me:secret@%s/db", listener.Addr())
	becomeNewUser(t)
	for _, c := range []struct {
		says, variable string
		args           []string
	}{
		{"--store is not for --fake", "", []string{"run", "--fake", "--store", url, "hi"}},
		{"--store is not for --fake", "", []string{"node", "--listen", "127.0.0.1:0", "--fake", "--store", url}},
		{"TROUPE_STORE is not for --fake", url, onObedient("run", "hi")},
		{"--store has no effect on a cluster", "", []string{"run", "--nats", listener.Addr().String(), "--store", url, "hi"}},
		{"TROUPE_STORE has no effect on a cluster", url, []string{"run", "--nats", listener.Addr().String(), "hi"}},
		{"--store is empty", url, []string{"run", "--store", "", "hi"}},
		{"TROUPE_STORE must be a URL", "password=secret", []string{"sessions"}},
		{"not valid", "", []string{"sessions", "--store", url + "?sslmode=secret"}},
		{"cannot open the database in --store or TROUPE_STORE", url, []string{"run", "hi"}},
		{"cannot open the database in --store", "", []string{"node", "--listen", "127.0.0.1:0", "--store", url}},
		{"TROUPE_STORE and --state-dir each choose", url, []string{"sessions", "rm", "a", "--state-dir", t.TempDir()}},
		{"--store cannot go with --nats", "", []string{"sessions", "--store", url, "--nats", listener.Addr().String()}},
		{"cannot open the database in --to", "", []string{"sessions", "copy", "--from", "folder", "--to", url}},
		{"--to must be folder, postgres", "", []string{"sessions", "copy", "--from", "folder", "--to", "password=secret"}},
		{"--store or TROUPE_STORE must be", "", []string{"sessions", "copy", "--from", "folder", "--to", "postgres"}},
		{"the same store", "", []string{"sessions", "copy", "--from", url, "--to", url}},
		{"absent", "", []string{"sessions", "copy", "--from", "./absent", "--to", "folder"}},
		{"give --from and --to", "", []string{"sessions", "copy"}},
		{"either ids or --idle", "", []string{"sessions", "rm", "--idle", "1h", "a"}},
		{"--idle is negative", "", []string{"sessions", "rm", "--idle", "-1h"}},
	} {
		t.Setenv(storeVariable, c.variable)
		must.NotContain(t, invoke(t, c.args...).exits(exitUsage, c.says).stderr.String(), "secret")
	}
}

func TestRealCommandsShareADatabase(t *testing.T) {
	troupe, url := onBundled(t), pgtest.Start(t).URL()
	troupe("run", "--store", url, "--session", "s", "!say one").exits(exitOK)
	troupe("sessions").exits(exitOK, "no saved sessions")

	t.Setenv(storeVariable, url)
	jobs, out := tempFile(t, "jobs", inSession("s", "!recall"), inSession("new", "!recall")), resultsPath(t)
	troupe("batch", jobs, "--out", out).exits(exitOK, "saved history of 1 session", "): s\n")
	must.Equal(t, outcomes(t, out), "1=!say one 2=nothing")

	becomeNewUser(t)
	node := troupe("node", "--listen", "127.0.0.1:0")
	node.stderr.await(t, "node joined")
	defer node.drain()
	t.Setenv(storeVariable, "")
	client := invoke(t, "run", "--nats", listeningAt.FindString(node.stderr.String()), "--session", "s", "!recall")
	must.Equal(t, client.exits(exitOK).stdout.String(), "!say one|!recall\n")
}

func TestRunContinuesTheWorkspacesLatestConversation(t *testing.T) {
	troupe, here, elsewhere := onBundled(t), t.TempDir(), t.TempDir()
	troupe("run", "--continue", "--workspace", here, "!recall").exits(exitFailed, "no saved conversation", "--session")
	troupe("run", "--session", "old", "--workspace", here, "!say old").exits(exitOK)
	troupe("run", "--session", "new", "--workspace", here, "!say new").exits(exitOK)
	troupe("run", "--session", "other", "--workspace", elsewhere, "!say other").exits(exitOK)
	must.NotContain(t, troupe("run", "--json", "--workspace", here, "!say unsaved").exits(exitOK).stdout.String(), "session_id")

	c := troupe("run", "--continue", "--json", "--workspace", here, "!recall").exits(exitOK, "continuing new")
	must.Contain(t, c.stdout.String(), `"response":"!say new"`, `"session_id":"new"`)
	troupe("run", "--continue", "--session", "old", "hi").exits(exitUsage, "none of the others can be")
	invoke(t, "run", "--continue", "--fake", "hi").exits(exitUsage, "--continue is for")
}

func TestRunSendsImages(t *testing.T) {
	troupe := onBundled(t)
	troupe("run", "--session", "s", "--image", tempFile(t, "a.png", "GIF89a"), "--image", tempFile(t, "b", "GIF89a"), "!say seen").exits(exitOK)
	must.Contain(t, troupe("sessions", "show", "s").exits(exitOK).stdout.String(), "[2 images]")
	troupe("run", "--image", tempFile(t, "notes.png", "text"), "hi").exits(exitUsage, "notes.png", "not a PNG")
	troupe("run", "--image", "missing.png", "hi").exits(exitUsage, "--image", "missing.png")
}

func TestRealWorkspaceMovesAConversation(t *testing.T) {
	troupe, first, second := onBundled(t), t.TempDir(), t.TempDir()
	pwd := func(args ...string) *invocation {
		return troupe(append([]string{"run", "--session", "s", "!bash pwd"}, args...)...)
	}
	pwd("--workspace", first).exits(exitOK, "← "+first)
	pwd().exits(exitOK, "← "+first)

	out := resultsPath(t)
	troupe("batch", tempFile(t, "jobs", inSession("s", "!bash pwd")), "--out", out, "--workspace", second).exits(exitOK)
	must.Contain(t, outcomes(t, out), second)

	must.OK(t, os.Remove(second))
	pwd().exits(exitFailed, second, "--workspace moves the conversation")
	pwd("--workspace", first).exits(exitOK, "← "+first)
}

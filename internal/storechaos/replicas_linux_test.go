package storechaos

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// A countingStore counts the bytes that are read from it.
type countingStore struct {
	*store.Folder
	read atomic.Int64
}

func (s *countingStore) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	return s.ReadFrom(ctx, id, 0)
}

func (s *countingStore) ReadFrom(ctx context.Context, id string, offset int64) (io.ReadCloser, error) {
	log, err := s.Folder.ReadFrom(ctx, id, offset)
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.TeeReader(log, s), log}, nil
}

func (s *countingStore) Write(p []byte) (int, error) {
	s.read.Add(int64(len(p)))
	return len(p), nil
}

func TestReplicasReadOnlyWhatIsNew(t *testing.T) {
	model, shared := dshtest.NewModel(), &countingStore{Folder: store.NewFolder(t.TempDir())}
	t.Cleanup(model.Close)
	cfg := harness.Config{Launch: model.Launch(""), Store: shared, Workspace: t.TempDir()}
	var chats [2]*harness.Session
	for i := range chats {
		h := must.Get(harness.New(cfg))
		t.Cleanup(func() { must.OK(t, h.Close()) })
		chats[i] = h.Session("chat")
	}
	var prompts []string
	for i := range 40 {
		prompts = append(prompts, fmt.Sprint("!fg !say ", i))
		runtest.Expect(t, chats[i%2], prompts[i], fmt.Sprint(i))
	}
	runtest.Expect(t, chats[0], "!recall", strings.Join(prompts, "|"))
	page, _, err := shared.List(t.Context(), "", 1)
	must.OK(t, err)
	must.True(t, shared.read.Load() < page[0].Bytes*3/2, "a log of %d bytes was read about once, in %d", page[0].Bytes, shared.read.Load())

	// A log that was deleted and has outgrown the old one is not taken for its continuation.
	must.OK(t, chats[1].Delete(t.Context()))
	long := "!say " + strings.Repeat("x", int(page[0].Bytes))
	runtest.Answer(t, chats[1], long)
	must.True(t, runtest.Answer(t, chats[0], "!recall").FinalResponse == long, "the model is shown only the new conversation")
}

// Otherwise every replica that is sent a run would keep asking for the lock.
func TestSubmitLeavesABusyConversationToItsHost(t *testing.T) {
	model, dir, workspace, ctx := dshtest.Start(t), t.TempDir(), t.TempDir(), must.Context(t)
	var attempts [2]atomic.Int64
	var replicas [2]*harness.Harness
	for i := range replicas {
		replicas[i] = must.Get(harness.New(harness.Config{
			Launch: model.Launch(dir), Workspace: workspace,
			AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) {
				attempts[i].Add(1)
				return harness.Agent{}, nil
			},
		}))
		t.Cleanup(func() { must.OK(t, replicas[i].Close()) })
	}
	chat := replicas[0].Session("chat")
	must.Get(chat.Submit(ctx, "first", "!hold gate"))
	must.Receive(t, model.Gate("gate").Reached)
	must.Get(replicas[1].Session("chat").Submit(ctx, "first", "!hold gate"))
	must.Get(replicas[1].Session("chat").Submit(ctx, "second", "!say second"))
	must.OK(t, replicas[1].Close())
	must.Equal(t, attempts[1].Load(), 0)

	model.Gate("gate").Open()
	must.Equal(t, must.Get(chat.Attach("second").Wait(ctx)).FinalResponse, "second")
}

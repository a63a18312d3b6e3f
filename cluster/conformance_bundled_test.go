package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// A bundledUnderTest is a local Harness or a cluster client, on the bundled runtime, with room for one run.
type bundledUnderTest struct {
	harness.Runner
	model *dshtest.Model
	store *watchedStore // nil on the state folder
}

// A watchedStore fails while it is down, and counts its reads.
type watchedStore struct {
	store.Store
	down  atomic.Bool
	reads atomic.Int32
}

func (s *watchedStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	if s.down.Load() {
		return nil, errors.New("no answer")
	}
	return s.Store.Lock(ctx, id)
}

func (s *watchedStore) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	s.reads.Add(1)
	return s.Store.Read(ctx, id)
}

// TestRealConformance is TestConformance for what only the bundled runtime can do.
func TestRealConformance(t *testing.T) {
	local := func(t *testing.T, cfg harness.Config) (s bundledUnderTest) {
		s.store = &watchedStore{Store: store.NewFolder(t.TempDir())}
		cfg.Store = s.store
		h := must.Get(harness.New(cfg))
		t.Cleanup(func() { must.OK(t, h.Close()) })
		s.Runner = h
		return s
	}
	shared := func(t *testing.T, cfg harness.Config) bundledUnderTest {
		tc := newTestCluster(t, longTimeouts)
		s := &watchedStore{Store: tc.store(tc.dial(tc.url))}
		cfg.Store = s
		tc.serve(tc.dial(tc.url), cfg)
		return bundledUnderTest{Runner: tc.Client, store: s}
	}
	owned := func(t *testing.T, cfg harness.Config) bundledUnderTest {
		tc := newTestCluster(t, longTimeouts)
		tc.serve(tc.dial(tc.url), cfg)
		return bundledUnderTest{Runner: tc.Client}
	}
	runners := map[string]func(*testing.T, harness.Config) bundledUnderTest{"local": local, "cluster": shared, "cluster with owners": owned}
	for name, test := range bundledConformance {
		for kind, start := range runners {
			t.Run(name+"/"+kind, func(t *testing.T) {
				model := dshtest.Start(t)
				s := start(t, harness.Config{
					Launch: bundledLaunch(t, model, t.TempDir()), MaxRunsPerRuntime: 1, Endpoint: harness.Endpoint{MaxWait: time.Millisecond},
				})
				s.model = model
				test(t, s)
			})
		}
	}
}

func expectKind(t *testing.T, err, target error, kind string) {
	t.Helper()
	must.Is(t, err, target)
	must.Equal(t, harness.ErrorKind(err), kind)
}

var bundledConformance = map[string]func(*testing.T, bundledUnderTest){
	"import and fork before a message": func(t *testing.T, s bundledUnderTest) {
		ctx, chat := must.Context(t), s.Session("chat")
		history := []harness.Message{{Role: "user", Text: "!say old"}, {Role: "assistant", Text: "old"}}
		must.OK(t, chat.Import(ctx, history))
		must.Is(t, chat.Import(ctx, history), harness.ErrInvalid)
		runtest.Expect(t, chat, "!recall", "!say old")
		fork := must.Get(chat.ForkBefore(ctx, must.Get(chat.History(ctx))[2].ID, "fork"))
		must.Equal(t, runtest.Transcript(t, fork), "user: !say old|assistant: old")
		runtest.Expect(t, fork, "!recall", "!say old")
	},
	"history, fork and delete": func(t *testing.T, s bundledUnderTest) {
		ctx, chat := must.Context(t), s.Session("chat")
		must.Equal(t, runtest.Transcript(t, chat), "")
		runtest.Answer(t, chat, "!bash echo hi")
		const turn = "user: !bash echo hi|assistant: |tool: hi|assistant: hi"
		must.Equal(t, runtest.Transcript(t, chat), turn)
		history := must.Get(chat.History(ctx))
		call := history[1].ToolCalls[0]
		must.True(t, call.Name == "bash" && call.ID == history[2].CallID && !history[0].Time.IsZero(), "the history is typed: %+v", history)
		must.Contain(t, call.Arguments, "echo hi")
		must.Equal(t, history[3].Usage, harness.Usage{InputTokens: 10, OutputTokens: 5})

		fork := must.Get(chat.Fork(ctx, "fork"))
		runtest.Expect(t, fork, "!recall", "!bash echo hi")
		must.Equal(t, runtest.Transcript(t, chat), turn)
		for _, id := range []string{"fork", "a\nb"} {
			_, err := chat.Fork(ctx, id)
			expectKind(t, err, harness.ErrInvalid, "invalid")
		}
		_, err := s.Session("unknown").Fork(ctx, "")
		must.Is(t, err, harness.ErrSessionLost)
		_, err = s.Session(strings.Repeat("x", 10_000)).History(ctx)
		must.Is(t, err, harness.ErrInvalid)

		must.OK(t, chat.Delete(ctx))
		must.OK(t, s.Session("unknown").Delete(ctx))
		must.Equal(t, runtest.Transcript(t, chat), "")
		expectAnew(t, chat)
	},

	"listing needs no room": func(t *testing.T, s bundledUnderTest) {
		ctx, ids := must.Context(t), runtest.Numbered("chat", 3)
		for _, id := range ids {
			runtest.Answer(t, s.Session(id), "!say hi")
		}
		running := runtest.Begin(ctx, s, "!hold full")
		must.Receive(t, s.model.Gate("full").Reached)

		page, next, err := s.Sessions(ctx, "", 2)
		must.OK(t, err)
		last, end, err := s.Sessions(ctx, next, 2)
		must.OK(t, err)
		var listed []string
		for _, info := range append(page, last...) {
			must.True(t, info.Bytes > 0 && info.Workspace != "" && !info.Updated.IsZero(), "%+v is filled in", info)
			listed = append(listed, info.ID)
		}
		slices.Sort(listed)
		must.Equal(t, fmt.Sprint(len(page), listed, end), fmt.Sprint(2, ids, ""))
		page, _, err = s.SessionsWithPrefix(ctx, ids[1], "", 2)
		must.OK(t, err)
		must.Equal(t, len(page), 1)
		must.Equal(t, page[0].ID, ids[1])
		_, _, err = s.Sessions(ctx, "not a cursor!", 2)
		must.Is(t, err, harness.ErrInvalid)

		must.Equal(t, runtest.Transcript(t, must.Get(s.Session(ids[0]).Fork(ctx, "fork"))), "user: !say hi|assistant: hi")
		must.OK(t, s.Session("fork").Delete(ctx))
		must.Equal(t, must.Get(s.DeleteIdle(ctx, time.Hour)), 0)
		must.Equal(t, must.Get(s.DeleteIdle(ctx, time.Nanosecond)), 3)
		s.model.Gate("full").Open()
		runtest.ExpectOutcome(t, running, "full")
	},

	"history waits for no turn, and delete does": func(t *testing.T, s bundledUnderTest) {
		chat := s.Session("chat")
		runtest.Answer(t, chat, "!say one")
		running := runtest.Begin(t.Context(), chat, "!hold turn")
		must.Receive(t, s.model.Gate("turn").Reached)
		deleted := make(chan error, 1)
		must.Contain(t, runtest.Transcript(t, chat), "user: !say one|assistant: one")
		go func() { deleted <- chat.Delete(t.Context()) }()
		s.model.Gate("turn").Open()
		runtest.ExpectOutcome(t, running, "turn")
		must.OK(t, must.Receive(t, deleted))
		must.Equal(t, runtest.Transcript(t, s.Session("chat")), "")
	},

	"usage": func(t *testing.T, s bundledUnderTest) {
		err := runtest.Failure(t, s, "!say nothing", harness.WithTokenBudget(0))
		must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "TokenBudget"})
		must.Is(t, err, harness.ErrNotSent)
		must.Equal(t, s.model.Calls("!say nothing"), 0)

		must.Equal(t, runtest.Answer(t, s, "!say reported").Usage.Estimated, false)
		s.model.Handle("!unreported", func(call *harnesstest.ModelCall) {
			call.Stream("no usage")
			call.Send(`{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}`)
			call.Send("[DONE]")
		})
		usage := runtest.Answer(t, s, "!unreported").Usage
		must.True(t, usage.Estimated && usage.Total() > 0, "usage that the server did not report says so: %+v", usage)
	},

	"the model's errors": func(t *testing.T, s bundledUnderTest) {
		for _, c := range []struct {
			status        int
			message, kind string
			target        error
		}{
			{401, "bad key", "auth", harness.ErrAuth},
			{402, "no money", "no_balance", harness.ErrNoBalance},
			{400, "This model's maximum context length is exceeded", "context_overflow", harness.ErrContextOverflow},
			{429, "slow down", "rate_limited", harness.ErrRateLimited},
		} {
			s.model.Handle("!fail", func(call *harnesstest.ModelCall) { call.Fail(c.status, c.message) })
			err := runtest.Failure(t, s, "!fail")
			expectKind(t, err, c.target, c.kind)
			must.As[*harness.TurnError](t, err)
		}
	},

	"a store that is down": func(t *testing.T, s bundledUnderTest) {
		if s.store == nil {
			t.Skip("the Harness has its own store")
		}
		chat := s.Session("chat")
		runtest.Answer(t, chat, "!say one")
		s.store.down.Store(true)
		expectKind(t, runtest.Failure(t, chat, "!say two"), harness.ErrTryAgain, "try_again")
		expectKind(t, chat.Delete(must.Context(t)), harness.ErrTryAgain, "try_again")
		runtest.Expect(t, s, "!say one-shot", "one-shot")
		s.store.down.Store(false)
		runtest.Expect(t, chat, "!recall", "!say one")
	},
}

package bundled_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A spyStore counts what is asked of a store, and lets a test make it fail.
type spyStore struct {
	store.Store
	locks, held, reads, appends atomic.Int64
	down                        atomic.Bool
	// onAppend, if set, is called in place of each append.
	onAppend atomic.Pointer[func(appendIt func() error) error]
}

type spyWriter struct {
	store.Writer
	spy *spyStore
}

func (s *testEnv) spy() *spyStore { return &spyStore{Store: store.NewFolder(s.opts.StateDir)} }

func (s *spyStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	if s.locks.Add(1); s.down.Load() {
		return nil, context.DeadlineExceeded // as a driver's own timeout is
	}
	w, err := s.Store.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	s.held.Add(1)
	return spyWriter{w, s}, nil
}

func (s *spyStore) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	s.reads.Add(1)
	return s.Store.Read(ctx, id)
}

func (w spyWriter) Append(ctx context.Context, entry store.Entry) error {
	w.spy.appends.Add(1)
	if f := w.spy.onAppend.Load(); f != nil {
		return (*f)(func() error { return w.Writer.Append(ctx, entry) })
	}
	return w.Writer.Append(ctx, entry)
}

func (w spyWriter) Unlock(ctx context.Context) error {
	w.spy.held.Add(-1)
	return w.Writer.Unlock(ctx)
}

// log returns what the state folder has stored of a conversation.
func (s *testEnv) log(id string) string {
	log := must.Get(store.NewFolder(s.opts.StateDir).Read(s.t.Context(), id))
	defer func() { must.OK(s.t, log.Close()) }()
	return string(must.Get(io.ReadAll(log)))
}

func TestAnyTurnOnAnyReplica(t *testing.T) {
	s := newSite(t)
	spy := s.spy()
	a, b := s.harness(harness.Config{Store: spy}).Session("chat"), s.harness(harness.Config{}).Session("chat")
	runtest.Answer(t, a, "!say one")
	runtest.Answer(t, a, "!say two")
	must.Equal(t, spy.held.Load(), 0)
	must.Equal(t, spy.reads.Load(), 0)
	must.Equal(t, spy.appends.Load(), 4)
	runtest.Answer(t, b, "!fg !say three")
	runtest.Expect(t, a, "!recall", "!say one|!say two|!fg !say three")
	must.Equal(t, spy.reads.Load(), 1)
}

func TestRacingTurnsTakeTurns(t *testing.T) {
	s := newSite(t)
	spy := s.spy()
	a, b := s.harness(harness.Config{}), s.harness(harness.Config{Store: spy})
	first := runtest.Begin(must.Context(t), a.Session("chat"), "!hold g")
	must.Receive(t, s.Gate("g").Reached)
	waitingRun := func(ctx context.Context, prompt string) <-chan harness.Outcome {
		before := spy.locks.Load()
		outcome := runtest.Begin(ctx, b.Session("chat"), prompt)
		must.Eventually(t, func() bool { return spy.locks.Load() > before })
		return outcome
	}

	ctx, cancel := context.WithCancel(t.Context())
	cancelled := waitingRun(ctx, "!say never")
	cancel()
	must.Is(t, must.Receive(t, cancelled).Err, context.Canceled, harness.ErrNotSent)

	second := waitingRun(must.Context(t), "!recall")
	s.Gate("g").Open()
	runtest.ExpectOutcome(t, first, "g")
	runtest.ExpectOutcome(t, second, "!hold g")

	runtest.Begin(must.Context(t), a.Session("chat"), "!hold never")
	must.Receive(t, s.Gate("never").Reached)
	closed := waitingRun(must.Context(t), "!say never")
	must.OK(t, b.Close())
	err := must.Receive(t, closed).Err
	must.Is(t, err, harness.ErrClosed, harness.ErrNotSent)
	must.NotContain(t, err.Error(), "store")
	must.Equal(t, spy.held.Load(), 0)
}

func TestStoreThatFails(t *testing.T) {
	s := newSite(t)
	spy := s.spy()
	h := s.harness(harness.Config{Store: spy})
	chat := h.Session("chat")
	runtest.Answer(t, chat, "!say one")
	failAppend := func(nth int64, fail func(appendIt func() error) error) {
		var n atomic.Int64
		spy.onAppend.Store(new(func(appendIt func() error) error {
			if n.Add(1) == nth {
				return fail(appendIt)
			}
			return appendIt()
		}))
	}
	tryAgain := func(prompt string) error {
		err := runtest.Failure(t, chat, prompt)
		must.Equal(t, harness.ErrorKind(err), "try_again")
		return err
	}

	spy.down.Store(true)
	must.Is(t, tryAgain("!say down"), harness.ErrNotSent)
	runtest.Expect(t, h, "!say one-shot", "one-shot")
	spy.down.Store(false)

	failAppend(1, func(func() error) error { return errors.New("passing") })
	runtest.Expect(t, chat, "!say two", "two")

	failAppend(1, func(func() error) error { return store.ErrLockLost })
	runtest.MayHaveRun(t, tryAgain("!say fenced"))
	must.Equal(t, s.Calls("!say fenced"), 0)

	failAppend(2, func(func() error) error { return store.ErrLockLost })
	runtest.MayHaveRun(t, tryAgain("!bash touch ran"))
	must.Equal(t, len(must.Get(os.ReadDir(s.workspace))), 0)

	failAppend(2, func(appendIt func() error) error { return errors.Join(appendIt(), store.ErrLockLost) })
	runtest.MayHaveRun(t, tryAgain("!say unacknowledged"))

	runtest.Expect(t, chat, "!recall", "!say one|!say two|!bash touch ran|!say unacknowledged")
	must.Equal(t, h.Stats().Restarts, 0)
	must.Equal(t, spy.held.Load(), 0)
}

func TestLogThatIsRemovedOrDamagedIsLost(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	runtest.Answer(t, h.Session("idle"), "!say one")
	runtest.Answer(t, h.Session("busy"), "!say one")
	busy := runtest.Begin(must.Context(t), h.Session("busy"), "!hold g")
	must.Receive(t, s.Gate("g").Reached)
	must.OK(t, os.RemoveAll(s.opts.StateDir))
	s.Gate("g").Open()
	must.Is(t, must.Receive(t, busy).Err, harness.ErrTryAgain)
	for _, id := range []string{"idle", "busy", "idle"} {
		must.Is(t, runtest.Failure(t, h.Session(id), "!recall"), harness.ErrSessionLost, harness.ErrNotSent)
	}

	must.OK(t, store.WithLock(t.Context(), s.spy(), "damaged", func(w store.Writer) error {
		return w.Append(t.Context(), store.Entry{Data: []byte("private\n"), Time: time.Now()})
	}))
	err := runtest.Failure(t, h.Session("damaged"), "!recall")
	must.Is(t, err, harness.ErrSessionLost, harness.ErrNotSent)
	must.NotContain(t, err.Error(), "private")
	_, err = h.Session("damaged").History(t.Context())
	must.Is(t, err, harness.ErrSessionLost)

	for _, id := range []string{"idle", "damaged"} {
		must.OK(t, h.Session(id).Delete(t.Context()))
		runtest.Expect(t, h.Session(id), "!recall", "nothing")
	}
}

func TestOneShotRunsTouchNoStoreAndNoDisk(t *testing.T) {
	s := newSite(t)
	spy := s.spy()
	h := s.harness(harness.Config{Store: spy})
	result := runtest.Answer(t, h, "!bg !fg !say child")
	must.Contain(t, result.FinalResponse, "child")
	must.Is(t, runtest.Failure(t, h.Session(result.SessionID), "!recall"), harness.ErrSessionLost)
	must.OK(t, h.Close())
	must.Equal(t, spy.locks.Load()+spy.reads.Load(), 0)
	must.Equal(t, fmt.Sprint(must.Get(os.ReadDir(s.opts.StateDir)), must.Get(os.ReadDir(s.workspace))), "[] []")
}

func TestSubagentThatOutlivesItsRunIsStored(t *testing.T) {
	s := newSite(t)
	a, b := s.harness(harness.Config{}), s.harness(harness.Config{})
	runtest.Answer(t, a.Session("alone"), "!bg !hold alone", harness.UntilFirstIdle())
	s.Gate("alone").Open()
	must.Eventually(t, func() bool { return strings.Contains(s.log("alone"), "heard: ") })

	finished := a.Subscribe(func(n harness.Notification) bool { return n.Method == wire.SubagentFinished })
	runtest.Answer(t, a.Session("overtaken"), "!bg !hold overtaken", harness.UntilFirstIdle())
	must.Receive(t, s.Gate("overtaken").Reached)
	runtest.Answer(t, b.Session("overtaken"), "!say elsewhere")
	s.Gate("overtaken").Open()
	must.Get(finished.Next(must.Context(t)))
	runtest.Expect(t, a.Session("overtaken"), "!recall", "!bg !hold overtaken|!say elsewhere")
}

func summary(history []harness.Message) string {
	var lines []string
	for _, m := range history {
		parts := []string{m.Role, ":", m.Text}
		for _, call := range m.ToolCalls {
			parts = append(parts, call.Name)
		}
		lines = append(lines, strings.TrimSpace(strings.Join(parts, "")))
	}
	return strings.Join(lines, "|")
}

func TestHistory(t *testing.T) {
	s := newSite(t)
	s.limitWindow(&windowedModel{window: 20_000})
	chat := s.harness(harness.Config{}).Session("chat")
	must.Equal(t, len(must.Get(chat.History(t.Context()))), 0)
	began := time.Now().Truncate(time.Millisecond)
	runtest.Answer(t, chat, "!say é\x00😀")
	runtest.Answer(t, chat, "!bash echo two")
	must.Is(t, runtest.Failure(t, chat, "!say huge"+filler(25_000)), harness.ErrContextOverflow)
	runtest.Answer(t, chat, "!fg !say three")

	idle := s.harness(harness.Config{})
	history := must.Get(idle.Session("chat").History(t.Context()))
	must.Equal(t, summary(history), "user:!say é\x00😀|assistant:é\x00😀|"+
		"user:!bash echo two|assistant:bash|tool:two|assistant:two|user:!fg !say three|assistant:subagent|tool:three|assistant:three")
	must.Equal(t, history[4].CallID, history[3].ToolCalls[0].ID)
	must.Contain(t, history[3].ToolCalls[0].Arguments, "echo two")
	must.Equal(t, history[1].Usage.OutputTokens, 5)
	must.True(t, !history[0].Time.Before(began), "the first message is from %v", history[0].Time)

	runtest.Answer(t, chat, "!bg !say four")
	users := slices.DeleteFunc(must.Get(chat.History(t.Context())), func(m harness.Message) bool { return m.Role != "user" })
	must.Equal(t, len(users), 4) // the subagent's notice is not a prompt
}

func TestForkAndDelete(t *testing.T) {
	s := newSite(t)
	ctx := must.Context(t)
	a, b := s.harness(harness.Config{}), s.harness(harness.Config{})
	chat := a.Session("chat")
	_, err := chat.Fork(ctx, "early")
	must.Is(t, err, harness.ErrSessionLost)
	runtest.Answer(t, chat, "!fg !say one")
	held := runtest.Begin(ctx, chat, "!hold g")
	must.Receive(t, s.Gate("g").Reached)

	fork := must.Get(chat.Fork(ctx, "fork"))
	runtest.Expect(t, fork, "!recall", "!fg !say one")
	s.Gate("g").Open()
	runtest.ExpectOutcome(t, held, "g")
	must.Equal(t, s.Calls("!hold g"), 1)
	_, err = chat.Fork(ctx, "fork")
	must.Is(t, err, harness.ErrInvalid)

	runtest.Expect(t, b.Session("chat"), "!recall", "!fg !say one|!hold g")
	must.OK(t, chat.Delete(ctx))
	must.Equal(t, len(must.Get(chat.History(ctx))), 0)
	runtest.Expect(t, b.Session("chat"), "!recall", "nothing") // although b had it open
	runtest.Expect(t, chat, "!recall", "!recall")
	runtest.Expect(t, fork, "!recall", "!fg !say one|!recall")
}

func TestListAndDeleteIdle(t *testing.T) {
	s := newSite(t)
	ctx := must.Context(t)
	h := s.harness(harness.Config{})
	runtest.Answer(t, h.Session("recent"), "!say one")
	for _, id := range runtest.Numbered("old", 4) {
		must.OK(t, store.WithLock(ctx, s.spy(), id, func(w store.Writer) error {
			return w.Append(ctx, store.Entry{Data: []byte("\n"), Time: time.Now().Add(-2 * time.Hour)})
		}))
	}
	first, next, err := h.Sessions(ctx, "", 3)
	must.OK(t, err)
	second, next, err := h.Sessions(ctx, next, 3)
	must.Equal(t, fmt.Sprint(len(first), len(second), next == "", err), "3 2 true <nil>")

	must.Equal(t, must.Get(h.DeleteIdle(ctx, time.Hour)), 4)
	left, _, err := h.Sessions(ctx, "", 3)
	must.Equal(t, fmt.Sprint(len(left), left[0].ID, left[0].Workspace, err), fmt.Sprint(1, "recent", s.workspace, nil))

	_, _, err = h.Sessions(ctx, "not a cursor", 3)
	must.Is(t, err, harness.ErrInvalid)
	_, err = h.DeleteIdle(ctx, 0)
	must.Is(t, err, harness.ErrInvalid)
}

// A lockHook is a store that calls before ahead of each Lock.
type lockHook struct {
	store.Store
	before func(id string) error
}

func (s lockHook) Lock(ctx context.Context, id string) (store.Writer, error) {
	if err := s.before(id); err != nil {
		return nil, err
	}
	return s.Store.Lock(ctx, id)
}

// withIdle returns a Harness whose store has n idle conversations, and calls before ahead of each further Lock.
func withIdle(t *testing.T, n int, before func(id string) error) *harness.Harness {
	s := newSite(t)
	for _, id := range runtest.Numbered("old", n) {
		must.OK(t, store.WithLock(t.Context(), s.spy(), id, func(w store.Writer) error {
			return w.Append(t.Context(), store.Entry{Data: []byte("\n"), Time: time.Now().Add(-2 * time.Hour)})
		}))
	}
	return s.harness(harness.Config{Store: lockHook{s.spy(), before}})
}

func TestDeleteIdleGoesOnBesideAConversationThatIsInUse(t *testing.T) {
	ctx := must.Context(t)
	var locks atomic.Int64
	last := make(chan struct{})
	h := withIdle(t, 20, func(string) error {
		switch locks.Add(1) {
		case 1:
			select {
			case <-last:
			case <-ctx.Done():
			}
		case 20:
			close(last)
		}
		return nil
	})
	must.Equal(t, must.Get(h.DeleteIdle(ctx, time.Hour)), 20)
}

func TestDeleteIdleCountsWhatItDeletedBeforeTheStoreFailed(t *testing.T) {
	var locks atomic.Int64
	h := withIdle(t, 20, func(string) error {
		if locks.Add(1) == 5 {
			return errors.New("the disk is broken")
		}
		return nil
	})
	deleted, err := h.DeleteIdle(must.Context(t), time.Hour)
	must.Is(t, err, harness.ErrTryAgain)
	must.Contain(t, err.Error(), "the disk is broken")
	left, _, err := h.Sessions(must.Context(t), "", 20)
	must.OK(t, err)
	must.Equal(t, deleted, 20-len(left))
}

func TestConversationMoves(t *testing.T) {
	s := newSite(t)
	a, b := s.harness(harness.Config{}).Session("chat"), s.harness(harness.Config{}).Session("chat")
	moved := filepath.Join(t.TempDir(), "moved")
	must.OK(t, os.Mkdir(moved, 0o700))
	runtest.Expect(t, a, "!bash pwd", s.workspace+"\n")
	runtest.Expect(t, a, "!fg !bash pwd", moved+"\n", harness.WithWorkingDir(moved))
	must.Contain(t, runtest.Answer(t, a, "!bash touch "+s.workspace+"/old").FinalResponse, "Sandbox.WritePaths")
	runtest.Expect(t, b, "!bash pwd", moved+"\n")

	must.OK(t, os.Remove(moved))
	err := runtest.Failure(t, a, "!bash pwd")
	must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
	must.Contain(t, err.Error(), moved, "WithWorkingDir")
	runtest.Expect(t, a, "!bash pwd", s.workspace+"\n", harness.WithWorkingDir(s.workspace))
	must.Equal(t, len(strings.Split(runtest.Answer(t, b, "!recall").FinalResponse, "|")), 5)
}

func TestStoreIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	_, err := harness.New(harness.Config{Launch: harness.Launch{Command: "dsh"}, Store: store.NewFolder(t.TempDir())})
	must.Is(t, err, errors.ErrUnsupported)
	h := must.Get(harness.New(harness.Config{Launch: harness.Launch{Command: "dsh"}}))
	defer func() { must.OK(t, h.Close()) }()
	_, err = h.Session("chat").History(t.Context())
	must.Is(t, err, errors.ErrUnsupported)
}

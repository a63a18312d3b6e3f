package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// A runnerUnderTest is a local Harness or a cluster client, with room for four runs.
type runnerUnderTest struct {
	harness.Runner
	*monitor
	backend harness.Backend
	close   func() error
}

// TestConformance checks that a local Harness and a cluster client behave alike.
func TestConformance(t *testing.T) {
	spec := nodeSpec{Capacity: 4}
	runners := map[string]func(*testing.T) runnerUnderTest{
		"local": func(t *testing.T) runnerUnderTest {
			monitor := newMonitor(t)
			h := must.Get(harness.New(spec.config(monitor.url)))
			t.Cleanup(func() { must.OK(t, h.Close()) })
			return runnerUnderTest{h, monitor, harness.BackendOf(h), h.Close}
		},
		"cluster": func(t *testing.T) runnerUnderTest {
			tc := newTestCluster(t, longTimeouts)
			tc.node(spec)
			return runnerUnderTest{tc.Client, tc.monitor, cluster.BackendOf(tc.Client), tc.Close}
		},
	}
	cases := maps.Clone(conformance)
	maps.Copy(cases, handlerConformance)
	for name, test := range cases {
		for kind, start := range runners {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				test(t, start(t))
			})
		}
	}
}

var conformance = map[string]func(*testing.T, runnerUnderTest){
	"result": func(t *testing.T, s runnerUnderTest) {
		result := runtest.Answer(t, s, "delegate")
		must.Equal(t, result.FinalResponse, "<child> & co")
		must.Equal(t, result.FinishReason, "completed")
		must.Equal(t, result.Model, "deepseek-flash")
		must.Equal(t, result.Usage, harness.Usage{InputTokens: 30, OutputTokens: 15})
		must.Equal(t, result.Events[len(result.Events)-1].Type, "turn/end")
		for i, event := range result.Events {
			seq, _ := event.Stamp()
			must.Equal(t, seq, int64(i))
		}
		must.True(t, slices.ContainsFunc(result.Notifications, func(n harness.Notification) bool { return n.SessionID != result.SessionID }), "the history has the subagent's notifications")

		bare := runtest.Answer(t, s, "bare", harness.WithoutHistory(), harness.WithBlocks(harness.Text(" and more")))
		must.Equal(t, bare.FinalResponse, "bare and more")
		must.Equal(t, len(bare.Events)+len(bare.Notifications), 0)
	},

	"stream": func(t *testing.T, s runnerUnderTest) {
		var pieces []string
		var seen []harness.Notification
		var result *harness.Result
		for u, err := range s.Stream(must.Context(t), "words one two three") {
			must.OK(t, err)
			if result = u.Result; result == nil {
				seen = append(seen, u.Notification)
			}
			if u.Text != "" {
				pieces = append(pieces, u.Text)
			}
		}
		must.Equal(t, strings.Join(pieces, "|"), "one |two |three")
		must.Equal(t, fmt.Sprint(seen), fmt.Sprint(result.Notifications))
	},

	"stream is live, and leaving it cancels": func(t *testing.T, s runnerUnderTest) {
		for u, err := range s.Stream(must.Context(t), "gate never") {
			must.OK(t, err)
			must.Equal(t, u.Result, nil)
			break
		}
		runtest.Expect(t, s, "next", "next")
	},

	"observer panics": func(t *testing.T, s runnerUnderTest) {
		err := runtest.Failure(t, s, "hi", harness.WithObserver(func(harness.Update) { panic("oops") }))
		must.Equal(t, must.As[*harness.PanicError](t, err).Value, any("oops"))
		runtest.MayHaveRun(t, err)
	},

	"sessions": func(t *testing.T, s runnerUnderTest) {
		ids := []string{"a", "a.b", "a.*", "a.>", "a b", ".", "$SYS.x", "../x", strings.Repeat("x", 240)}
		for _, id := range ids {
			must.Equal(t, runtest.Answer(t, s.Session(id), fmt.Sprintf("to %.9s", id)).SessionID, id)
		}
		for _, id := range ids {
			runtest.Expect(t, s.Session(id), fmt.Sprintf("recall %.9s", id), fmt.Sprintf("to %.9s", id))
		}
	},

	"a session's runs take turns": func(t *testing.T, s runnerUnderTest) {
		chat := s.Session("")
		first := s.hold(chat, "first")
		second := runtest.Begin(t.Context(), chat, "recall")
		runtest.Expect(t, s, "meanwhile", "meanwhile")
		s.open("first")
		runtest.ExpectOutcome(t, first, "gate first")
		runtest.ExpectOutcome(t, second, "gate first")
	},

	"a session never starts anew": func(t *testing.T, s runnerUnderTest) {
		must.OK(t, s.Session("never ran").Close(must.Context(t)))
		must.Is(t, runtest.Failure(t, s.Session("unknown"), "hi", harness.MustResume()), harness.ErrSessionLost, harness.ErrNotSent)
		oneShot := runtest.Answer(t, s, "one").SessionID
		must.Is(t, runtest.Failure(t, s.Session(oneShot), "two"), harness.ErrSessionLost, harness.ErrNotSent)
		runtest.Answer(t, s.Session("chat"), "three")
		must.OK(t, s.Session("chat").Close(must.Context(t)))
		must.Is(t, runtest.Failure(t, s.Session("chat"), "four"), harness.ErrSessionLost, harness.ErrNotSent)
	},

	"only the bundled runtime has a store": func(t *testing.T, s runnerUnderTest) {
		_, err := s.Session("chat").History(must.Context(t))
		must.Is(t, err, errors.ErrUnsupported)
		_, _, err = s.Sessions(must.Context(t), "", 1)
		must.Is(t, err, errors.ErrUnsupported)
	},

	"fan-out": func(t *testing.T, s runnerUnderTest) {
		prompts := runtest.Numbered("prompt", 100)
		for i, outcome := range s.RunAll(must.Context(t), prompts) {
			must.OK(t, outcome.Err)
			must.Equal(t, outcome.Result.FinalResponse, prompts[i])
		}
	},

	"bad input": func(t *testing.T, s runnerUnderTest) {
		for _, err := range []error{
			runtest.Failure(t, s, " "), runtest.Failure(t, s, "\xff"), runtest.Failure(t, s.Session("a\r\nb"), "hi"), runtest.Failure(t, s, "hi", harness.WithTokenBudget(-1)),
		} {
			must.Is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		}
		must.Is(t, runtest.Failure(t, s, "hi", harness.WithTokenBudget(1)), errors.ErrUnsupported, harness.ErrNotSent)
	},

	"failed turn": func(t *testing.T, s runnerUnderTest) {
		result, err := s.Run(must.Context(t), "refuse")
		must.Equal(t, *must.As[*harness.TurnError](t, err), harness.TurnError{Kind: "error", Code: "AUTH", Status: 401, Message: "bad key"})
		must.Equal(t, result.FinishReason, "error")
	},

	"crash": func(t *testing.T, s runnerUnderTest) {
		result, err := s.Run(must.Context(t), "crash")
		closed := must.As[*harness.TransportClosedError](t, err)
		must.Equal(t, closed.ExitCode, 3)
		must.Equal(t, closed.Stderr, "last words")
		must.Equal(t, result.FinalResponse, "so far")
		runtest.MayHaveRun(t, err)
		runtest.Expect(t, s, "next", "next")
	},

	"cancel": func(t *testing.T, s runnerUnderTest) {
		ctx, cancel := context.WithCancel(t.Context())
		running := runtest.Begin(ctx, s, "gate never")
		s.await("never", 1)
		cancel()
		outcome := must.Receive(t, running)
		must.Is(t, outcome.Err, context.Canceled)
		runtest.MayHaveRun(t, outcome.Err)
		must.True(t, outcome.Result != nil, "a cancelled run has a partial result")

		result, err := s.Run(ctx, "too late")
		must.Is(t, err, context.Canceled, harness.ErrNotSent)
		must.Equal(t, result, nil)
	},

	"deadline while full": func(t *testing.T, s runnerUnderTest) {
		for _, name := range []string{"a", "b", "c", "d"} {
			s.hold(s, name)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := s.Run(ctx, "no room")
		must.Is(t, err, context.DeadlineExceeded, harness.ErrNotSent)
		s.open("a")
		runtest.Expect(t, s, "room", "room")
		must.Equal(t, s.ranOn("no room"), 0)
	},

	"close": func(t *testing.T, s runnerUnderTest) {
		running := s.hold(s, "never")
		must.OK(t, s.close())
		err := must.Receive(t, running).Err
		must.Is(t, err, harness.ErrClosed)
		runtest.MayHaveRun(t, err)
		must.Is(t, runtest.Failure(t, s, "too late"), harness.ErrClosed, harness.ErrNotSent)
		must.OK(t, s.Session("chat").Close(must.Context(t)))
	},
}

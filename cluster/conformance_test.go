package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
)

// A subject is a Runner with room for four runs.
type subject struct {
	harness.Runner
	*stage
	close func() error
}

// TestConformance holds a local harness and a cluster's client to the same behaviour.
func TestConformance(t *testing.T) {
	spec := nodeSpec{Capacity: 4}
	subjects := map[string]func(*testing.T) subject{
		"local": func(t *testing.T) subject {
			stage := newStage(t)
			h := must(harness.New(spec.config(stage.url)))
			t.Cleanup(func() { check(t, h.Close()) })
			return subject{h, stage, h.Close}
		},
		"cluster": func(t *testing.T) subject {
			w := newWorld(t, steady)
			w.node(spec)
			return subject{w.Client, w.stage, w.Close}
		},
	}
	for name, test := range conformance {
		for kind, start := range subjects {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				test(t, start(t))
			})
		}
	}
}

var conformance = map[string]func(*testing.T, subject){
	"result": func(t *testing.T, s subject) {
		result := answer(t, s, "delegate")
		equal(t, result.FinalResponse, "<child> & co")
		equal(t, result.FinishReason, "completed")
		equal(t, result.Usage, harness.Usage{InputTokens: 30, OutputTokens: 15})
		equal(t, result.Events[len(result.Events)-1].Type, "turn/end")
		for i, event := range result.Events {
			seq, _ := event.Stamp()
			equal(t, seq, int64(i))
		}
		equal(t, slices.ContainsFunc(result.Notifications, func(n harness.Notification) bool { return n.SessionID != result.SessionID }), true)

		bare := answer(t, s, "bare", harness.WithoutHistory(), harness.WithBlocks(harness.Text(" and more")))
		equal(t, bare.FinalResponse, "bare and more")
		equal(t, len(bare.Events)+len(bare.Notifications), 0)
	},

	"stream": func(t *testing.T, s subject) {
		var pieces []string
		var seen []harness.Notification
		var result *harness.Result
		for u, err := range s.Stream(patience(t), "words one two three") {
			check(t, err)
			if result = u.Result; result == nil {
				seen = append(seen, u.Notification)
			}
			if u.Text != "" {
				pieces = append(pieces, u.Text)
			}
		}
		equal(t, strings.Join(pieces, "|"), "one |two |three")
		equal(t, fmt.Sprint(seen), fmt.Sprint(result.Notifications))
	},

	"stream is live, and leaving it cancels": func(t *testing.T, s subject) {
		for u, err := range s.Stream(patience(t), "gate never") {
			check(t, err)
			equal(t, u.Result, nil)
			break
		}
		expect(t, s, "next", "next")
	},

	"observer panics": func(t *testing.T, s subject) {
		err := failure(t, s, "hi", harness.WithObserver(func(harness.Update) { panic("oops") }))
		equal(t, as[*harness.PanicError](t, err).Value, any("oops"))
		mayHaveRun(t, err)
	},

	"sessions": func(t *testing.T, s subject) {
		ids := []string{"a", "a.b", "a.*", "a.>", "a b", ".", "$SYS.x", "../x", strings.Repeat("x", 240)}
		for _, id := range ids {
			equal(t, answer(t, s.Session(id), fmt.Sprintf("to %.9s", id)).SessionID, id)
		}
		for _, id := range ids {
			expect(t, s.Session(id), fmt.Sprintf("recall %.9s", id), fmt.Sprintf("to %.9s", id))
		}
	},

	"a session's runs take turns": func(t *testing.T, s subject) {
		chat := s.Session("")
		first := s.hold(chat, "first")
		second := begin(t.Context(), chat, "recall")
		expect(t, s, "meanwhile", "meanwhile")
		s.open("first")
		expectOutcome(t, first, "gate first")
		expectOutcome(t, second, "gate first")
	},

	"a session never starts anew": func(t *testing.T, s subject) {
		check(t, s.Session("never ran").Close(patience(t)))
		is(t, failure(t, s.Session("unknown"), "hi", harness.MustResume()), harness.ErrSessionLost, harness.ErrNotSent)
		oneShot := answer(t, s, "one").SessionID
		is(t, failure(t, s.Session(oneShot), "two"), harness.ErrSessionLost, harness.ErrNotSent)
		answer(t, s.Session("chat"), "three")
		check(t, s.Session("chat").Close(patience(t)))
		is(t, failure(t, s.Session("chat"), "four"), harness.ErrSessionLost, harness.ErrNotSent)
	},

	"fan-out": func(t *testing.T, s subject) {
		prompts := numbered("job", 100)
		for i, outcome := range s.RunAll(patience(t), prompts) {
			check(t, outcome.Err)
			equal(t, outcome.Result.FinalResponse, prompts[i])
		}
	},

	"bad input": func(t *testing.T, s subject) {
		for _, err := range []error{
			failure(t, s, " "), failure(t, s, "\xff"), failure(t, s.Session("a\r\nb"), "hi"), failure(t, s, "hi", harness.WithTokenBudget(-1)),
		} {
			is(t, err, harness.ErrInvalid, harness.ErrNotSent)
		}
		is(t, failure(t, s, "hi", harness.WithTokenBudget(1)), errors.ErrUnsupported, harness.ErrNotSent)
	},

	"failed turn": func(t *testing.T, s subject) {
		result, err := s.Run(patience(t), "refuse")
		equal(t, *as[*harness.TurnError](t, err), harness.TurnError{Kind: "error", Code: "AUTH", Status: 401, Message: "bad key"})
		equal(t, result.FinishReason, "error")
	},

	"crash": func(t *testing.T, s subject) {
		result, err := s.Run(patience(t), "crash")
		closed := as[*harness.TransportClosedError](t, err)
		equal(t, closed.ExitCode, 3)
		equal(t, closed.Stderr, "last words")
		equal(t, result.FinalResponse, "so far")
		mayHaveRun(t, err)
		expect(t, s, "next", "next")
	},

	"cancel": func(t *testing.T, s subject) {
		ctx, cancel := context.WithCancel(t.Context())
		running := begin(ctx, s, "gate never")
		s.await("never", 1)
		cancel()
		outcome := receive(t, running)
		is(t, outcome.Err, context.Canceled)
		mayHaveRun(t, outcome.Err)
		equal(t, outcome.Result != nil, true)

		result, err := s.Run(ctx, "too late")
		is(t, err, context.Canceled, harness.ErrNotSent)
		equal(t, result, nil)
	},

	"deadline while full": func(t *testing.T, s subject) {
		for _, name := range []string{"a", "b", "c", "d"} {
			s.hold(s, name)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := s.Run(ctx, "no room")
		is(t, err, context.DeadlineExceeded, harness.ErrNotSent)
		s.open("a")
		expect(t, s, "room", "room")
		equal(t, s.ranOn("no room"), 0)
	},

	"close": func(t *testing.T, s subject) {
		running := s.hold(s, "never")
		check(t, s.close())
		err := receive(t, running).Err
		is(t, err, harness.ErrClosed)
		mayHaveRun(t, err)
		is(t, failure(t, s, "too late"), harness.ErrClosed, harness.ErrNotSent)
		check(t, s.Session("chat").Close(patience(t)))
	},
}

package harness_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func writeStdout(text string) { _, _ = os.Stdout.WriteString(text) }

// endTurn sends the end of a turn, for scripts that do not return.
func endTurn(t *harnesstest.Turn) {
	t.Event(wire.EventTurnEnd, map[string]any{"reason": map[string]string{"kind": "completed"}})
	harnesstest.Notify(wire.SessionStatus, map[string]string{"sessionId": t.SessionID, "status": "idle"})
}

var (
	_ = verb("answer-then-exit", func(t *harnesstest.Turn, _ string) {
		t.Say(slices.Repeat([]string{"x"}, 2000)...)
		endTurn(t)
		os.Exit(0)
	})
	_ = verb("close-stdout", func(*harnesstest.Turn, string) {
		_ = os.Stdout.Close()
		select {}
	})
	_ = verb("flood-stderr", func(*harnesstest.Turn, string) {
		mebibyte := bytes.Repeat([]byte("x"), 1<<20)
		for range 100 {
			_, _ = os.Stderr.Write(mebibyte)
		}
		fmt.Fprint(os.Stderr, "end")
		os.Exit(1)
	})
	_ = verb("noise", func(t *harnesstest.Turn, _ string) {
		writeStdout("secret banner\n\n\r\nnull\n[1]\n" + `{"id":999,"result":{}}` + "\n")
		line := `{"method":"session.event","params":{"sessionId":"` + t.SessionID + `","event":{"type":"assistant/message","data":{"message":{"content":[{"type":"text","text":"世界"}]}}}}}` + "\r\n"
		for i := range len(line) {
			writeStdout(line[i : i+1])
		}
	})
	_ = verb("large", func(t *harnesstest.Turn, _ string) { t.Say(strings.Repeat("x", 20<<20)) })
	_ = verb("endless", func(*harnesstest.Turn, string) {
		for piece := strings.Repeat("x", 1<<16); ; {
			writeStdout(piece)
		}
	})
	_ = verb("subagent-cycle", func(t *harnesstest.Turn, statuses string) {
		for _, pair := range [][2]string{{t.SessionID, "a"}, {"a", "b"}, {"b", "a"}, {"b", t.SessionID}, {"b", "b"}} {
			harnesstest.Notify(wire.SubagentStarted, map[string]string{"parentSessionId": pair[0], "childSessionId": pair[1]})
		}
		for status := range strings.FieldsSeq(statuses) {
			harnesstest.Notify(wire.SessionStatus, map[string]string{"sessionId": "b", "status": status})
		}
		t.Say("done")
	})

	// mishandlesPrompts refuses a prompt, ignores it or sends no receipt for it, as the prompt's text asks.
	mishandlesPrompts = harnesstest.Register("mishandlesPrompts", harnesstest.Runtime{Intercept: func(_ string, params json.RawMessage) (any, error) {
		switch {
		case bytes.Contains(params, []byte("no receipt")):
			return map[string]string{"messageId": "m"}, nil
		case bytes.Contains(params, []byte("refuse")):
			return nil, errors.New("no")
		case bytes.Contains(params, []byte("ignore")):
			select {}
		}
		return nil, harnesstest.ErrServe
	}})

	// stopsReading answers the handshake, and reads only the start of what follows.
	stopsReading = harnesstest.Register("stopsReading", harnesstest.Runtime{Boot: func() {
		must.Get(os.Stdin.Read(make([]byte, 4096)))
		writeStdout(`{"id":1,"result":{"serverInfo":{"name":"stopsReading","version":"1"}}}` + "\n")
		must.Get(os.Stdin.Read(make([]byte, 1)))
		writeStdout(`{"id":1,"method":"gate","params":"reading"}` + "\n")
		time.Sleep(time.Hour)
	}})
)

// withShortGraces shortens the shutdown ladder, for processes that will not exit by themselves.
func withShortGraces(cfg harness.Config) harness.Config {
	cfg.ShutdownTimeout, cfg.EOFGrace, cfg.TermGrace = time.Millisecond, time.Millisecond, time.Millisecond
	return cfg
}

func TestWholeTurnBeforeExit(t *testing.T) {
	r := newRig(t, harness.Config{Limits: harness.Limits{ReadAheadBytes: 1}})
	var text strings.Builder
	result := runtest.Answer(t, r, "answer-then-exit", harness.WithObserver(func(u harness.Update) {
		if text.Len() == 0 && u.Text != "" {
			r.next(messages.LifecycleFailure) // block the observer until the process has exited
		}
		text.WriteString(u.Text)
	}))
	must.Equal(t, len(result.FinalResponse)+text.Len(), 4000)
}

func TestClosedStdoutFailsTheRuntime(t *testing.T) {
	r := newRig(t, harness.Config{})
	must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "close-stdout"))
	must.Equal(t, r.next(messages.LifecycleRung).Rung, "shutdown")
	runtest.Expect(t, r, "hi", "hi")
}

func TestRuntimeStopsReading(t *testing.T) {
	r := newRig(t, withShortGraces(harness.Config{Launch: stopsReading.Launch()}))
	ctx, cancel := context.WithCancel(t.Context())
	stuck := runtest.Begin(ctx, r, strings.Repeat("x", 4<<20))
	must.Receive(t, r.gate("reading").reached)
	behind := runtest.Begin(ctx, r, "behind")
	r.until(func(s harness.Stats) bool { return s.Runtimes[0].Runs == 2 })
	cancel()

	err := must.Receive(t, stuck).Err
	must.Is(t, err, context.Canceled)
	runtest.MayHaveRun(t, err)
	must.Is(t, must.Receive(t, behind).Err, context.Canceled, harness.ErrNotSent)
	must.OK(t, r.Close())
	r.next(messages.LifecycleExit)
}

func TestQuietRuntimeIsNotRestarted(t *testing.T) {
	r := newRig(t, harness.Config{Launch: probed.Launch(), ProbeAfter: time.Millisecond})
	probes := r.Subscribe(func(n harness.Notification) bool { return n.Method == "probed" })
	thinking := r.hold(must.Context(t), r, "g")
	for range 3 {
		must.Get(probes.Next(must.Context(t)))
	}
	r.open("g")
	runtest.ExpectOutcome(t, thinking, "g")
	must.Equal(t, r.Stats().Restarts, 0)
}

var probed = harnesstest.Register("probed", harnesstest.Runtime{Turn: obey, Intercept: func(method string, _ json.RawMessage) (any, error) {
	if method == "troupe/ping" {
		harnesstest.Notify("probed", nil)
	}
	return nil, harnesstest.ErrServe
}})

func TestStderrFlood(t *testing.T) {
	tail := must.As[*harness.TransportClosedError](t, runtest.Failure(t, newRig(t, harness.Config{}), "flood-stderr")).Stderr
	must.Equal(t, len(tail), 64<<10)
	must.True(t, strings.HasSuffix(tail, "xend"), "the error has the end of stderr (it ends in %q)", tail[len(tail)-10:])
}

func TestNoiseOnStdout(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	r := newRig(t, harness.Config{Logger: zap.New(core)})
	runtest.Expect(t, r, "noise", "世界")
	must.OK(t, r.Close())
	must.Equal(t, logs.FilterMessageSnippet("skipped").FilterField(zap.Int("skipped", 5)).Len(), 1)
	must.NotContain(t, fmt.Sprint(logs.All()), "secret")
}

func TestFrameLimit(t *testing.T) {
	r := newRig(t, withShortGraces(harness.Config{Launch: noDeltas.Launch()}))
	must.Equal(t, len(runtest.Answer(t, r, "large").FinalResponse), 20<<20)

	unrelated := r.hold(must.Context(t), r, "never")
	for _, err := range []error{runtest.Failure(t, r, "endless"), must.Receive(t, unrelated).Err} {
		must.As[*harness.TransportClosedError](t, err)
		must.Equal(t, *must.As[*harness.LimitError](t, err), harness.LimitError{Limit: "Limits.FrameBytes", Max: 64 << 20})
	}
	runtest.Expect(t, r, "hi", "hi")
}

func TestHistoryLimit(t *testing.T) {
	chat := newRig(t, harness.Config{Limits: harness.Limits{HistoryBytes: 20_000}}).Session("")
	long := "words " + strings.Repeat("a ", 200)
	must.Equal(t, must.As[*harness.LimitError](t, runtest.Failure(t, chat, long)).Limit, "Limits.HistoryBytes")
	must.Equal(t, len(runtest.Answer(t, chat, long, harness.WithoutHistory()).FinalResponse), 400)
}

func TestRefusalsAndTimeoutsLeakNothing(t *testing.T) {
	r := newRig(t, harness.Config{Launch: mishandlesPrompts.Launch()})
	must.OK(t, r.Start(must.Context(t)))
	shortTimeout := newRig(t, harness.Config{Launch: mishandlesPrompts.Launch(), RequestTimeout: 5 * time.Millisecond, RecycleAfter: -1})
	must.OK(t, shortTimeout.Start(must.Context(t)))
	before := runtime.NumGoroutine()

	for _, outcome := range r.RunAll(must.Context(t), slices.Repeat([]string{"refuse"}, 1000)) {
		must.As[*harness.RPCError](t, outcome.Err)
	}
	for _, outcome := range shortTimeout.RunAll(must.Context(t), slices.Repeat([]string{"ignore", "no receipt"}, 500)) {
		must.As[*harness.RequestTimeoutError](t, outcome.Err)
	}
	must.Eventually(t, func() bool { // retry until the response arrives in time, so that it is the receipt that times out
		return strings.Contains(runtest.Failure(t, shortTimeout, "no receipt").Error(), "the receipt of")
	})
	must.Equal(t, shortTimeout.Stats().Runtimes[0].Runs, 0)
	must.Eventually(t, func() bool { return runtime.NumGoroutine() <= before })
}

func TestFaultyCallbacksAffectOnlyTheirOwnCaller(t *testing.T) {
	r := newRig(t, harness.Config{Limits: harness.Limits{BacklogBytes: 20_000}})
	unread := r.Subscribe(nil)
	panicking := r.Subscribe(func(harness.Notification) bool { panic("filter") })
	chat := r.Session("")

	once := func(act func()) harness.RunOption {
		act = sync.OnceFunc(act)
		return harness.WithObserver(func(harness.Update) { act() })
	}
	runtest.Expect(t, chat, "outer", "outer", once(func() { runtest.Expect(t, chat, "inner", "inner") }))
	must.Equal(t, must.As[*harness.PanicError](t, runtest.Failure(t, chat, "hi", once(func() { panic("observer") }))).Value, any("observer"))

	blocked := runtest.Failure(t, chat, "words "+strings.Repeat("a ", 200), once(func() { runtest.Expect(t, chat, "next", "next") }))
	must.Equal(t, must.As[*harness.LimitError](t, blocked).Limit, "Limits.BacklogBytes")

	for range 2 {
		_, err := panicking.Next(must.Context(t))
		must.As[*harness.PanicError](t, err)
	}
	next := int64(0)
	for n, err := range unread.All(must.Context(t)) {
		if err != nil {
			must.As[*harness.LimitError](t, err)
		} else if seq, at := n.Event.Stamp(); !at.IsZero() {
			must.Equal(t, seq, next)
			next++
		}
	}
	must.True(t, next > 0, "a subscription that overflowed still delivers the events that it had queued")
	must.Is(t, runtest.Failure(t, r, "gate never", once(func() { must.OK(t, r.Close()) })), harness.ErrClosed)
}

func TestSubagentsThatFormACycleOrNeverFinish(t *testing.T) {
	r := newRig(t, harness.Config{SubagentGrace: time.Millisecond})
	runtest.Expect(t, r, "subagent-cycle", "done")
	result, err := r.Run(must.Context(t), "subagent-cycle running idle")
	must.Contain(t, must.As[*harness.ProtocolError](t, err).Reason, "never reported finished")
	must.Equal(t, result.FinalResponse, "done")
}

func TestTimedOutPromptKeepsItsSessionBusy(t *testing.T) {
	r := newRig(t, harness.Config{Launch: late.Launch(), RequestTimeout: time.Second})
	chat := r.Session("s")
	must.As[*harness.RequestTimeoutError](t, must.Receive(t, r.hold(must.Context(t), chat, "A")).Err)
	b := r.enqueue(must.Context(t), chat, "B")
	r.open("A")
	must.Equal(t, must.Receive(t, b).Result.Usage.Total(), 15)
}

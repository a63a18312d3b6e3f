package harness_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func states(s harness.Stats) string {
	var all []string
	for _, runtime := range s.Runtimes {
		all = append(all, fmt.Sprint(runtime.State, ":", runtime.Runs))
	}
	return fmt.Sprint(all)
}

func TestRuntimesStartWithLoad(t *testing.T) {
	r := newRig(t, harness.Config{Runtimes: 3})
	for range 5 {
		runtest.Answer(t, r, "one at a time")
	}
	must.Equal(t, states(r.Stats()), "[ready:0 idle:0 idle:0]")
	r.hold(t.Context(), r, "g")
	r.hold(t.Context(), r, "g")
	r.until(func(s harness.Stats) bool { return states(s) == "[ready:2 ready:0 idle:0]" })

	must.OK(t, r.Start(must.Context(t)))
	for range 4 {
		r.hold(t.Context(), r, "g")
	}
	must.Equal(t, states(r.Stats()), "[ready:2 ready:2 ready:2]")
}

func TestSessionsKeepTheirRuntimeAndFailuresDoNotSpread(t *testing.T) {
	r := newRig(t, harness.Config{Runtimes: 2, Restart: harness.RestartPolicy{MinBackoff: time.Hour}})
	must.OK(t, r.Start(must.Context(t)))
	all := r.Subscribe(func(n harness.Notification) bool { return n.Status() == "idle" })
	a, b := runtest.Answer(t, r.Session("a"), "pid").FinalResponse, runtest.Answer(t, r.Session("b"), "pid").FinalResponse
	must.Equal(t, a+" "+b, fmt.Sprint(r.Stats().Runtimes[0].PID, r.Stats().Runtimes[1].PID))
	must.Equal(t, must.Get(all.Next(must.Context(t))).SessionID+must.Get(all.Next(must.Context(t))).SessionID, "ab")

	must.As[*harness.TransportClosedError](t, runtest.Failure(t, r.Session("a"), "crash"))
	runtest.Expect(t, r.Session("b"), "pid", b)
	runtest.Expect(t, r, "pid", b)
	r.next(messages.LifecycleBackoff)
	must.Equal(t, states(r.Stats()), "[backoff:0 ready:0]")
}

func TestQueueOrderAndLimit(t *testing.T) {
	r := newRig(t, harness.Config{MaxRunsPerRuntime: 1, Limits: harness.Limits{QueuedRuns: 4}})
	replies := r.Subscribe(func(n harness.Notification) bool { return n.Event.Type == wire.EventAssistantMessage })
	r.hold(must.Context(t), r.Session("a"), "0")
	for i, on := range []runtest.Runner{r, r.Session("a"), r.Session("b"), r.Session("a")} {
		r.enqueue(must.Context(t), on, fmt.Sprint(i+1))
	}
	must.Is(t, runtest.Failure(t, r, "one too many"), harness.ErrOverloaded, harness.ErrNotSent)
	r.open("0")
	for i := range 5 {
		message, _ := must.Get(replies.Next(must.Context(t))).Event.AssistantMessage()
		must.Equal(t, message.Text, fmt.Sprint(i))
	}
}

// peakProcesses closes r, and returns the most runtime processes that it had at one time.
func peakProcesses(t *testing.T, r *testHarness) (most int) {
	t.Helper()
	must.OK(t, r.Close())
	now := 0
	for event := range r.events.All(must.Context(t)) {
		now += map[messages.LifecycleKind]int{messages.LifecycleStart: 1, messages.LifecycleExit: -1}[event.Kind]
		most = max(most, now)
	}
	must.Equal(t, now, 0)
	return most
}

func TestRecycling(t *testing.T) {
	r := newRig(t, harness.Config{RecycleAfter: 10, MaxRunsPerRuntime: 4})
	idles := r.Subscribe(func(n harness.Notification) bool { return n.Status() == "idle" })
	slow := r.hold(must.Context(t), r, "slow")
	served := map[string]int{}
	var last *harness.Result
	for range 49 {
		last = runtest.Answer(t, r, "pid")
		served[last.FinalResponse]++
		must.Equal(t, must.Get(idles.Next(must.Context(t))).SessionID, last.SessionID)
	}
	must.Equal(t, fmt.Sprint(slices.Sorted(maps.Values(served))), "[9 10 10 10 10]")
	must.Equal(t, r.Stats().Runtimes[0].State, messages.StateDraining)
	r.open("slow")
	runtest.ExpectOutcome(t, slow, "slow")
	must.Is(t, runtest.Failure(t, r.Session(last.SessionID), "recall"), harness.ErrSessionLost)

	for _, outcome := range r.RunAll(must.Context(t), slices.Repeat([]string{"hi"}, 100)) {
		must.OK(t, outcome.Err)
	}
	must.Equal(t, r.Stats().Restarts, 0)
	most := peakProcesses(t, r)
	must.True(t, most <= 4, "at most 4 processes ran at once (got %d)", most)
}

func TestConversationsSurviveRecyclingInFewProcesses(t *testing.T) {
	r := newRig(t, harness.Config{RecycleAfter: 3})
	oneShots := map[string]int{}
	for i := range 10 {
		runtest.Answer(t, r.Session(fmt.Sprint("chat-", i)), fmt.Sprint(i))
		for range 3 {
			oneShots[runtest.Answer(t, r, "pid").FinalResponse]++
		}
	}
	must.Equal(t, slices.Max(slices.Collect(maps.Values(oneShots))), 3) // open sessions did not stop the recycling
	for i := range 10 {
		chat := r.Session(fmt.Sprint("chat-", i))
		runtest.Expect(t, chat, "recall", fmt.Sprint(i))
		must.OK(t, chat.Close(must.Context(t)))
	}
	r.until(func(s harness.Stats) bool { return len(s.Runtimes) == 1 })
	must.Is(t, runtest.Failure(t, r.Session("chat-0"), "recall"), harness.ErrSessionLost)
	most := peakProcesses(t, r)
	must.True(t, most <= 4, "at most 4 processes ran at once (got %d)", most)
}

func TestFanOutIsLazy(t *testing.T) {
	r := newRig(t, harness.Config{})
	var pulled atomic.Int64
	endless := func(yield func(string) bool) {
		for i := 0; yield(map[bool]string{true: "gate never", false: fmt.Sprint(i)}[i == 0]); i++ {
			pulled.Add(1)
		}
	}
	received := int64(0)
	for outcome := range r.FanOut(must.Context(t), endless, harness.WithParallel(4)) {
		must.OK(t, outcome.Err)
		must.Equal(t, outcome.Result.FinalResponse, fmt.Sprint(outcome.Index))
		if received++; received == 50 {
			break
		}
		ahead := pulled.Load() - received
		must.True(t, ahead <= 4, "FanOut reads at most 4 prompts ahead of its outcomes (got %d)", ahead)
	}
	must.Equal(t, r.Stats().Unanswered, 0)
}

func TestFanOutYieldsWhileItsInputBlocks(t *testing.T) {
	r := newRig(t, harness.Config{})
	more := make(chan string, 1)
	defer close(more)
	more <- "first"
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var seen []string
	for outcome := range r.FanOut(ctx, func(yield func(string) bool) {
		for prompt := range more {
			if !yield(prompt) {
				return
			}
		}
	}) {
		seen = append(seen, fmt.Sprint(outcome.Index, harness.ErrorKind(outcome.Err)))
		cancel()
	}
	must.Equal(t, fmt.Sprint(seen), "[0ok 1canceled]")
}

func TestFanOutPropagatesAPanicInItsInput(t *testing.T) {
	r := newRig(t, harness.Config{})
	defer func() { must.Equal(t, recover(), any("input")) }()
	for range r.FanOut(must.Context(t), func(func(string) bool) { panic("input") }) {
		t.Error("FanOut yielded an outcome, though its input gave no prompt")
	}
}

func TestRunAllReportsEveryPrompt(t *testing.T) {
	r := newRig(t, harness.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-r.gate("g").reached; cancel() }()
	var seen []string
	for _, outcome := range r.RunAll(ctx, []string{"a", "", "gate g", "b", "c"}, harness.WithParallel(1)) {
		seen = append(seen, fmt.Sprint(outcome.Index, harness.ErrorKind(outcome.Err), errors.Is(outcome.Err, harness.ErrNotSent)))
	}
	must.Equal(t, fmt.Sprint(seen), "[0okfalse 1invalidtrue 2canceledfalse 3canceledtrue 4canceledtrue]")
}

func TestCallersGiveUpHoweverManyRuntimesFail(t *testing.T) {
	r := newRig(t, harness.Config{Launch: flakyLaunch(t, "refuse", 1000), Runtimes: 4, Restart: harness.RestartPolicy{MaxBackoff: 1}})
	must.As[*harness.RPCError](t, runtest.Failure(t, r, "hi"))
}

func TestAbandonedRunsStillUseCapacity(t *testing.T) {
	r := newRig(t, harness.Config{Runtimes: 2, MaxRunsPerRuntime: 1})
	ctx, cancel := context.WithCancel(t.Context())
	abandoned := r.hold(ctx, r.Session("pins"), "never")
	cancel()
	must.Receive(t, abandoned)
	runtest.Expect(t, r, "hi", "hi")
}

func TestFanOutWaitsForRoom(t *testing.T) {
	r := newRig(t, harness.Config{Runtimes: 2, Limits: harness.Limits{QueuedRuns: 100}})
	prompts := runtest.Numbered("job", 1000)
	for i, outcome := range r.RunAll(must.Context(t), prompts) {
		must.OK(t, outcome.Err)
		must.Equal(t, outcome.Result.FinalResponse, prompts[i])
	}
}

func TestFanOutTakesAPromptOnlyWhenItCanStartIt(t *testing.T) {
	r := newRig(t, harness.Config{})
	queue := make(chan string, 3)
	for _, prompt := range []string{"gate g", "second", "third"} {
		queue <- prompt
	}
	leftWhileRunning := make(chan int, 1)
	go func() {
		<-r.gate("g").reached
		leftWhileRunning <- len(queue)
		r.open("g")
	}()
	for range r.FanOut(must.Context(t), func(yield func(string) bool) {
		for yield(<-queue) {
			continue
		}
	}, harness.WithParallel(1)) {
		break
	}
	must.Equal(t, must.Receive(t, leftWhileRunning), 2)
	must.Equal(t, len(queue), 2) // leaving the loop lost no prompt either
}

func TestRoomFollowsTheRuntimes(t *testing.T) {
	r := newRig(t, harness.Config{MaxRunsPerRuntime: 2})
	rooms := harness.BackendOf(r.Harness).Room()
	expect := func(want messages.Room) {
		t.Helper()
		must.Equal(t, must.Get(rooms.Next(must.Context(t))), want)
	}
	expect(messages.Room{Runs: 2})
	ctx, cancel := context.WithCancel(t.Context())
	r.hold(ctx, r, "g")
	expect(messages.Room{Ready: true, Runs: 2})
	cancel() // this runtime cannot cancel, so the run keeps its room
	expect(messages.Room{Ready: true, Runs: 1})
	r.open("g")
	expect(messages.Room{Ready: true, Runs: 2})
	must.OK(t, r.Close())
	expect(messages.Room{})
	_, err := rooms.Next(must.Context(t))
	must.Is(t, err, harness.ErrClosed)
}

package actors_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// A bundledTrial is a series of hosts on one store, and the runs that they have been sent.
type bundledTrial struct {
	*rapid.T
	*world
	cfg     harness.Config
	host    *harness.Harness
	runs    []*bundledRun
	steered map[string]string // the session of each message that Steer accepted
	pending sync.WaitGroup
}

type bundledRun struct {
	prompt, session string
	cancel          context.CancelFunc
	done            chan struct{}
	result          *harness.Result
	err             error
}

// Whatever the interleaving: each run ends, with its own answer or an error that the faults explain; no payment
// is made twice; the history denies none that was made, and has every answer and all steering; nothing leaks.
func TestAnyInterleavingOnBundled(t *testing.T) {
	launch := must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), APIKey: "test", BaseURL: "http://127.0.0.1:1"}))
	workspace := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) { // it fails if a goroutine remains
			tr := &bundledTrial{T: t, world: newWorld(), steered: map[string]string{}}
			tr.cfg = harness.Config{
				Launch: launch, Workspace: workspace, Endpoint: harness.Endpoint{HTTPClient: &http.Client{Transport: tr.world}},
				MaxRunsPerRuntime: rapid.IntRange(1, 4).Draw(t, "runs"), SessionIdle: 20 * time.Second,
			}
			tr.check()
		})
	})
}

func (tr *bundledTrial) check() {
	tr.startHost()
	defer func() {
		tr.openGates()
		_ = tr.host.Close()
		tr.pending.Wait()
		time.Sleep(time.Minute) // for the timers of hosts that have closed
	}()
	for range rapid.IntRange(1, 120).Draw(tr.T, "steps") {
		if tr.act(); rapid.IntRange(0, 3).Draw(tr.T, "settle") > 0 {
			synctest.Wait()
		}
	}
	tr.openGates()
	time.Sleep(5 * time.Minute)
	for _, run := range tr.runs {
		select {
		case <-run.done:
		default:
			tr.Fatalf("%s hangs", run.prompt)
		}
	}
	tr.checkRuns(tr.histories())
}

func (tr *bundledTrial) startHost() {
	tr.cfg.Store = tr.store.connect()
	tr.host = must.Get(harness.New(tr.cfg))
}

func (tr *bundledTrial) act() {
	pick, host := rapid.IntRange(0, 11).Draw(tr.T, "pick"), tr.host
	session := []string{"a", "b", "a", ""}[pick%4]
	actions := []string{"go on", "prompt", "go on", "go on", "go on", "steer", "cancel", "go on", "time", "close session", "fail append", "close", "crash"}
	switch action := rapid.SampledFrom(actions).Draw(tr.T, "action"); action {
	case "prompt":
		tr.prompt(session, rapid.SampledFrom([]string{"pay", "foreground", "background", "say"}).Draw(tr.T, "work"))
	case "go on":
		tr.openGate(pick)
	case "steer":
		text := fmt.Sprint("steering ", len(tr.steered))
		if session != "" && tr.steer(session, text) {
			tr.steered[text] = session
		} else {
			tr.steered[text] = ""
		}
	case "cancel":
		if len(tr.runs) > 0 {
			tr.runs[max(0, len(tr.runs)-1-pick/4)].cancel()
		}
	case "time":
		time.Sleep(30 * time.Millisecond << pick)
	case "close session":
		tr.pending.Go(func() { _ = host.Session(session).Close(context.Background()) })
	case "fail append":
		tr.store.failNextAppend(pick%2 == 0)
	case "close", "crash":
		if action == "crash" {
			tr.store.fence()
		}
		tr.pending.Go(func() { _ = host.Close() })
		tr.startHost()
	}
}

func (tr *bundledTrial) steer(session, text string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return tr.host.Session(session).Steer(ctx, text) == nil
}

func (tr *bundledTrial) prompt(session, work string) *bundledRun {
	ctx, cancel := context.WithCancel(context.Background())
	run := &bundledRun{prompt: fmt.Sprint(work, " p", len(tr.runs)), session: session, cancel: cancel, done: make(chan struct{})}
	tr.runs = append(tr.runs, run)
	start := tr.host.Run
	if session != "" {
		start = tr.host.Session(session).Run
	}
	tr.pending.Go(func() {
		defer close(run.done)
		defer cancel()
		run.result, run.err = start(ctx, run.prompt, harness.WithAgent(tr.agent))
	})
	return run
}

// histories has a new host take one more turn of each conversation.
func (tr *bundledTrial) histories() map[string][]harness.Message {
	_ = tr.host.Close()
	tr.store.heal()
	tr.startHost()
	histories := map[string][]harness.Message{}
	for _, session := range []string{"a", "b"} {
		run := tr.prompt(session, "say")
		if <-run.done; run.err != nil {
			tr.Fatalf("%s does not go on: %v", session, run.err)
		}
		histories[session] = must.Get(tr.host.Session(session).History(context.Background()))
	}
	return histories
}

func (tr *bundledTrial) checkRuns(histories map[string][]harness.Message) {
	for _, violation := range tr.violations {
		tr.Fatal(violation)
	}
	for text, session := range tr.steered {
		if n := count(histories[session], text); session != "" && n != 1 {
			tr.Fatalf("%q was accepted, and is stored %d times", text, n)
		}
	}
	for _, run := range tr.runs {
		work, key, _ := strings.Cut(run.prompt, " ")
		history, made := histories[run.session], tr.ledger[key]
		prompts, isStored := count(history, run.prompt), run.session != ""
		switch kind := harness.ErrorKind(run.err); {
		case !slices.Contains([]string{"ok", "canceled", "closed", "try_again"}, kind):
			tr.Fatalf("%s ended with %s: %v", run.prompt, kind, run.err)
		case made > 1 || prompts > 1:
			tr.Fatalf("%s paid %d times, and is stored %d times", run.prompt, made, prompts)
		case errors.Is(run.err, harness.ErrNotSent) && made+prompts > 0:
			tr.Fatalf("%s ran, but got %v", run.prompt, run.err)
		case run.err == nil && (run.result.FinalResponse != "answer "+key || work != "say" && made == 0):
			tr.Fatalf("%s paid %d times, and got %q", run.prompt, made, run.result.FinalResponse)
		case run.err == nil && isStored && (prompts == 0 || count(history, "answer "+key) == 0):
			tr.Fatalf("%s was answered, but is not stored with its answer", run.prompt)
		}
		result := resultOf(history, key)
		admits := result == "paid" || strings.Contains(result, "outcome unknown") || strings.HasPrefix(result, "started subagent")
		if isStored && made == 1 && !admits || made == 0 && result == "paid" {
			tr.Fatalf("%s paid %d times, but the history says %q", run.prompt, made, result)
		}
	}
}

func count(history []harness.Message, text string) (n int) {
	for _, m := range history {
		if m.Text == text {
			n++
		}
	}
	return n
}

// resultOf returns the result of the call of that id, if the history has both.
func resultOf(history []harness.Message, id string) string {
	called := false
	for _, m := range history {
		called = called || slices.ContainsFunc(m.ToolCalls, func(call wire.ToolCall) bool { return call.ID == id })
		if called && m.CallID == id {
			return m.Text
		}
	}
	return ""
}

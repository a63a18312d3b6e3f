package submitted_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/store"
)

var seed = flag.Int64("seed", 1, "chooses how long each step takes, and the appends at which some faults come")

// A scenario is a run that must come to the same end wherever it is interrupted.
type scenario struct {
	replies []calls
	people  bool // approve refunds, but for the item "refused", and answer questions
	typed   bool
	steered bool // once a call has started
	window  int
	hooked  bool // its tools are Parallel, and each call goes through a hook
}

var scenarios = map[string]scenario{
	"tools":     {replies: []calls{{use("pay", "a"), use("book", "b")}, {use("pay", "c")}}},
	"approvals": {people: true, replies: []calls{{use("refund", "a"), use("refund", "refused"), use("book", "b")}}},
	"question":  {people: true, replies: []calls{{question("colour")}}},
	"typed":     {typed: true, replies: []calls{{background(calls{use("pay", "a")})}}},
	"steering":  {steered: true, replies: []calls{{use("pay", "a")}}},
	"summaries": {window: 3000, replies: []calls{{use("scan", "a")}, {use("scan", "b")}, {use("scan", "c")}}},
	"subagents": {replies: []calls{{foreground(calls{use("pay", "a")}), foreground(calls{use("book", "b")}), background(calls{use("pay", "c")})}}},
	"hooks":     {hooked: true, people: true, replies: []calls{{use("pay", "a"), foreground(calls{question("size")}), use("book", "b"), use("refund", "c")}}},
	"nested":    {people: true, replies: []calls{{background(calls{foreground(calls{use("refund", "a")}), background(calls{use("pay", "b")})})}}},
}

// A fault ends a replica's work at an append.
type fault struct {
	strike   func(w *world, r *replica, appendIt func() error) error
	graceful bool  // it cuts no tool short
	skips    int64 // how many appends it leaves out after each, to keep the test quick
}

var faults = map[string]fault{
	"dies before": {strike: func(_ *world, r *replica, _ func() error) error {
		r.cut()
		return store.ErrLockLost
	}},
	"dies after": {strike: func(_ *world, r *replica, appendIt func() error) error {
		defer r.cut()
		return errors.Join(appendIt(), store.ErrLockLost)
	}},
	"loses its lock after": {skips: 3, strike: func(_ *world, r *replica, appendIt func() error) error {
		defer r.cut()
		return appendIt()
	}},
	"closes": {skips: 3, strike: func(_ *world, r *replica, appendIt func() error) error {
		go r.Close() //nolint:errcheck // the world closes it again
		return appendIt()
	}},
	"shuts down": {graceful: true, skips: 3, strike: func(w *world, r *replica, appendIt func() error) error {
		go r.Shutdown(w.ctx) //nolint:errcheck // the ledger shows whether it has waited
		return appendIt()
	}},
}

func TestRunSurvivesAFaultAtEveryAppend(t *testing.T) {
	for name, s := range scenarios {
		for faultName, f := range faults {
			t.Run(name+"/"+faultName, func(t *testing.T) {
				t.Parallel()
				// The last round has too few appends for its fault, and so has none.
				for nth, struck := 1+*seed%(f.skips+1), true; struck && !t.Failed(); nth += f.skips + 1 {
					t.Run(fmt.Sprint(nth), func(t *testing.T) {
						simulate(t, func(_ *testing.T, w *world) { struck = s.play(w, f, nth) })
					})
				}
			})
		}
	}
}

// play runs the scenario with a fault at the nth append, and at times another soon after. It reports whether the first came.
func (s scenario) play(w *world, f fault, nth int64) bool {
	t := w.t
	defer func() {
		if t.Failed() {
			t.Logf("the log:\n%s", w.db.row("chat").log)
		}
	}()
	w.random, w.window = rand.New(rand.NewPCG(uint64(*seed), uint64(nth))), s.window
	w.pieceTakes = 50 * time.Millisecond
	if s.people {
		w.leaveToPeople()
	}
	if s.hooked {
		w.agent.Tools = []harness.Tool{w.tool("pay").Parallel(), w.tool("refund").Parallel(), w.tool("book").Idempotent().Parallel(), harness.Subagent}
		w.agent.AroundModel = func(ctx context.Context, call harness.ModelCall, next func(context.Context, harness.ModelCall) (harness.ModelReply, error)) (harness.ModelReply, error) {
			call.Stream = true
			return next(ctx, call)
		}
		w.agent.AroundTool = func(ctx context.Context, _ harness.ToolRequest, next func(context.Context) (string, error)) (string, error) {
			return next(ctx)
		}
	}
	var appends atomic.Int64
	var faulty func(*replica, *harness.Config)
	strikesAt := []int64{nth, nth + 1 + w.random.Int64N(30)}
	faulty = func(r *replica, _ *harness.Config) {
		r.onAppend = func(appendIt func() error) error {
			if !slices.Contains(strikesAt, appends.Add(1)) {
				return appendIt()
			}
			defer w.replica(faulty)
			return f.strike(w, r, appendIt)
		}
	}
	var opts []harness.RunOption
	if s.typed {
		opts = append(opts, harness.WithSchema(json.RawMessage(`{"type":"object","required":["total"]}`)))
	}
	front, prompts := w.frontEnd(), []string{script(s.replies...)}
	w.submit(w.replica(faulty), prompts[0], opts...)

	var steering sync.WaitGroup
	if s.steered {
		steering.Go(func() {
			w.until(func() bool { return bytes.Contains(w.db.row("chat").log, []byte(`"tool/call"`)) })
			if err := front.chat.Steer(w.ctx, "hurry"); err == nil {
				prompts = append(prompts, "hurry")
			} else if !errors.Is(err, harness.ErrNoRun) {
				t.Error(err)
			}
		})
	}
	live := follow(w, front.run)
	steering.Wait()
	result := w.succeeds(front.run)
	time.Sleep(2 * lease) // in which a second outcome or a repeated call would come

	checkLedger(w, s.replies, f.graceful || appends.Load() < nth)
	checkRequests(w)
	checkStore(w)
	checkUsage(w, result)
	stored, replies := w.texts(front, "user"), w.texts(front, "assistant")
	checkUpdates(w, live, w.updates(front.run, 0), replies)
	must.True(t, slices.Equal(stored, prompts), "no prompt is added or lost: %q", stored)
	must.Equal(t, result.FinalResponse, replies[len(replies)-1])
	must.Equal(t, string(result.Value) == typedAnswer, s.typed)
	if f.graceful { // or a long result may be missing
		must.Equal(t, bytes.Contains(w.db.row("chat").log, []byte("replaced by this summary")), s.window > 0)
	}
	return appends.Load() >= nth
}

// follow returns a run's updates as they come, and makes the decisions that it waits for, one at a time.
func follow(w *world, run *harness.RunHandle) (live []harness.Update) {
	for after := int64(0); after == 0 || live[after-1].Result == nil; after = int64(len(live)) {
		for update, err := range run.Updates(w.ctx, after) {
			if suspended, ok := errors.AsType[*harness.SuspendedError](err); ok {
				err, update.Result = decide(w, run, suspended), nil
			}
			must.OK(w.t, err)
			live = append(live, update)
		}
	}
	return live
}

func decide(w *world, run *harness.RunHandle, suspended *harness.SuspendedError) error {
	if len(suspended.Approvals) == 0 {
		asked := suspended.Questions[0]
		return run.Answer(w.ctx, asked.CallID, []harness.Answer{{ID: asked.Questions[0].ID, Custom: "green"}})
	}
	approval := suspended.Approvals[0]
	return run.Decide(w.ctx, approval.CallID, !strings.Contains(approval.Arguments, "refused"), "too much")
}

// checkLedger compares the effects of a script's calls with what the model was told of them.
func checkLedger(w *world, replies []calls, graceful bool) {
	for _, c := range slices.Concat(replies...) {
		var in struct{ Item, Prompt string }
		must.OK(w.t, json.Unmarshal([]byte(c.Arguments), &in))
		t, told, effects := w.t, w.resultOf(c), w.effects(in.Item)
		switch {
		case in.Prompt != "":
			var inner []calls
			must.OK(t, json.Unmarshal([]byte(in.Prompt[1:]), &inner))
			must.NotContain(t, told, "Error")
			checkLedger(w, inner, graceful)
		case in.Item == "":
			must.Contain(t, told, "green")
		case in.Item == "refused":
			must.Contain(t, told, "did not approve", "too much")
			must.Equal(t, len(effects), 0)
		case c.Name == "book" && !graceful:
			must.Equal(t, told, "done")
			must.True(t, !slices.ContainsFunc(effects, func(e effect) bool { return e.Call != effects[0].Call }), "%v has one key: %v", c, effects)
			must.True(t, effects[len(effects)-1].finished, "the last call of %v has finished", c)
		case strings.HasPrefix(told, "done") || graceful:
			must.True(t, len(effects) == 1 && effects[0].finished, "%v has run once and whole: %v", c, effects)
			must.Contain(t, told, "done")
		default:
			must.Contain(t, told, "outcome unknown")
			must.True(t, len(effects) <= 1, "%v has run at most once: %v", c, effects)
		}
	}
}

// checkRequests checks that the model is asked nothing, and told nothing, because of a fault alone.
func checkRequests(w *world) {
	for _, request := range locked(w, func() []history { return w.requests }) {
		must.True(w.t, request[len(request)-1].Text != "accepted", "the model is not asked again after its typed answer")
		heard := map[string]bool{}
		for _, m := range request {
			if strings.HasPrefix(m.Text, "Subagent ") {
				must.True(w.t, strings.Contains(m.Text, "has finished") && !heard[m.Text], "a subagent finishes, once: %s", m.Text)
				heard[m.Text] = true
			}
		}
	}
}

// checkStore checks that the run has one outcome, has left nothing to do, and repeated no call that had a result.
func checkStore(w *world) {
	row := w.db.row("chat")
	must.Equal(w.t, bytes.Count(row.log, []byte(`{"type":"run/ended"`)), 1)
	must.True(w.t, row.inboxRevision == "" && !row.suspended && row.holder == nil, "the conversation is at rest")
	for _, e := range w.effects("b") {
		_, rest, _ := bytes.Cut(row.log, fmt.Appendf(nil, `"toolCallId":%q`, e.CallID))
		must.NotContain(w.t, string(rest), fmt.Sprintf(`"callId":%q,"name"`, e.CallID))
	}
}

// checkUsage checks that every stored reply is counted, and nothing that the model did not write.
func checkUsage(w *world, result *harness.Result) {
	log := w.db.row("chat").log
	stored := bytes.Count(log, []byte(`{"type":"assistant/message"`)) + bytes.Count(log, []byte(`{"type":"compaction/`))
	got := result.Usage.OutputTokens
	must.True(w.t, got >= stored*outputTokens && got <= w.modelCalls()*outputTokens, "%d tokens fit %d replies of %d calls", got, stored, w.modelCalls())
}

// checkUpdates compares those that came live with those that come later, and with the history's replies.
func checkUpdates(w *world, live, later []harness.Update, replies []string) {
	t := w.t
	must.Equal(t, len(live), len(later))
	open := map[string]bool{} // by call
	for i, u := range live {
		must.Equal(t, u.Seq, int64(i+1))
		must.Equal(t, string(u.Notification.Params), string(later[i].Notification.Params))
		if u.ToolCall != nil {
			_, isRepeat := open[u.ToolCall.ID]
			must.True(t, !isRepeat, "%v is announced once", u.ToolCall)
			open[u.ToolCall.ID] = true
		} else if u.ToolResult != nil {
			must.True(t, open[u.ToolResult.CallID], "%v follows its call, once", u.ToolResult)
			open[u.ToolResult.CallID] = false
		}
	}
	for id, isOpen := range open {
		must.True(t, !isOpen, "%s has a result", id)
	}
	text, reasoning := shown(live)
	must.Equal(t, text, strings.Join(replies, ""))
	must.Equal(t, reasoning, strings.Repeat("Hm. ", len(replies)))
}

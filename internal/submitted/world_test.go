package submitted_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const day = 24 * time.Hour

// A world is a database, a model and tools that replicas share, on a simulated clock.
// Its conversation is "chat", and its run is "run".
type world struct {
	t     *testing.T
	ctx   context.Context // its deadline turns a hang into a failure
	db    *database
	model *harnesstest.Model

	// A test may change these before it starts a replica.
	pieceTakes, toolTakes time.Duration
	window                int
	answer                func(*harnesstest.ModelCall)
	agent                 harness.Agent
	agentFor              func(context.Context, harness.RunInfo) (harness.Agent, error)

	mu       sync.Mutex
	random   *rand.Rand
	replicas []*replica
	ledger   map[string][]effect // by item
	told     map[call]string     // each call's result, as the model got it
	requests []history
}

// An effect is one time that a tool has run.
type effect struct {
	harness.Call
	finished bool
}

// simulate runs test in a world of its own. It fails if a goroutine outlasts the replicas.
func simulate(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	w := &world{
		db: &database{rows: map[string]*row{}}, pieceTakes: 100 * time.Millisecond, toolTakes: 300 * time.Millisecond,
		random: rand.New(rand.NewPCG(0, 0)), ledger: map[string][]effect{}, told: map[call]string{},
	}
	w.answer = w.reply
	w.model = harnesstest.NewModel(func(c *harnesstest.ModelCall) { w.answer(c) })
	defer w.model.Close()
	w.agent.Tools = []harness.Tool{w.tool("pay"), w.tool("refund"), w.tool("book").Idempotent(), w.tool("scan"), harness.Subagent}
	w.agentFor = func(context.Context, harness.RunInfo) (harness.Agent, error) { return w.agent, nil }
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		w.t, w.ctx = t, ctx
		defer w.close()
		test(t, w)
	})
}

func (w *world) close() {
	synctest.Wait()
	for _, r := range locked(w, func() []*replica { return w.replicas }) {
		must.OK(w.t, r.Close())
	}
	time.Sleep(time.Minute) // for the tools and the timers that are left
}

func locked[T any](w *world, read func() T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return read()
}

func sleep(ctx context.Context, d time.Duration) (whole bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

type order struct {
	Item string `json:"item"`
}

// tool returns one that has its effect at once, and then takes a while. The result of "scan" is long.
func (w *world) tool(name string) harness.Tool {
	return harness.NewTool(name, "", func(ctx context.Context, in order) (string, error) {
		info, _ := harness.CallInfo(ctx)
		i := locked(w, func() int {
			w.ledger[in.Item] = append(w.ledger[in.Item], effect{Call: info})
			return len(w.ledger[in.Item]) - 1
		})
		if !sleep(ctx, w.vary(w.toolTakes)) {
			return "", ctx.Err()
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.ledger[in.Item][i].finished = true; name == "scan" {
			return "done" + strings.Repeat(" word", 700), nil
		}
		return "done", nil
	})
}

func (w *world) effects(item string) []effect {
	return locked(w, func() []effect { return slices.Clone(w.ledger[item]) })
}

func (w *world) resultOf(c call) string { return locked(w, func() string { return w.told[c] }) }

func (w *world) modelCalls() int { return locked(w, func() int { return len(w.requests) }) }

// until waits until a condition holds.
func (w *world) until(holds func() bool) {
	for !holds() && w.ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

func (w *world) untilStarted(item string) { w.until(func() bool { return len(w.effects(item)) > 0 }) }

// leaveToPeople has refunds and questions wait for a person.
func (w *world) leaveToPeople() {
	w.agent.OnApproval = func(_ context.Context, a harness.Approval) (bool, error) {
		if a.ToolName == "refund" {
			return false, harness.ErrSuspend
		}
		return true, nil
	}
	w.agent.OnQuestion = func(context.Context, string, []harness.Question) ([]harness.Answer, error) {
		return nil, harness.ErrSuspend
	}
}

type replica struct {
	*harness.Harness
	*connection
	chat *harness.Session
	run  *harness.RunHandle
}

// replica starts a Harness that works on submitted runs. Each change is made to it first.
func (w *world) replica(changes ...func(*replica, *harness.Config)) *replica {
	r := &replica{connection: &connection{database: w.db}}
	cfg := harness.Config{
		Launch: w.model.Launch(""), Store: r.connection, AgentFor: w.agentFor,
		Endpoint: harness.Endpoint{HTTPClient: &http.Client{Transport: pipeTransport{w.model}}, ContextWindow: w.window},
	}
	for _, change := range changes {
		change(r, &cfg)
	}
	r.Harness = must.Get(harness.New(cfg))
	r.chat = r.Session("chat")
	r.run = r.chat.Attach("run")
	w.mu.Lock()
	w.replicas = append(w.replicas, r)
	w.mu.Unlock()
	_ = r.Start(w.ctx) // a fault may close it at once
	return r
}

// frontEnd starts a Harness that works on no submitted run.
func (w *world) frontEnd() *replica {
	return w.replica(func(_ *replica, cfg *harness.Config) { cfg.AgentFor = nil })
}

func (w *world) submit(r *replica, prompt string, opts ...harness.RunOption) {
	w.t.Helper()
	_, err := r.chat.Submit(w.ctx, "run", prompt, opts...)
	must.OK(w.t, err)
}

func (w *world) succeeds(run *harness.RunHandle) *harness.Result {
	w.t.Helper()
	result, err := run.Wait(w.ctx)
	must.OK(w.t, err)
	return result
}

func (w *world) failure(run *harness.RunHandle) error {
	w.t.Helper()
	_, err := run.Wait(w.ctx)
	must.True(w.t, err != nil && w.ctx.Err() == nil, "the run fails by itself: %v", err)
	return err
}

func (w *world) suspends(run *harness.RunHandle) *harness.SuspendedError {
	w.t.Helper()
	return must.As[*harness.SuspendedError](w.t, w.failure(run))
}

// updates returns all those of a run that is to succeed.
func (w *world) updates(run *harness.RunHandle, after int64) (all []harness.Update) {
	w.t.Helper()
	for update, err := range run.Updates(w.ctx, after) {
		must.OK(w.t, err)
		all = append(all, update)
	}
	return all
}

// shown returns what a reader of the updates has left on the screen.
func shown(updates []harness.Update) (text, reasoning string) {
	for _, u := range updates {
		text = text[:len(text)-u.Retracted] + u.Text
		reasoning = reasoning[:len(reasoning)-u.RetractedReasoning] + u.Reasoning
	}
	return text, reasoning
}

// texts returns the conversation's messages that have a role.
func (w *world) texts(r *replica, role string) (texts []string) {
	for _, m := range must.Get(r.chat.History(w.ctx)) {
		if m.Role == role {
			texts = append(texts, m.Text)
		}
	}
	return texts
}

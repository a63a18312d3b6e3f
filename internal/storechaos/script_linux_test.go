package storechaos

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/troupe/troupe/harness/harnesstest"
)

const (
	verb, subagentVerb = "!turn", "!pay"
	paid, unknown      = "paid", "outcome unknown" // in a payment's result
	keyHeader          = "Call-Key"
)

// A work is what a turn does before it answers.
type work int

const (
	onlyAnswers      work = iota
	paysItself            // twice, in one reply
	paysInForeground      // through a subagent
	paysInBackground
	kindsOfWork
)

type plan struct {
	work      work
	limit     time.Duration // if set, the turn's deadline
	submitted bool
	terms     terms
	// If set, these are called before the model and the bank answer.
	duringModelCall func(Request)
	duringPayment   func()
}

func fixed(p plan) func(int) plan { return func(int) plan { return p } }

var plainPlan = fixed(plan{})

// randomPlan gives one turn in five a deadline, of up to about as long as a turn takes.
func randomPlan(n int) plan {
	rng := rand.New(rand.NewPCG(*seed, 2+uint64(n)))
	p := plan{work: work(rng.IntN(int(kindsOfWork)))}
	if rng.IntN(5) == 0 {
		p.limit = 1 + time.Duration(rng.Int64N(int64(2*time.Millisecond)<<rng.IntN(8)))
	}
	return p
}

type payment struct {
	Key string `json:"key"`
}

// payments returns the keys of the turn's payments. Each is also the id of the root's call that leads to it.
func (t *turn) payments() []string {
	n := strings.TrimPrefix(t.Prompt, verb+" ")
	switch t.work {
	case onlyAnswers:
		return nil
	case paysItself:
		return []string{n + "-a", n + "-b"}
	default:
		return []string{n + "-a"}
	}
}

func answerTo(prompt string) string { return "answer to " + prompt }

// serveModel is the model's script for a root.
func (r *record) serveModel(call *harnesstest.ModelCall) {
	var saw, heard []string // heard has the results and outcomes since the prompt
	var prompt string
	var step int
	var noticed bool
	for _, m := range call.Messages {
		switch step++; {
		case m.Role == "user" && strings.HasPrefix(m.Text, verb):
			prompt, saw, heard, step, noticed = m.Text, append(saw, m.Text), nil, 0, false
		case m.Role == "user": // a subagent's outcome, which History leaves out
			heard, noticed = append(heard, m.Text), true
		case m.Role == "tool":
			saw, heard = append(saw, m.Text), append(heard, m.Text)
		case m.Role != "system":
			saw = append(saw, m.Text)
		}
	}
	r.mu.Lock()
	t := r.turns[prompt]
	t.steps, t.saw = append(t.steps, step), saw
	calls := len(t.steps)
	t.noteHost(call.Messages[0].Text)
	r.mu.Unlock()
	if t.duringModelCall != nil {
		t.duringModelCall(t.Request)
	}
	switch {
	case step == 0 && t.work != onlyAnswers:
		for i, key := range t.payments() {
			name, arguments := "pay", fmt.Sprintf(`{"key":%q}`, key)
			if t.work != paysItself {
				name, arguments = "subagent", fmt.Sprintf(`{"prompt":"%s %s","run_in_background":%t}`, subagentVerb, key, t.work == paysInBackground)
			}
			call.Send(fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{"index":%d,"id":%q,"function":{"name":%q,"arguments":%q}}]}}]}`, i, key, name, arguments))
		}
		call.Finish("tool_calls")
	case t.work == paysInBackground && !noticed:
		call.Say("waiting in " + prompt)
	case t.submitted: // each of its model calls would give another answer
		call.Say(strings.Join(append([]string{fmt.Sprint(answerTo(prompt), " in call ", calls)}, heard...), separator))
	default:
		call.Say(answerTo(prompt))
	}
}

func serveSubagent(call *harnesstest.ModelCall) {
	if results := call.ToolResults(); len(results) > 0 {
		call.Say(results[0])
		return
	}
	call.CallTool("pay", fmt.Sprintf(`{"key":%q}`, strings.TrimPrefix(call.Prompt(), subagentVerb+" ")))
}

// serveBank enters a payment in the ledger.
func (r *record) serveBank(_ http.ResponseWriter, request *http.Request) {
	key, err := io.ReadAll(request.Body)
	if err != nil {
		return // its host was killed
	}
	n, _, _ := strings.Cut(string(key), "-")
	r.mu.Lock()
	r.ledger[string(key)] = append(r.ledger[string(key)], request.Header.Get(keyHeader))
	t := r.turns[verb+" "+n]
	t.notePayment(string(key))
	r.mu.Unlock()
	if t.duringPayment != nil {
		t.duringPayment()
	}
}

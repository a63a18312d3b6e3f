// Package dshtest gives tests a scripted model on loopback, and the official runtimes to run on it.
package dshtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/troupe/troupe/harness/harnesstest"
)

// A Model is a scripted server, for either API, that obeys the conversation's latest
// user message that starts with "!":
//
//	!say TEXT        reply TEXT, word by word
//	!bash COMMAND    call bash, then reply with its output
//	!tool NAME JSON  the same for any tool
//	!fg PROMPT       the same for a subagent; on dsh, its answer is the reply of a later turn
//	!bg PROMPT       start a background subagent; reply "heard: ..." to its notice
//	!recall          reply with the earlier commands, joined by "|", or "nothing"
//	!hold GATE       wait at the gate before the first byte, then reply GATE
//	!drip GATE       send a first delta, wait at the gate, then finish
//	!loop            call bash for ever
//	!effort          reply with the request's reasoning effort
//	!cap             stop at the token cap
//	!401             refuse the key
//
// Without such a message it replies "ok". Every call uses 10 input and 5 output tokens.
type Model struct {
	*harnesstest.Model

	mu        sync.Mutex
	gates     map[string]*Gate
	calls     map[string]int
	scripts   map[string]func(*harnesstest.ModelCall) // by verb
	intercept func(*harnesstest.ModelCall) (handled bool)
}

// A Gate holds model calls until the test opens it.
type Gate struct {
	Reached chan struct{} // closes when a call waits at it
	Left    chan struct{} // closes when the runtime cancels a call that waits at it
	Open    func()

	opened       chan struct{}
	reach, leave func()
}

// NewModel starts a Model.
func NewModel() *Model {
	m := &Model{gates: map[string]*Gate{}, calls: map[string]int{}, scripts: map[string]func(*harnesstest.ModelCall){}}
	m.Model = harnesstest.NewModel(m.serve)
	return m
}

// Handle adds a command, such as "!flaky". script gets every call whose latest
// command has that verb, also those that report a tool's result.
func (m *Model) Handle(verb string, script func(*harnesstest.ModelCall)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.scripts[verb] = script
}

// Intercept has intercept see every call first, in place of any earlier one. Calls that it handles are not counted.
func (m *Model) Intercept(intercept func(*harnesstest.ModelCall) (handled bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercept = intercept
}

// Gate returns the gate of that name.
func (m *Model) Gate(name string) *Gate {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.gates[name] == nil {
		g := &Gate{Reached: make(chan struct{}), Left: make(chan struct{}), opened: make(chan struct{})}
		closer := func(c chan struct{}) func() { return sync.OnceFunc(func() { close(c) }) }
		g.reach, g.leave, g.Open = closer(g.Reached), closer(g.Left), closer(g.opened)
		m.gates[name] = g
	}
	return m.gates[name]
}

// Calls counts the model calls for command, such as "!say hi". Calls that only report a tool's result do not count.
func (m *Model) Calls(command string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls[command]
}

func (m *Model) serve(call *harnesstest.ModelCall) {
	commands, since := commandsOf(call)
	command := commands[len(commands)-1]
	verb, argument, _ := strings.Cut(command, " ")
	reportsResult := verb != "!loop" && slices.ContainsFunc(since, func(m harnesstest.ModelMessage) bool { return m.Role == "tool" })

	m.mu.Lock()
	intercept, script := m.intercept, m.scripts[verb]
	m.mu.Unlock()
	if intercept != nil && intercept(call) {
		return
	}
	if !reportsResult {
		m.mu.Lock()
		m.calls[command]++
		m.mu.Unlock()
	}
	if script != nil {
		script(call)
		return
	}
	if reportsResult {
		say(call, report(call, verb))
		return
	}

	switch verb {
	case "!bash":
		callTool(call, "bash", object{"command": argument, "description": "test"})
	case "!loop":
		callTool(call, "bash", object{"command": fmt.Sprint("echo ", len(since)), "description": "test"})
	case "!tool":
		name, arguments, _ := strings.Cut(argument, " ")
		call.CallTool(name, arguments)
	case "!fg", "!bg":
		callTool(call, "subagent", object{"prompt": argument, "description": "test", "run_in_background": verb == "!bg"})
	case "!recall":
		say(call, cmp.Or(strings.Join(commands[1:len(commands)-1], "|"), "nothing"))
	case "!hold", "!drip":
		if verb == "!drip" {
			call.Stream("drip ")
		}
		gate := m.Gate(argument)
		gate.reach()
		select {
		case <-gate.opened:
			say(call, argument)
		case <-call.Context().Done():
			gate.leave()
		}
	case "!effort":
		say(call, call.ReasoningEffort)
	case "!cap":
		call.Stream("cut ", "short")
		call.Finish("length")
	case "!401":
		call.Fail(http.StatusUnauthorized, "bad key")
	default:
		say(call, argument)
	}
}

// report is the reply to the latest tool result, or to the notice that came after it.
func report(call *harnesstest.ModelCall, verb string) string {
	if results := call.ToolResults(); len(results) > 0 {
		return results[len(results)-1]
	}
	// On dsh every subagent runs in the background, so its answer too comes as a notice.
	if _, answer, ok := strings.Cut(call.Prompt(), "Its closing message:\n"); ok && verb == "!fg" {
		return answer
	}
	return "heard: " + call.Prompt()
}

// commandsOf returns the default command and then the conversation's, and the messages since the last of them.
func commandsOf(call *harnesstest.ModelCall) (commands []string, since []harnesstest.ModelMessage) {
	commands = []string{"!say ok"}
	for i, message := range call.Messages {
		if message.Role == "user" && strings.HasPrefix(message.Text, "!") {
			commands, since = append(commands, message.Text), call.Messages[i+1:]
		}
	}
	return commands, since
}

type object = map[string]any

func say(call *harnesstest.ModelCall, text string) { call.Say(strings.SplitAfter(text, " ")...) }

func callTool(call *harnesstest.ModelCall, name string, arguments object) {
	encoded, _ := json.Marshal(arguments)
	call.CallTool(name, string(encoded))
}

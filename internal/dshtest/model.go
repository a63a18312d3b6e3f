// Package dshtest runs the real runtime in tests, against a scripted model on loopback.
package dshtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
)

// A Model is a chat-completions server that obeys the conversation's latest
// user message that starts with "!":
//
//	!say TEXT        reply TEXT, word by word
//	!bash COMMAND    call bash, then reply with its output
//	!tool NAME JSON  the same for any tool
//	!fg PROMPT       the same for a subagent
//	!bg PROMPT       start a background subagent; reply "heard: ..." to its notice
//	!recall          reply with the earlier commands, joined by "|"
//	!hold GATE       wait at the gate before the first byte, then reply GATE
//	!drip GATE       send a first delta, wait at the gate, then finish
//	!loop            call bash for ever
//	!effort          reply with the request's reasoning effort
//	!cap             stop at the token cap
//	!401             refuse the key
//
// Without such a message it replies "ok". Every call uses 10 input and 5 output tokens.
type Model struct {
	URL    string
	server *httptest.Server

	mu    sync.Mutex
	gates map[string]*Gate
	calls map[string]int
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
	m := &Model{gates: map[string]*Gate{}, calls: map[string]int{}}
	m.server = httptest.NewServer(http.HandlerFunc(m.serve))
	m.URL = m.server.URL
	return m
}

// Close stops the server.
func (m *Model) Close() {
	m.server.CloseClientConnections()
	m.server.Close()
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

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

func (m *Model) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Messages []chatMessage `json:"messages"`
		Effort   string        `json:"reasoning_effort"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	commands, since := []string{"!say ok"}, []chatMessage(nil)
	for i, message := range request.Messages {
		if message.Role == "user" && strings.HasPrefix(message.Content, "!") {
			commands, since = append(commands, message.Content), request.Messages[i+1:]
		}
	}
	command := commands[len(commands)-1]
	verb, argument, _ := strings.Cut(command, " ")
	out := reply{w}

	if verb != "!loop" && slices.ContainsFunc(since, func(m chatMessage) bool { return m.Role == "tool" }) {
		last := since[len(since)-1]
		if last.Role == "user" {
			last.Content = "heard: " + last.Content
		}
		out.say(last.Content, "stop")
		return
	}
	m.mu.Lock()
	m.calls[command]++
	m.mu.Unlock()

	switch verb {
	case "!bash":
		out.call("bash", object{"command": argument, "description": "test"})
	case "!loop":
		out.call("bash", object{"command": fmt.Sprint("echo ", len(since)), "description": "test"})
	case "!tool":
		name, arguments, _ := strings.Cut(argument, " ")
		out.call(name, json.RawMessage(arguments))
	case "!fg", "!bg":
		out.call("subagent", object{"prompt": argument, "description": "test", "run_in_background": verb == "!bg"})
	case "!recall":
		out.say(strings.Join(commands[1:len(commands)-1], "|"), "stop")
	case "!hold", "!drip":
		if verb == "!drip" {
			out.delta(object{"content": "drip "}, "")
		}
		gate := m.Gate(argument)
		gate.reach()
		select {
		case <-gate.opened:
			out.say(argument, "stop")
		case <-r.Context().Done():
			gate.leave()
		}
	case "!effort":
		out.say(request.Effort, "stop")
	case "!cap":
		out.say("cut short", "length")
	case "!401":
		http.Error(w, `{"error":{"message":"bad key"}}`, http.StatusUnauthorized)
	default:
		out.say(argument, "stop")
	}
}

type object = map[string]any

type reply struct{ w http.ResponseWriter }

func (r reply) say(text, finish string) {
	for word := range strings.SplitAfterSeq(text, " ") {
		r.delta(object{"content": word}, "")
	}
	r.delta(object{}, finish)
}

func (r reply) call(tool string, arguments any) {
	encoded, _ := json.Marshal(arguments)
	function := object{"name": tool, "arguments": string(encoded)}
	r.delta(object{"tool_calls": []object{{"index": 0, "id": "call-" + tool, "type": "function", "function": function}}}, "")
	r.delta(object{}, "tool_calls")
}

func (r reply) delta(delta object, finish string) {
	choice, end := object{"index": 0, "delta": delta}, ""
	chunk := object{"choices": []object{choice}}
	if finish != "" {
		choice["finish_reason"], end = finish, "data: [DONE]\n\n"
		chunk["usage"] = object{"prompt_tokens": 10, "completion_tokens": 5}
	}
	encoded, _ := json.Marshal(chunk)
	r.w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(r.w, "data: %s\n\n%s", encoded, end)
	_ = http.NewResponseController(r.w).Flush()
}

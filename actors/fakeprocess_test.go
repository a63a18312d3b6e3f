package actors

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/wire"
)

// A simulation is what the fake processes of one property check share.
type simulation struct {
	durable bool // whether processes resume, cancel, close and flush

	mu         sync.Mutex
	processes  []*fakeProcess
	prompts    map[string]int          // times received, by text
	logs       map[string]int          // turns so far, by session
	writers    map[string]*fakeProcess // who has each session open
	violations []string
	refuse     int // handshakes to refuse
}

func newSimulation(durable bool) *simulation {
	return &simulation{durable: durable, prompts: map[string]int{}, logs: map[string]int{}, writers: map[string]*fakeProcess{}}
}

// A fakeProcess lives in memory, and sends its next frame when the test says so.
type fakeProcess struct {
	*simulation
	pid    int
	stdin  *io.PipeWriter
	stdout *io.PipeReader
	in     *io.PipeReader
	out    *io.PipeWriter
	frames chan wire.Message
	done   chan struct{}
	exit   func()

	// Under the simulation's mutex:
	frozen bool
	turns  map[string]int
	script map[string][]wire.Message // what each session has yet to send
}

func (s *simulation) start(proc.Spec) (process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &fakeProcess{
		simulation: s, pid: len(s.processes) + 1, frames: make(chan wire.Message, 1<<10), done: make(chan struct{}),
		turns: map[string]int{}, script: map[string][]wire.Message{},
	}
	p.in, p.stdin = io.Pipe()
	p.stdout, p.out = io.Pipe()
	p.exit = sync.OnceFunc(func() { _, _ = p.in.Close(), p.out.Close(); close(p.done) })
	s.processes = append(s.processes, p)
	go p.read()
	go p.write()
	return p, nil
}

func (p *fakeProcess) PID() int              { return p.pid }
func (p *fakeProcess) Stdin() io.WriteCloser { return p.stdin }
func (p *fakeProcess) Stdout() io.ReadCloser { return p.stdout }
func (p *fakeProcess) Stderr() string        { return "" }
func (p *fakeProcess) Terminate()            {}
func (p *fakeProcess) Kill()                 { p.exit() }
func (p *fakeProcess) Done() <-chan struct{} { return p.done }
func (p *fakeProcess) Exit() proc.Exit       { return proc.Exit{Code: 1} }

func (p *fakeProcess) hasExited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *fakeProcess) write() {
	for {
		select {
		case m := <-p.frames:
			_, _ = p.out.Write(must.Get(m.Line()))
		case <-p.done:
			return
		}
	}
}

type object = map[string]any

func (p *fakeProcess) read() {
	for lines := bufio.NewScanner(p.in); lines.Scan(); {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct {
				SessionID     string
				ContentBlocks []struct{ Text string }
			}
		}
		must.Get(0, json.Unmarshal(lines.Bytes(), &request))
		text := ""
		if blocks := request.Params.ContentBlocks; blocks != nil {
			text = blocks[0].Text
		}
		p.serve(request.ID, request.Method, request.Params.SessionID, text)
	}
}

func (p *fakeProcess) serve(id []byte, method, session, text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if method == wire.MethodPrompt {
		p.prompts[text]++
	}
	if p.frozen || p.hasExited() {
		return
	}
	response := wire.Message{ID: id, Result: object{}}
	refuse := func(message string) {
		response = wire.Message{ID: id, Error: &wire.Error{Code: wire.CodeInternal, Message: message}}
	}
	switch {
	case method == wire.MethodShutdown:
		p.exit()
	case method == wire.MethodInitialize && p.refuse > 0:
		p.refuse--
		refuse("refused")
	case method == wire.MethodInitialize:
		can := wire.Capabilities{Resume: p.durable, Cancel: p.durable, Close: p.durable, Flush: p.durable}
		response.Result = object{"serverInfo": object{"name": "peer", "version": "1"}, "sessionCapabilities": can}
	case method == wire.MethodPrompt:
		p.prompt(id, session, text)
		return
	case !p.durable || method == probeMethod:
		refuse("unknown method")
	case method == wire.MethodResume && p.logs[session] == 0:
		refuse(fmt.Sprintf("session %q not found", session))
	case method == wire.MethodResume:
		p.own(session)
		p.turns[session] = p.logs[session]
	case method == wire.MethodClose:
		delete(p.writers, session)
		delete(p.turns, session)
		fallthrough
	case method == wire.MethodCancel:
		delete(p.script, session)
	}
	p.frames <- response
}

func (p *fakeProcess) own(session string) {
	if other := p.writers[session]; other != nil && other != p && !other.hasExited() {
		p.violations = append(p.violations, "two writers of "+session)
	}
	p.writers[session] = p
}

// prompt scripts a turn, whose answer is the prompt and the turn's number.
func (p *fakeProcess) prompt(id []byte, session, text string) {
	p.own(session)
	p.turns[session]++
	p.logs[session] = p.turns[session]
	event := func(eventType string, data object) wire.Message {
		return wire.Message{Method: wire.SessionEvent, Params: object{"sessionId": session, "event": object{"type": eventType, "data": data}}}
	}
	turn := []wire.Message{
		event(wire.EventInboxSpliced, object{"inserted": []object{{"id": text}}}),
		event(wire.EventAssistantMessage, object{"message": object{"content": []object{{"type": "text", "text": fmt.Sprint(text, " ", p.turns[session])}}}}),
		event(wire.EventTurnEnd, object{"reason": object{"kind": "completed"}}),
		{Method: wire.SessionStatus, Params: object{"sessionId": session, "status": "idle"}},
	}
	turn = slices.Insert(turn, len(p.prompts)%(len(turn)+1), wire.Message{ID: id, Result: object{"messageId": text}})
	p.script[session] = append(p.script[session], turn...)
}

// step sends up to n frames of one session, chosen by pick. Call it under the mutex.
func (p *fakeProcess) step(pick, n int) {
	sessions := slices.Sorted(maps.Keys(p.script))
	if len(sessions) == 0 || p.frozen {
		return
	}
	session := sessions[pick%len(sessions)]
	for ; n > 0 && len(p.script[session]) > 0; n-- {
		p.frames <- p.script[session][0]
		p.script[session] = p.script[session][1:]
	}
	if len(p.script[session]) == 0 {
		delete(p.script, session)
	}
}

// each calls act, under the mutex, on the processes that are alive, and counts them.
func (s *simulation) each(act func(i int, p *fakeProcess)) (alive int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.processes {
		if !p.hasExited() {
			act(alive, p)
			alive++
		}
	}
	return alive
}

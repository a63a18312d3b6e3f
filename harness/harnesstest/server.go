package harnesstest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

type object = map[string]any

// A server is the fake's side of the protocol.
type server struct {
	script Runtime

	// mu makes a session's change and its notifications atomic, as they are on the real runtime's single thread.
	mu       sync.Mutex
	sessions map[string]*session
	asked    map[string]chan *wire.RPC
}

func serve(script Runtime) {
	if script.Boot != nil {
		script.Boot()
	}
	if script.Turn == nil {
		script.Turn = func(t *Turn) { t.Say(t.Prompt) }
	}
	s := &server{script: script, sessions: map[string]*session{}, asked: map[string]chan *wire.RPC{}}
	framer, buf := wire.NewFramer(math.MaxInt), make([]byte, 64<<10)
	for {
		n, err := os.Stdin.Read(buf)
		frames, _ := framer.Append(nil, buf[:n]) // the framer has no size limit, so this cannot fail
		for _, frame := range frames {
			s.receive(frame)
		}
		if err != nil {
			break
		}
	}
	for script.IgnoreEOF {
		time.Sleep(time.Hour)
	}
	os.Exit(0)
}

func (s *server) receive(frame wire.Frame) {
	switch {
	case frame.Method == "":
		s.mu.Lock()
		defer s.mu.Unlock()
		if reply := s.asked[string(frame.RPC.ID)]; reply != nil {
			delete(s.asked, string(frame.RPC.ID))
			reply <- frame.RPC
		}
	case s.script.Intercept == nil:
		s.handle(frame)
	default:
		go func() {
			if result, err := s.script.Intercept(frame.Method, frame.Params); errors.Is(err, ErrServe) {
				s.handle(frame)
			} else {
				respond(frame, result, err)
			}
		}()
	}
}

func (s *server) handle(frame wire.Frame) {
	switch frame.Method {
	case wire.MethodInitialize:
		respond(frame, object{"serverInfo": object{"name": "troupe-fake-runtime", "version": "0.0.1"}}, nil)
	case wire.MethodShutdown:
		respond(frame, object{}, nil)
		os.Exit(0)
	case wire.MethodWait: // Troupe probes this method to learn whether a runtime can ask for approvals
		respond(frame, nil, errors.New("the fake waits for no session"))
	case wire.MethodPrompt:
		s.prompt(frame)
	default:
		respond(frame, nil, fmt.Errorf("unknown DeepSeek Harness SDK runtime method: %s", frame.Method))
	}
}

func (s *server) prompt(frame wire.Frame) {
	var params struct {
		SessionID string            `json:"sessionId"`
		Content   []json.RawMessage `json:"contentBlocks"`
	}
	if err := wire.Decode(frame.Params, &params); err != nil {
		respond(frame, nil, err)
		return
	}
	m := &message{id: rand.Text(), content: params.Content, script: s.script.Turn}
	accept := func() { respond(frame, object{"messageId": m.id}, nil) }

	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.sessions[params.SessionID]
	if target == nil {
		target = &session{server: s, id: params.SessionID}
		s.sessions[target.id] = target
	}
	if target.deliver(m); s.script.LateResponse {
		target.onIdle = append(target.onIdle, accept)
	} else {
		accept()
	}
}

func (s *server) ask(method string, params any) (json.RawMessage, error) {
	id, reply := `"`+rand.Text()+`"`, make(chan *wire.RPC, 1)
	s.mu.Lock()
	s.asked[id] = reply
	s.mu.Unlock()
	write(wire.Message{ID: []byte(id), Method: method, Params: params})

	response := <-reply
	if response.Error == nil {
		return response.Result, nil
	}
	refusal := new(harness.RPCError)
	return nil, errors.Join(wire.Decode(response.Error, refusal), refusal)
}

func respond(to wire.Frame, result any, err error) {
	if to.RPC == nil {
		return
	}
	response := wire.Message{ID: to.RPC.ID, Result: result}
	if refusal, ok := errors.AsType[*harness.RPCError](err); ok {
		response = wire.Message{ID: to.RPC.ID, Error: (*wire.Error)(refusal)}
	} else if err != nil {
		response = wire.Message{ID: to.RPC.ID, Error: &wire.Error{Code: wire.CodeInternal, Message: err.Error()}}
	}
	write(response)
}

// Notify sends any notification. It is for scripts.
func Notify(method string, params any) { write(wire.Message{Method: method, Params: params}) }

func write(m wire.Message) {
	line, err := m.Line()
	if err != nil {
		panic(err)
	}
	_, _ = os.Stdout.Write(line) // os.File serializes writes; the error is ignored because a script may have closed stdout
}

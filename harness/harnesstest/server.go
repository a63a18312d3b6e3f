package harnesstest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/fakeruntime"
	"github.com/troupe/troupe/wire"
)

type object = map[string]any

// A server is the fake's side of the protocol.
type server struct {
	script Runtime
	conn   fakeruntime.Conn

	// mu makes a session's change and its notifications atomic, as they are on the real runtime's single thread.
	mu       sync.Mutex
	sessions map[string]*session
}

func serve(script Runtime) {
	if script.Boot != nil {
		script.Boot()
	}
	if script.Turn == nil {
		script.Turn = func(t *Turn) { t.Say(t.Prompt) }
	}
	s := &server{script: script, sessions: map[string]*session{}}
	s.conn.Serve(s.receive)
	for script.IgnoreEOF {
		time.Sleep(time.Hour)
	}
	os.Exit(0)
}

func (s *server) receive(frame wire.Frame) {
	if s.script.Intercept == nil {
		s.handle(frame)
		return
	}
	go func() {
		if result, err := s.script.Intercept(frame.Method, frame.Params); errors.Is(err, ErrServe) {
			s.handle(frame)
		} else {
			fakeruntime.Respond(frame, result, err)
		}
	}()
}

func (s *server) handle(frame wire.Frame) {
	switch frame.Method {
	case wire.MethodInitialize:
		fakeruntime.Respond(frame, object{"serverInfo": object{"name": "troupe-fake-runtime", "version": "0.0.1"}}, nil)
	case wire.MethodShutdown:
		fakeruntime.Respond(frame, object{}, nil)
		os.Exit(0)
	case wire.MethodWait: // Troupe probes this method to learn whether a runtime can ask for approvals
		fakeruntime.Respond(frame, nil, errors.New("the fake waits for no session"))
	case wire.MethodPrompt:
		s.prompt(frame)
	default:
		fakeruntime.Respond(frame, nil, fmt.Errorf("unknown DeepSeek Harness SDK runtime method: %s", frame.Method))
	}
}

func (s *server) prompt(frame wire.Frame) {
	var params struct {
		SessionID string            `json:"sessionId"`
		Content   []json.RawMessage `json:"contentBlocks"`
	}
	if err := wire.Decode(frame.Params, &params); err != nil {
		fakeruntime.Respond(frame, nil, err)
		return
	}
	m := &message{id: rand.Text(), content: params.Content, script: s.script.Turn}
	accept := func() { fakeruntime.Respond(frame, object{"messageId": m.id}, nil) }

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

// Notify sends any notification. It is for scripts.
func Notify(method string, params any) { fakeruntime.Notify(method, params) }

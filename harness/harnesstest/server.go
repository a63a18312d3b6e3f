package harnesstest

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/troupe/troupe/wire"
)

type object = map[string]any

// A server is the fake's side of the protocol.
type server struct {
	script Runtime
	home   *home // nil unless it is a stock runtime
	conn   conn

	// mu makes a session's change and its notifications atomic, as they are on the real runtime's single thread.
	mu       sync.Mutex
	sessions map[string]*session
}

func serve(script Runtime, home *home) {
	if script.Boot != nil {
		script.Boot()
	}
	if script.Turn == nil {
		script.Turn = func(t *Turn) { t.Say(t.Prompt) }
	}
	s := &server{script: script, home: home, sessions: map[string]*session{}}
	s.conn.serve(s.receive)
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
			respond(frame, result, err)
		}
	}()
}

// handle serves a request. Its errors have the real runtime's words, since clients have only those to go by.
func (s *server) handle(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case frame.Method == wire.MethodInitialize:
		result, err := s.initialize(frame.Params)
		respond(frame, result, err)
	case frame.Method == wire.MethodShutdown:
		respond(frame, object{}, nil)
		os.Exit(0) //nolint:gocritic // the lock ends with the process
	case frame.Method == wire.MethodPrompt:
		if err := s.prompt(frame); err != nil {
			respond(frame, nil, err)
		}
	case frame.Method == wire.MethodResume && s.home != nil:
		respond(frame, object{}, s.resume(frame.Params))
	case frame.Method == wire.MethodWait && s.home != nil:
		if err := s.wait(frame); err != nil {
			respond(frame, nil, err)
		}
	default:
		respond(frame, nil, fmt.Errorf("unknown DeepSeek Harness SDK runtime method: %s", frame.Method))
	}
}

func (s *server) initialize(raw json.RawMessage) (object, error) {
	var params struct {
		ReasoningEffort *string `json:"reasoningEffort"`
	}
	if wire.Decode(raw, &params) == nil && params.ReasoningEffort != nil && *params.ReasoningEffort == "" {
		return nil, errors.New("initialize reasoningEffort must be a non-empty string")
	}
	result := object{"serverInfo": object{"name": "troupe-fake-runtime", "version": "0.0.1"}}
	if s.home == nil {
		result["sessionCapabilities"] = object{"approvals": true, "questions": true}
	}
	return result, nil
}

func (s *server) resume(raw json.RawMessage) error {
	var params wire.SessionParams
	if err := wire.Decode(raw, &params); err != nil {
		return err
	}
	id := params.SessionID
	if s.sessions[id] != nil {
		return fmt.Errorf("SDK session is already open or opening: %s", id)
	}
	log, history, err := s.home.open(id)
	if err != nil {
		return err
	}
	s.sessions[id] = &session{server: s, id: id, log: log, history: history}
	return nil
}

// wait responds itself once the session and its subagents are done, unless it returns an error.
func (s *server) wait(frame wire.Frame) error {
	var params wire.SessionParams
	if err := wire.Decode(frame.Params, &params); err != nil {
		return err
	}
	target := s.sessions[params.SessionID]
	if target == nil {
		return fmt.Errorf("unknown SDK session: %s", params.SessionID)
	}
	target.onSettled = append(target.onSettled, func() { respond(frame, object{}, nil) })
	target.settle()
	return nil
}

// prompt responds itself, unless it returns an error.
func (s *server) prompt(frame wire.Frame) (err error) {
	var params struct {
		SessionID string            `json:"sessionId"`
		Content   []json.RawMessage `json:"contentBlocks"`
	}
	if err := wire.Decode(frame.Params, &params); err != nil {
		return err
	}
	target := s.sessions[params.SessionID]
	if target == nil {
		target = &session{server: s, id: params.SessionID}
		if s.home != nil {
			if target.log, err = s.home.create(target.id); err != nil {
				return err
			}
		}
		s.sessions[target.id] = target
	}

	m := &message{id: rand.Text(), content: params.Content, script: s.script.Turn}
	accept := func() { respond(frame, object{"messageId": m.id}, nil) }
	if target.deliver(m); s.script.LateResponse {
		target.onIdle = append(target.onIdle, accept)
	} else {
		accept()
	}
	return nil
}

// Notify sends any notification. It is for scripts.
func Notify(method string, params any) { write(wire.Message{Method: method, Params: params}) }

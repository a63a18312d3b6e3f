// Package fakeruntime does in Go what the bundled runtime does, for package harnesstest.
// It has only the agent loop: its model calls, its tools and its logs all go to the host.
// The plugin in harness/bundled/runtime is its specification, and package agenttest runs on both.
package fakeruntime

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

type object = map[string]any

// A server is the state of the process.
type server struct {
	conn Conn

	// mu stands for the real runtime's single thread. Every goroutine holds it except while it
	// waits, so a change and its notifications are atomic. It guards conversations and sessions too.
	mu            sync.Mutex
	defaults      wire.InitializeParams
	builtin       []model.Tool
	conversations map[string]*conversation
	lastRequest   map[string]chan struct{} // for each session, closed when its latest request has been answered
}

// Serve speaks the protocol until stdin ends. It exits the process when the host asks for that.
func Serve() {
	s := &server{conversations: map[string]*conversation{}, lastRequest: map[string]chan struct{}{}}
	s.conn.Serve(s.enqueue)
}

// enqueue answers a request after the earlier ones about its session.
func (s *server) enqueue(frame wire.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, answered := s.lastRequest[frame.SessionID], make(chan struct{})
	s.lastRequest[frame.SessionID] = answered
	go func() {
		defer close(answered)
		if earlier != nil {
			<-earlier
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		result, err := s.handle(frame)
		Respond(frame, result, err)
		if frame.Method == wire.MethodShutdown {
			os.Exit(0)
		}
		if s.lastRequest[frame.SessionID] == answered {
			delete(s.lastRequest, frame.SessionID)
		}
	}()
}

func (s *server) handle(frame wire.Frame) (any, error) {
	switch frame.Method {
	case wire.MethodInitialize:
		return s.initialize(frame.Params)
	case wire.MethodShutdown:
		for id := range s.conversations {
			s.close(id)
		}
		return object{}, nil
	}
	serve := sessionMethods[frame.Method]
	switch {
	case serve == nil:
		return nil, fmt.Errorf("unknown DeepSeek Harness SDK runtime method: %s", frame.Method)
	case s.builtin == nil:
		return nil, errors.New("initialize comes first")
	case frame.SessionID == "":
		return nil, errors.New("sessionId is not a string")
	}
	var request sessionRequest
	if err := wire.Decode(frame.Params, &request); err != nil {
		return nil, err
	}
	for _, block := range request.Content {
		if block.Type != model.BlockText {
			return nil, errors.New("this runtime takes only text blocks")
		}
	}
	return serve(s, request)
}

func (s *server) initialize(params json.RawMessage) (any, error) {
	if s.builtin != nil {
		return nil, errors.New("initialize was already called")
	}
	if err := wire.Decode(params, &s.defaults); err != nil {
		return nil, err
	}
	if s.defaults.Provider != wire.HostedProvider {
		return nil, fmt.Errorf("the fake has no provider %q, only %q", s.defaults.Provider, wire.HostedProvider)
	}
	var host struct {
		Tools []model.Tool `json:"tools"`
	}
	if err := s.call(context.Background(), wire.MethodTools, object{}, &host); err != nil {
		return nil, err
	}
	s.builtin = host.Tools
	return object{
		"serverInfo":          object{"name": "troupe-fake-runtime", "version": "0.0.1"},
		"sessionCapabilities": wire.Capabilities{Resume: true, Cancel: true, Close: true, Flush: true, Hosted: true},
	}, nil
}

// await lets other goroutines run while wait does.
func (s *server) await(wait func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	wait()
}

// call sends the host a request, and decodes its result.
func (s *server) call(ctx context.Context, method string, params, result any) error {
	return stream(ctx, s, method, params, result, func(struct{}) {})
}

// stream is call for a request whose result comes after items.
func stream[Item any](ctx context.Context, s *server, method string, params, result any, onItem func(Item)) error {
	var response json.RawMessage
	var err, itemErr error
	s.await(func() {
		response, err = s.conn.Call(ctx, method, params, func(encoded json.RawMessage) {
			var item Item
			if itemErr = cmp.Or(itemErr, wire.Decode(encoded, &item)); itemErr == nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				onItem(item)
			}
		})
	})
	if refusal, ok := errors.AsType[*messages.RPCError](err); ok {
		return errors.New(refusal.Message) // the model may read it
	} else if err != nil {
		return err
	}
	return cmp.Or(itemErr, wire.Decode(response, result))
}

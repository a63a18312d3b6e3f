// Package gateway stands between dsh and its model. dsh calls it on loopback with a
// run's token in place of a key, and package model makes the call with the real key.
// So the key stays in the host, and every call belongs to a run, and is paced and counted.
package gateway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
)

// maxRequest bounds a request's body. A full context window and dsh's 20 MiB of images come to half of it.
const maxRequest = 64 << 20

// What dsh says about a call.
const (
	sessionHeader = "X-Deepseek-Harness-Session-Id"
	compactHeader = "X-Deepseek-Harness-Compact"
)

// passedHeaders are the only headers of dsh's that the provider gets.
var passedHeaders = []string{"Anthropic-Version", "Anthropic-Beta", compactHeader}

var errNoRun = &model.Error{Code: messages.CodeAuth, Message: "this model call belongs to no run that is in progress"}

// A Gateway serves one dsh process. It is safe for concurrent use.
type Gateway struct {
	client    *model.Client
	url       string
	server    http.Server
	served    chan struct{}
	heartbeat time.Duration

	mu     sync.Mutex
	passes map[string]*Pass // by token
}

// Listen starts a Gateway on loopback, whose calls client makes.
func Listen(client *model.Client) (*Gateway, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("listening for the runtime's model calls: %w", err)
	}
	g := &Gateway{
		client: client, url: "http://" + listener.Addr().String(), served: make(chan struct{}),
		heartbeat: heartbeat, passes: map[string]*Pass{},
	}

	// All else gets 404. For /v1/files, that makes dsh send its images inline.
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/messages", g.serve)
	mux.HandleFunc("POST /messages", g.serve) // web search adds no "/v1" to its base URL
	g.server.Handler, g.server.ErrorLog = mux, log.New(io.Discard, "", 0)
	g.server.ReadHeaderTimeout = time.Minute
	go func() {
		defer close(g.served)
		_ = g.server.Serve(listener) // until Close
	}()
	return g, nil
}

// URL is the base URL for dsh's model calls, and for its web searches.
func (g *Gateway) URL() string { return g.url }

// Close stops the server, and revokes every Pass.
func (g *Gateway) Close() {
	_ = g.server.Close() // nobody could act on the listener's error
	<-g.served
	g.mu.Lock()
	passes := g.passes
	g.passes = map[string]*Pass{}
	g.mu.Unlock()
	for _, pass := range passes {
		pass.Revoke()
	}
}

// Admit lets dsh make calls for run. They get ctx's values, and end with it. The caller must revoke the Pass.
func (g *Gateway) Admit(ctx context.Context, run Run) *Pass {
	p := &Pass{Token: rand.Text(), gateway: g, run: run, failures: map[string]error{}}
	p.ctx, p.cancel = context.WithCancel(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.passes[p.Token] = p
	return p
}

func (g *Gateway) passFor(r *http.Request) *Pass {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passes[r.Header.Get("X-Api-Key")]
}

func (g *Gateway) serve(w http.ResponseWriter, r *http.Request) {
	pass := g.passFor(r)
	if pass == nil {
		refuse(w, errNoRun)
		return
	}
	// The body is read first, so that Revoke never waits for a runtime that has stalled.
	call, err := readCall(w, r)
	if err != nil {
		pass.record(r.Header.Get(sessionHeader), err)
		refuse(w, err)
		return
	}
	if !pass.enter() {
		refuse(w, errNoRun)
		return
	}
	defer pass.calls.Done()

	ctx, cancel := context.WithCancel(pass.ctx)
	defer cancel()
	defer context.AfterFunc(r.Context(), cancel)()
	response := startResponse(ctx, w, call.Body.Streamed, g.heartbeat)
	defer response.stop()
	response.end(pass.relay(ctx, call, response))
}

func readCall(w http.ResponseWriter, r *http.Request) (*model.Relayed, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequest))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, &model.Error{Code: messages.CodeContextOverflow, Message: fmt.Sprintf("the request has over %d MiB", maxRequest>>20)}
	}
	if err != nil {
		return nil, &model.Error{Code: messages.CodeTransport, Message: "reading the runtime's request: " + err.Error()}
	}
	call := &model.Relayed{SessionID: r.Header.Get(sessionHeader), Header: http.Header{}}
	if r.Header.Get(compactHeader) != "" {
		call.Purpose = model.PurposeCompaction
	}
	for _, name := range passedHeaders {
		if values := r.Header[name]; values != nil {
			call.Header[name] = values
		}
	}
	call.Body, err = model.ParseMessagesBody(body)
	return call, err
}

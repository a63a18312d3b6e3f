package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

var holding = harnesstest.Register("holding", harnesstest.Runtime{Turn: func(t *harnesstest.Turn) {
	if t.Prompt == "hold" {
		t.Tool("wait", "{}", func() string { _, _ = t.Ask("hold", nil); return "" })
	}
	t.Say(t.Prompt)
}})

func TestMain(m *testing.M) {
	harnesstest.Main()
	goleak.VerifyTestMain(m)
}

// A service runs one prompt at a time, and queues at most one more.
type service struct {
	*harness.Harness
	t         *testing.T
	url       string
	release   func() // lets the prompt "hold" continue
	terminate func()
	wait      func() error
}

func newService(t *testing.T, grace time.Duration) *service {
	held, release := context.WithCancel(t.Context())
	h := must.Get(harness.New(harness.Config{
		Launch: holding.Launch(), MaxRunsPerRuntime: 1, Limits: harness.Limits{QueuedRuns: 1},
		OnRequest: func(context.Context, string, json.RawMessage) (any, error) { <-held.Done(); return nil, nil },
	}))
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	ctx, terminate := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener, h, grace) }()
	s := &service{h, t, fmt.Sprintf("http://%s/run", listener.Addr()), release, terminate, sync.OnceValue(func() error { return <-served })}
	t.Cleanup(func() { _ = s.wait() })
	return s
}

// A reply is a response whose headers have arrived.
type reply struct {
	status int
	header http.Header
	body   io.ReadCloser
}

func (r reply) rest() string {
	defer r.disconnect()
	return string(must.Get(io.ReadAll(r.body)))
}

func (r reply) disconnect() { _ = r.body.Close() }

func (s *service) post(prompt string, changes ...func(*http.Request)) reply {
	request := must.Get(http.NewRequestWithContext(must.Context(s.t), http.MethodPost, s.url, strings.NewReader(fmt.Sprintf(`{"prompt":%q}`, prompt))))
	request.Close = true
	for _, change := range changes {
		change(request)
	}
	response := must.Get(http.DefaultClient.Do(request)) //nolint:bodyclose // the reply closes it
	return reply{response.StatusCode, response.Header, response.Body}
}

func TestTextCannotForgeAnEvent(t *testing.T) {
	r := newService(t, time.Minute).post("a\n\nevent: error")
	must.Equal(t, r.header.Get("Content-Type"), "text/event-stream")
	text := r.rest()
	must.Contain(t, text, "event: text\n"+`data: "a\n\nevent: error"`+"\n\nevent: result\n", `"finishReason":"completed"`)
	must.Equal(t, strings.Count(text, "\n\n"), 2)
}

func TestRefusals(t *testing.T) {
	s := newService(t, time.Minute)
	must.Contain(t, s.post(" ").rest(), "prompt is empty")
	for _, fromAPage := range []func(*http.Request){
		func(r *http.Request) { r.Header.Set("Sec-Fetch-Site", "cross-site") },
		func(r *http.Request) { r.Host = "rebound.example:8080" },
	} {
		r := s.post("hi", fromAPage)
		r.disconnect()
		must.Equal(t, r.status, http.StatusForbidden)
	}
}

func TestDisconnectCancelsTheRun(t *testing.T) {
	s := newService(t, time.Minute)
	r := s.post("hold")
	must.Equal(t, s.Stats().Unanswered, 1)
	r.disconnect()
	must.Eventually(t, func() bool { return s.Stats().Unanswered == 0 })
}

func TestOverloadIs503(t *testing.T) {
	s := newService(t, time.Minute)
	running, waiting := s.post("hold"), make(chan string, 1)
	go func() { waiting <- s.post("second").rest() }()
	must.Eventually(t, func() bool { return s.Stats().Queued == 1 })

	third := s.post("third")
	must.Equal(t, third.status, http.StatusServiceUnavailable)
	must.Equal(t, third.rest(), "overloaded\n")
	s.release()
	must.Contain(t, running.rest(), "event: tool\ndata: \"wait\"", "event: result")
	must.Contain(t, must.Receive(t, waiting), `"finalResponse":"second"`)
}

func TestDrainFinishesWhatWasAccepted(t *testing.T) {
	s := newService(t, time.Minute)
	running := s.post("hold")
	s.terminate()
	must.Eventually(t, func() bool { return s.post("").rest() == "closed\n" }) // an empty prompt never queues
	s.release()
	must.Contain(t, running.rest(), `"finalResponse":"hold"`)
	must.OK(t, s.wait())
}

func TestARunThatExceedsTheGraceGetsAnErrorEvent(t *testing.T) {
	s := newService(t, 0)
	running := s.post("hold")
	s.terminate()
	must.Contain(t, running.rest(), "event: error\ndata: \"closed\"")
	must.Is(t, s.wait(), context.DeadlineExceeded)
}

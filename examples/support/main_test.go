package main

import (
	"context"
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
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

// A site is the service on the real runtime, with a scripted model. It runs one prompt at a time, and queues one more.
type site struct {
	*dshtest.Model
	harness   *harness.Harness
	t         *testing.T
	url       string
	terminate func()
	wait      func() error
}

func newSite(t *testing.T, grace time.Duration) *site {
	model := dshtest.Start(t)
	for _, name := range []string{"acme", "globex"} {
		t.Setenv(strings.ToUpper(name)+"_TOKEN", name)
		t.Setenv(strings.ToUpper(name)+"_API_KEY", "key-"+name)
	}
	launch := must.Get(bundled.Launch(must.Context(t), bundled.Options{StateDir: t.TempDir(), BaseURL: model.URL}))
	h := must.Get(harness.New(harness.Config{Launch: launch, MaxRunsPerRuntime: 1, Limits: harness.Limits{QueuedRuns: 1}}))
	service, listener := &service{h, must.Get(loadTenants())}, must.Get(net.Listen("tcp", "127.0.0.1:0"))
	ctx, terminate := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- service.serve(ctx, listener, grace) }()
	s := &site{model, h, t, fmt.Sprint("http://", listener.Addr()), terminate, sync.OnceValue(func() error { return <-served })}
	t.Cleanup(func() { _ = s.wait() })
	return s
}

// A reply is a response whose headers have arrived.
type reply struct {
	status int
	body   io.ReadCloser
}

// String reads the rest, and returns it after the status.
func (r reply) String() string {
	defer r.disconnect()
	return fmt.Sprint(r.status, " ", strings.TrimSpace(string(must.Get(io.ReadAll(r.body)))))
}

func (r reply) disconnect() { _ = r.body.Close() }

func (s *site) do(token, method, path, body string) reply {
	request := must.Get(http.NewRequestWithContext(must.Context(s.t), method, s.url+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	response := must.Get(http.DefaultClient.Do(request)) //nolint:bodyclose // the reply closes it
	return reply{response.StatusCode, response.Body}
}

func (s *site) begin(token, path, text string) reply {
	return s.do(token, http.MethodPost, path, fmt.Sprintf(`{"text":%q}`, text))
}

func (s *site) post(token, path, text string) string { return s.begin(token, path, text).String() }
func (s *site) get(token, path string) string        { return s.do(token, http.MethodGet, path, "").String() }

// hold starts a reply in acme's chat of that id, and returns when it waits at the model's gate of that name.
func (s *site) hold(id string) reply {
	r := s.begin("acme", "/chats/"+id, "!hold "+id)
	must.Receive(s.t, s.Gate(id).Reached)
	return r
}

func TestService(t *testing.T) {
	s := newSite(t, time.Minute)

	t.Run("each tenant has its own agent and orders", func(t *testing.T) {
		s.Handle("!who", func(call *harnesstest.ModelCall) {
			call.Say(fmt.Sprint(call.Messages[0].Text, call.Tools, call.Request.Header.Get("Authorization")))
		})
		must.Contain(t, s.post("acme", "/chats/who", "!who"), "Be brief.[look_up_order]Bearer key-acme")
		must.Contain(t, s.post("globex", "/chats/who", "!who"), "Be formal.[look_up_order]Bearer key-globex")
		const lookUp = `!tool look_up_order {"id":"1001"}`
		must.Contain(t, s.post("acme", "/chats/order", lookUp), "event: tool\ndata: \"look_up_order\"", "anvil", "event: done")
		must.Contain(t, s.post("globex", "/chats/order", lookUp), "no such order")
	})

	t.Run("conversations are private", func(t *testing.T) {
		s.post("acme", "/chats/1", "!say hello")
		must.Equal(t, s.get("acme", "/chats/1"), `200 [{"role":"user","text":"!say hello"},{"role":"assistant","text":"hello"}]`)
		for _, id := range []string{"1", "acme.1", "%2F..%2Facme.1"} {
			must.Contain(t, s.get("globex", "/chats/"+id), "404")
		}
		must.Contain(t, s.post("globex", "/chats/1", "!recall"), `data: "nothing"`)
		must.Contain(t, s.post("acme", "/chats/1", "!recall"), `data: "!say hello"`)
	})

	t.Run("steering", func(t *testing.T) {
		held := s.hold("steered")
		must.Equal(t, s.post("globex", "/chats/steered/steer", "!say intruder"), "409 no_run")
		must.Equal(t, s.post("acme", "/chats/steered/steer", "!say otherwise"), "204 ")
		s.Gate("steered").Open()
		must.Contain(t, held.String(), "event: done\ndata: \"otherwise\"")
		must.Equal(t, s.post("acme", "/chats/steered/steer", "!say late"), "409 no_run")
	})

	t.Run("triage", func(t *testing.T) {
		s.Intercept(func(call *harnesstest.ModelCall) bool {
			if strings.HasSuffix(call.Prompt(), "fire") {
				call.CallTool(wire.AnswerTool, `{"urgent":true,"summary":"A fire."}`)
			} else {
				call.Say("I can't tell.")
			}
			return true
		})
		defer s.Intercept(nil)
		must.Equal(t, s.post("acme", "/triage", "fire"), `200 {"urgent":true,"summary":"A fire."}`)
		must.Equal(t, s.post("acme", "/triage", "hm"), "502 invalid_answer")
	})

	t.Run("failures say only their kind", func(t *testing.T) {
		must.Equal(t, s.get("", "/chats/1"), "401 unauthorized")
		must.Equal(t, s.get("other", "/chats/1"), "401 unauthorized")
		must.Equal(t, s.do("acme", http.MethodPost, "/triage", "{").String(), "400 invalid")
		must.Equal(t, s.post("acme", "/chats/1", " "), "400 invalid")
		must.Equal(t, s.post("acme", "/chats/"+strings.Repeat("x", 300), "hi"), "400 invalid")
		must.Equal(t, s.post("acme", "/triage", strings.Repeat("x", maxRequest)), "413 invalid")
		must.Equal(t, s.post("acme", "/chats/refused", "!401"), "200 event: error\ndata: \"auth\"")
		must.NotContain(t, s.post("acme", "/chats/forged", "!say a\n\nevent: error"), "\nevent: error")
	})

	t.Run("a disconnect cancels the run", func(t *testing.T) {
		s.hold("left").disconnect()
		must.Receive(t, s.Gate("left").Left)
	})

	t.Run("overload, and then shutdown", func(t *testing.T) {
		running, waiting := s.hold("first"), make(chan string, 1)
		go func() { waiting <- s.post("acme", "/chats/second", "!say second") }()
		must.Eventually(t, func() bool { return s.harness.Stats().Queued == 1 })
		must.Equal(t, s.post("acme", "/chats/third", "hi"), "503 overloaded")
		s.terminate()
		must.Eventually(t, func() bool { return s.post("acme", "/chats/third", "hi") == "503 closed" })
		s.Gate("first").Open()
		must.Contain(t, running.String(), "event: done")
		must.Contain(t, must.Receive(t, waiting), "event: done")
		must.OK(t, s.wait())
	})
}

func TestARunThatExceedsTheGraceGetsAnErrorEvent(t *testing.T) {
	s := newSite(t, 0)
	running := s.hold("slow")
	s.terminate()
	must.Contain(t, running.String(), "event: error\ndata: \"closed\"")
	must.Is(t, s.wait(), context.DeadlineExceeded)
}

func TestATenantNeedsItsSecrets(t *testing.T) {
	t.Setenv("ACME_TOKEN", "")
	_, err := loadTenants()
	must.Contain(t, fmt.Sprint(err), "set ACME_TOKEN")
}

package mcptools_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/harness/mcptools"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// A rig is an agent with the tools of one server, and a model that repeats a tool's result.
type rig struct {
	t      *testing.T
	model  *dshtest.Model
	h      *harness.Harness
	server *mcptools.Server
	agent  harness.RunOption
	lost   chan error
}

func newRig(t *testing.T, config mcptools.Config) *rig {
	r := &rig{t: t, model: dshtest.Start(t), lost: make(chan error, 16)}
	config.OnLost = func(err error) { r.lost <- err }
	r.server = must.Get(mcptools.Connect(must.Context(t), config))
	t.Cleanup(r.server.Close)
	r.agent = harness.WithAgent(harness.Agent{Tools: r.server.Tools()})
	r.h = must.Get(harness.New(harness.Config{Launch: r.model.Launch(t.TempDir())}))
	t.Cleanup(func() { must.OK(t, r.h.Close()) })
	return r
}

func scriptedProcess() mcptools.Config {
	return mcptools.Config{Command: must.Get(os.Executable()), Env: map[string]string{beScripted: "1"}}
}

func (o order) prompt() string { return fmt.Sprintf("!tool do %s", must.Get(json.Marshal(o))) }

func (r *rig) ask(prompt string) string {
	return runtest.Answer(r.t, r.h, prompt, r.agent).FinalResponse
}

func (r *rig) do(o order) string { return r.ask(o.prompt()) }

func (r *rig) begin(o order) <-chan harness.Outcome {
	return runtest.Begin(must.Context(r.t), r.h, o.prompt(), r.agent)
}

func TestAForgottenSessionIsStartedAgain(t *testing.T) {
	const rpcError = `{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Session not found"}}`
	for name, c := range map[string]struct {
		status int
		body   string
	}{
		"404":               {http.StatusNotFound, ""},
		"404 with an error": {http.StatusNotFound, rpcError},
		"400":               {http.StatusBadRequest, "No valid session ID provided"},
	} {
		t.Run(name, func(t *testing.T) {
			web := startWebServer(t)
			web.unknown = func(w http.ResponseWriter, _ *http.Request) { http.Error(w, c.body, c.status) }
			r := newRig(t, mcptools.Config{URL: web.URL})
			earlier := r.begin(order{Hold: true})
			must.Receive(t, web.held)
			web.forget()

			var later []<-chan harness.Outcome
			for range 8 {
				later = append(later, r.begin(order{}))
			}
			for _, outcome := range later {
				runtest.ExpectOutcome(t, outcome, "done")
			}
			close(web.release)
			runtest.ExpectOutcome(t, earlier, "done")

			sessions, calls := web.counts()
			must.Equal(t, sessions, 2)
			must.Equal(t, calls, 1+len(later))
			must.Equal(t, len(r.lost), 0)
		})
	}
}

func TestARefusedCallFailsAlone(t *testing.T) {
	web := startWebServer(t)
	r := newRig(t, mcptools.Config{URL: web.URL + "?key=secret"})
	other := r.begin(order{Hold: true})
	must.Receive(t, web.held)
	refusals := []int{429, 429, 429, 413, 413, 413, 400}
	for _, status := range refusals {
		result := r.do(order{Status: status})
		must.Contain(t, result, http.StatusText(status))
		must.NotContain(t, result, "secret")
	}
	close(web.release)
	runtest.ExpectOutcome(t, other, "done")

	sessions, calls := web.counts()
	must.Equal(t, sessions, 1)
	must.Equal(t, calls, 1+len(refusals))
	must.Equal(t, len(r.lost), 0)
}

func TestAServerThatIsLostIsTriedAgain(t *testing.T) {
	for _, status := range []int{http.StatusBadGateway, http.StatusUnauthorized, http.StatusNotFound} {
		r := newRig(t, mcptools.Config{URL: startWebServer(t).URL})
		for range 3 {
			must.Equal(t, len(r.lost), 0)
			r.do(order{Status: status})
		}
		must.Equal(t, len(r.lost), 1)
		must.Equal(t, r.do(order{}), "done")
	}
}

func TestTheOlderTransportSurvivesARefusalAndALostStream(t *testing.T) {
	var busy atomic.Bool
	var streams atomic.Int32
	server := newServer()
	handler := mcp.NewSSEHandler(func(*http.Request) *mcp.Server { streams.Add(1); return server }, nil)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if busy.Load() {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	r := newRig(t, mcptools.Config{URL: web.URL, SSE: true})
	const call, result = "!tool empty {}", "(no output)"

	busy.Store(true)
	must.Contain(t, r.ask(call), "429")
	busy.Store(false)
	must.Equal(t, r.ask(call), result)
	must.Equal(t, streams.Load(), 1)

	web.CloseClientConnections()
	must.Eventually(t, func() bool { return r.ask(call) == result && streams.Load() == 2 })
}

func TestAReplyThatIsTooLargeFailsAlone(t *testing.T) {
	r := newRig(t, scriptedProcess())
	for _, idFirst := range []bool{true, false} {
		must.Contain(t, r.do(order{Size: 17 << 20, IDFirst: idFirst}), "over 16 MiB")
		must.Equal(t, r.do(order{}), "done")
	}
	must.Equal(t, len(r.lost), 0)
}

func TestAProcessThatEndsIsStartedAgain(t *testing.T) {
	r := newRig(t, scriptedProcess())
	r.do(order{Exit: true})
	must.Equal(t, len(r.lost), 1)
	must.Contain(t, (<-r.lost).Error(), "exit code 4")
	must.Equal(t, r.do(order{}), "done")

	r.server.Close()
	must.Contain(t, r.do(order{}), "closed")
	must.Equal(t, len(r.lost), 0)
}

func TestCloseFailsACallInFlight(t *testing.T) {
	web := startWebServer(t)
	r := newRig(t, mcptools.Config{URL: web.URL})
	outcome := r.begin(order{Hold: true})
	must.Receive(t, web.held)
	r.server.Close()
	must.Contain(t, must.Receive(t, outcome).Result.FinalResponse, "closed")
}

func TestWhatTheModelReadsOfAResult(t *testing.T) {
	r := newRig(t, mcptools.Config{URL: startWebServer(t).URL})
	const a, b = `{"type":"text","text":"a"}`, `{"type":"text","text":"{\"n\": 1}"}`
	for result, want := range map[string]string{
		`{"content":[` + a + `],"structuredContent":{"result":"a"}}`:                     "a",
		`{"content":[` + b + `],"structuredContent":{"result":{"n":1}}}`:                 `{"n": 1}`,
		`{"content":[` + a + `,` + b + `],"structuredContent":{"result":["a",{"n":1}]}}`: "a\n" + `{"n": 1}`,
		`{"content":[` + a + `],"structuredContent":{"result":["a","b"]}}`:               "a\n" + `{"result":["a","b"]}`,
		`{"content":[` + a + `],"structuredContent":{"more":true,"text":"a"}}`:           "a\n" + `{"more":true,"text":"a"}`,
		`{"content":[` + a + `],"structuredContent":null}`:                               "a",
		`{"content":[],"structuredContent":{"result":[]}}`:                               `{"result":[]}`,

		`{"content":[{"type":"resource","resource":{"uri":"f:1","blob":"aGk="}}]}`: "[resource f:1]\nhi",
		`{"content":[{"type":"resource","resource":{"uri":"f:1","blob":"AAE="}}]}`: "[not shown: the resource f:1, of unknown type, 2 bytes]",
	} {
		must.Equal(t, r.do(order{Result: json.RawMessage(result)}), want)
	}
}

func TestALongResultIsCutOnce(t *testing.T) {
	r := newRig(t, scriptedProcess())
	must.Equal(t, r.do(order{Size: 1 << 20})[256<<10-1:], fmt.Sprintf(".\n[output truncated: it had %d bytes]", len("done")+1<<20))
}

func TestAnImageReachesTheModel(t *testing.T) {
	var file bytes.Buffer
	must.OK(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, 2, 2))))
	data := base64.StdEncoding.EncodeToString(file.Bytes())
	r := newRig(t, mcptools.Config{URL: startWebServer(t).URL})
	r.model.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
	for _, content := range []string{
		`{"type":"image","mimeType":"image/png","data":"` + data + `"}`,
		`{"type":"resource","resource":{"uri":"f:1","mimeType":"image/png","blob":"` + data + `"}}`,
	} {
		chat := r.h.Session("")
		runtest.Answer(t, chat, order{Result: json.RawMessage(`{"content":[` + content + `]}`)}.prompt(), r.agent)
		must.Contain(t, runtest.Answer(t, chat, "!request", r.agent).FinalResponse, "data:image/png;base64,"+data)
	}
}

func TestOnlyToolsThatWorkAreOffered(t *testing.T) {
	for _, config := range []mcptools.Config{scriptedProcess(), {URL: startWebServer(t).URL}} {
		r := newRig(t, config)
		must.Equal(t, r.server.Instructions(), "Ask first.")
		must.Contain(t, fmt.Sprint(r.server.Omitted()), `"research"`, "task")

		r.model.Handle("!request", func(call *harnesstest.ModelCall) { call.Say(string(call.Body)) })
		request := r.ask("!request")
		must.Contain(t, request, `"name":"do"`, `"name":"either"`, `\"anyOf\"`) // in the description
		must.NotContain(t, request, "research", `"anyOf"`)
		must.Equal(t, r.ask(`!tool either {"a":1}`), "done")
	}
}

func TestAConfigNeedsACommandOrAURL(t *testing.T) {
	for says, config := range map[string]mcptools.Config{"either": {}, "not an http://": {URL: "secret"}} {
		_, err := mcptools.Connect(must.Context(t), config)
		must.Contain(t, fmt.Sprint(err), says)
		must.NotContain(t, err.Error(), "secret")
	}
}

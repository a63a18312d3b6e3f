package gateway

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	testKey = "sk-secret-key"
	session = "session-1"
	ask     = `{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}`

	start     = `{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":90,"output_tokens":1}}}`
	openText  = `{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`
	hello     = `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"hello, world"}}`
	closeText = `{"type":"content_block_stop","index":0}`
	endTurn   = `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":5}}`
	stop      = `{"type":"message_stop"}`
)

var (
	whole      = []string{start, openText, hello, closeText, endTurn, stop}
	wholeUsage = wire.Usage{InputTokens: 10, CacheReadTokens: 90, OutputTokens: 5}
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func send(w http.ResponseWriter, data ...string) {
	_, _ = io.WriteString(w, events(data...))
	_ = http.NewResponseController(w).Flush()
}

func streams(data ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { send(w, data...) }
}

func fails(status int, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"error":{"message":"`+message+`"}}`)
	}
}

// A fixture is a Gateway between the test, which plays dsh, and a scripted provider.
type fixture struct {
	*testing.T
	client   *model.Client
	gateway  *Gateway
	endpoint messages.Endpoint
	allow    func() error
	pass     *Pass

	mu       sync.Mutex
	requests []*http.Request
	bodies   []string
	sessions []string
	finals   []wire.Usage
	waits    []model.Wait
}

// setUp has the provider give the answers in turn, and then repeat the last.
func setUp(t *testing.T, answers ...http.HandlerFunc) *fixture {
	f := &fixture{T: t, client: must.Get(model.NewClient(model.Options{}))}
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		record(f, &f.bodies, string(body))
		answers[min(record(f, &f.requests, r), len(answers))-1](w, r)
	}))
	f.endpoint = messages.Endpoint{BaseURL: provider.URL, APIKey: testKey}
	f.gateway = must.Get(Listen(f.client))
	t.Cleanup(func() {
		f.gateway.Close()
		f.client.CloseIdleConnections()
		provider.Close()
	})
	return f
}

func record[T any](f *fixture, list *[]T, item T) (length int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*list = append(*list, item)
	return len(*list)
}

func recorded[T any](f *fixture, list *[]T) []T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *list
}

func (f *fixture) admit(ctx context.Context) {
	f.pass = f.gateway.Admit(ctx, Run{Endpoint: f.endpoint, Hooks: func(sessionID string) model.Hooks {
		record(f, &f.sessions, sessionID)
		return model.Hooks{
			Allow: f.allow,
			Wait:  func(w model.Wait) { record(f, &f.waits, w) },
			Usage: func(u wire.Usage, final bool) {
				if final {
					record(f, &f.finals, u)
				}
			},
		}
	}})
}

// An openReply is a response whose body the fixture closes.
type openReply struct{ *http.Response }

// open makes a call as dsh does, with more header names and values.
func (f *fixture) open(path, body string, header ...string) openReply {
	f.Helper()
	if f.pass == nil {
		f.admit(f.Context())
	}
	request := must.Get(http.NewRequestWithContext(must.Context(f), http.MethodPost, f.gateway.URL()+path, strings.NewReader(body)))
	request.Header.Set("X-Api-Key", f.pass.Token)
	request.Header.Set(sessionHeader, session)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	must.OK(f, err)
	f.Cleanup(func() { _ = response.Body.Close() })
	return openReply{response}
}

func (f *fixture) call(body string, header ...string) (status int, reply string) {
	f.Helper()
	response := f.open("/v1/messages", body, header...)
	return response.StatusCode, rest(response)
}

func rest(response openReply) string { return string(must.Get(io.ReadAll(response.Body))) }

// readUntil reads a response until text has come.
func (f *fixture) readUntil(response openReply, text string) {
	f.Helper()
	for got, next := "", make([]byte, 1); !strings.HasSuffix(got, text); got += string(next) {
		_, err := io.ReadFull(response.Body, next)
		must.OK(f, err)
	}
}

func (f *fixture) failedWith(code string, says ...string) {
	f.Helper()
	failure := must.As[*model.Error](f, f.pass.Failure(session))
	must.Equal(f, failure.Code, code)
	must.Contain(f, failure.Message, says...)
}

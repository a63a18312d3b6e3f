package model

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testKey = "sk-secret-key"

// An answer is how the scripted server meets one request.
type answer func(*http.Request) (*http.Response, error)

func (a answer) RoundTrip(r *http.Request) (*http.Response, error) { return a(r) }

// status answers with a body, and header names and values.
func status(code int, body string, header ...string) answer {
	return func(*http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(code)
		_, _ = w.WriteString(body)
		return w.Result(), nil
	}
}

func complaint(code int, message string, header ...string) answer {
	return status(code, `{"error":{"message":`+quote(message)+`}}`, header...)
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }
func stream(data ...string) answer { return status(http.StatusOK, events(data...)) }
func quote(text string) string     { return string(must.Get(json.Marshal(text))) }
func delta(fields string) string   { return `{"choices":[{"delta":{` + fields + `}}]}` }
func text(text string) string      { return delta(`"content":` + quote(text)) }
func calls(list string) string     { return delta(`"tool_calls":[` + list + `]`) }
func usage(value string) string    { return `{"choices":[],"usage":` + value + `}` }
func finish(reason string) string {
	return `{"choices":[{"delta":{},"finish_reason":"` + reason + `"}]}`
}

const done = "[DONE]"

var hello = stream(text("hello"), finish("stop"), usage(`{"prompt_tokens":10,"completion_tokens":5}`), done)

// drip sends first, and then again at each interval, until the request is cancelled.
func drip(first string, interval time.Duration, again string) answer {
	return func(r *http.Request) (*http.Response, error) {
		body, w := io.Pipe()
		context.AfterFunc(r.Context(), func() { w.CloseWithError(r.Context().Err()) })
		go func() {
			for next := first; r.Context().Err() == nil; next = again {
				_, _ = io.WriteString(w, next)
				select {
				case <-time.After(interval):
				case <-r.Context().Done():
				}
			}
		}()
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}
}

// silence never sends the response's headers.
func silence(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// A fixture is a Client and a scripted server, with no network and a fake clock.
type fixture struct {
	*testing.T
	client   *Client
	endpoint messages.Endpoint
	request  *Request
	allow    func() error

	mu      sync.Mutex
	answers []answer // the last one is repeated
	bodies  []string
	listing string   // the answer to any GET
	asked   []string // the paths of those
	deltas  []string
	waits   []Wait
	finals  []wire.Usage
	running []wire.Usage
}

func scripted(t *testing.T, name string, test func(f *fixture), answers ...answer) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := &fixture{T: t, client: must.Get(NewClient(Options{})), request: ask("hi"), answers: answers}
			f.endpoint = messages.Endpoint{BaseURL: "https://model.test/v1", APIKey: testKey, HTTPClient: &http.Client{Transport: f}}
			test(f)
			stats := f.client.Stats()
			must.True(t, stats.Calls == 0 && stats.Waiting == 0, "calls are left: %+v", stats)
		})
	})
}

func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		record(f, &f.asked, r.URL.Path)
		return status(http.StatusOK, f.listing)(r)
	}
	body := must.Get(io.ReadAll(r.Body))
	r.Body = io.NopCloser(strings.NewReader(string(body)))
	f.mu.Lock()
	next := f.answers[min(len(f.bodies), len(f.answers)-1)]
	f.bodies = append(f.bodies, string(body))
	f.mu.Unlock()
	return next(r)
}

func record[T any](f *fixture, list *[]T, item T) {
	f.mu.Lock()
	defer f.mu.Unlock()
	*list = append(*list, item)
}

func (f *fixture) callIn(ctx context.Context) (*Reply, error) {
	return f.client.Call(ctx, f.endpoint, f.request, Hooks{
		Allow: f.allow,
		Delta: func(kind, text string) { record(f, &f.deltas, kind+":"+text) },
		Wait:  func(w Wait) { record(f, &f.waits, w) },
		Usage: func(u wire.Usage, final bool) {
			if final {
				record(f, &f.finals, u)
			} else {
				record(f, &f.running, u)
			}
		},
	})
}

func (f *fixture) succeeds() *Reply {
	f.Helper()
	reply, err := f.callIn(f.Context())
	must.OK(f, err)
	return reply
}

func (f *fixture) fails(code string) *Error {
	f.Helper()
	_, err := f.callIn(f.Context())
	e := must.As[*Error](f, err)
	must.True(f, e.Code == code && e.Message != "", "got %v, want %s", e, code)
	return e
}

// sent returns the request of that attempt. Negative numbers count from the end.
func (f *fixture) sent(n int) (request chatRequest) {
	f.Helper()
	must.OK(f, json.Unmarshal([]byte(f.bodies[(n+len(f.bodies))%len(f.bodies)]), &request))
	return request
}

func ask(prompt string) *Request {
	return &Request{Model: "m", Messages: []Message{says(roleUser, prompt)}}
}

func says(role, text string) Message { return Message{role, []Block{{Type: BlockText, Text: text}}} }

// show prints a reply in one line.
func show(reply *Reply) string {
	parts := []string{reply.Finish}
	for _, b := range reply.Content {
		if !isToolCall(b) {
			parts = append(parts, b.Type+":"+b.Text)
			continue
		}
		if len(b.ID) > 20 {
			b.ID = "minted"
		}
		parts = append(parts, fmt.Sprintf("%s:%s(%s)", b.ID, b.Name, b.Arguments))
	}
	return strings.Join(parts, " ")
}

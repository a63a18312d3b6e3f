package harness_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
)

// callsPay is a model that always calls the tool "pay". It needs no socket, so that the test's clock can be fake.
type callsPay struct{}

func (callsPay) RoundTrip(*http.Request) (*http.Response, error) {
	const reply = `data: {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"1","function":{"name":"pay","arguments":"{}"}}]},` +
		`"finish_reason":"tool_calls"}]}` + "\n\ndata: [DONE]\n\n"
	header := http.Header{"Content-Type": {"text/event-stream"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(reply))}, nil
}

func TestShutdownWaitsForTheToolOfACancelledRun(t *testing.T) {
	const toolTakes = time.Hour
	for name, test := range map[string]struct {
		grace time.Duration
		want  error
	}{
		"until it returns":       {2 * toolTakes, nil},
		"until its context ends": {toolTakes / 2, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			launch := must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir()}))
			synctest.Test(t, func(t *testing.T) {
				defer time.Sleep(toolTakes)
				endpoint := harness.Endpoint{BaseURL: "http://127.0.0.1", APIKey: "key", HTTPClient: &http.Client{Transport: callsPay{}}}
				h := must.Get(harness.New(harness.Config{Launch: launch, Endpoint: endpoint}))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var paid atomic.Bool
				pay := harness.NewTool("pay", "", func(context.Context, struct{}) (string, error) {
					cancel()
					time.Sleep(toolTakes)
					paid.Store(true)
					return "paid", nil
				})
				_, err := h.Run(ctx, "pay", harness.WithAgent(harness.Agent{Tools: []harness.Tool{pay}}))
				must.Is(t, err, context.Canceled)

				grace, stop := context.WithTimeout(t.Context(), test.grace)
				defer stop()
				must.Is(t, h.Shutdown(grace), test.want)
				must.Equal(t, paid.Load(), test.want == nil)
			})
		})
	}
}

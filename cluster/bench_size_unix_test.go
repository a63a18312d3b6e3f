//go:build unix

package cluster_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// BenchmarkSize gives the CPU of a run with a large prompt, answer or tool result, on a local Harness
// and through a cluster. The model, the client, the node and the NATS server all count.
func BenchmarkSize(b *testing.B) {
	const line = "if got := parse(\"some words\"); got != want { return errors.New(\"they differ\") }\n"
	for _, size := range []int{100, 100_000, 1_000_000} {
		text := strings.Repeat(line, 1+size/len(line))
		tool := harness.NewTool("fetch", "", func(context.Context, struct{}) (string, error) { return text, nil })
		for _, c := range []struct {
			name, prompt, answer string
			tools                []harness.Tool
		}{{"prompt", text, "done", nil}, {"answer", "hi", text, nil}, {"tool", "hi", "done", []harness.Tool{tool}}} {
			for _, through := range []string{"library", "cluster"} {
				b.Run(fmt.Sprint(c.name, "/", size, "/", through), func(b *testing.B) {
					launch := must.Get(bundled.Launch(b.Context(), bundled.Options{StateDir: b.TempDir(), BaseURL: cheapModel(b, c.answer, c.tools != nil)}))
					tc := newTestCluster(b, cluster.Config{})
					node := tc.serve(tc.dial(tc.url), harness.Config{Launch: launch, Workspace: b.TempDir(), Endpoint: harness.Endpoint{ContextWindow: 10_000_000}})
					runner := map[string]runtest.Runner{"library": node.harness, "cluster": tc}[through]
					began := cpuUsed(b)
					for b.Loop() {
						must.Equal(b, must.Get(runner.Run(b.Context(), c.prompt, harness.WithAgent(harness.Agent{Tools: c.tools}))).FinalResponse, c.answer)
					}
					b.ReportMetric((cpuUsed(b)-began).Seconds()*1000/float64(b.N), "cpu-ms")
				})
			}
		}
	}
}

// cheapModel returns the URL of a model that, unlike harnesstest's, parses no request and encodes its answer only once.
func cheapModel(b *testing.B, answer string, callsTool bool) string {
	const event = `data: {"choices":[{"index":0,"delta":%s,"finish_reason":%s}]}` + "\n\n"
	var says []byte
	for piece := range strings.Lines(answer) {
		says = fmt.Appendf(says, event, must.Get(json.Marshal(map[string]string{"content": piece})), "null")
	}
	says = fmt.Appendf(says, event+"data: [DONE]\n\n", "{}", `"stop"`)
	calls := fmt.Appendf(nil, event+"data: [DONE]\n\n", `{"tool_calls":[{"index":0,"id":"1","function":{"name":"fetch","arguments":"{}"}}]}`, `"tool_calls"`)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start, _ := io.ReadAll(io.LimitReader(r.Body, 4096))
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		if callsTool && !bytes.Contains(start, []byte(`"tool_calls"`)) {
			_, _ = w.Write(calls)
		} else {
			_, _ = w.Write(says)
		}
	}))
	b.Cleanup(server.Close)
	return server.URL
}

// BenchmarkList gives the CPU, with the server's, of listing many conversations, and the hundredth that have a prefix.
func BenchmarkList(b *testing.B) {
	for _, count := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			tc := newTestCluster(b, cluster.Config{})
			s := tc.store(tc.dial(tc.url))
			for i := range count {
				appendTo(b, s, fmt.Sprint(i%100, "/", i), long(2000))
			}
			for prefix, want := range map[string]int{"": count, "7/": count / 100} {
				b.Run("prefix="+prefix, func(b *testing.B) {
					began := cpuUsed(b)
					for b.Loop() {
						listed := 0
						for cursor, more := "", true; more; more = cursor != "" {
							page, next, err := store.ListPrefix(b.Context(), s, prefix, cursor, 1000)
							must.OK(b, err)
							listed, cursor = listed+len(page), next
						}
						must.Equal(b, listed, want)
					}
					b.ReportMetric((cpuUsed(b)-began).Seconds()*1000/float64(b.N), "cpu-ms")
				})
			}
		})
	}
}

func cpuUsed(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must.OK(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

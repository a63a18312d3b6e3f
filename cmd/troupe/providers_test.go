package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func TestALocalModelNeedsNoKeyAndTakesAWindow(t *testing.T) {
	troupe := onBundled(t)
	t.Setenv(keyVariable, "")
	troupe("run", "!say hi").exits(exitOK)
	troupe("run", "--context-window", "1000", strings.Repeat("word ", 5000)).exits(exitFailed, "context window 1000")
	troupe("run", "--context-window", "-1", "hi").exits(exitUsage, "negative")
	troupe("run", "--context-window", "1000", "--runtime", "dsh", "hi").exits(exitUsage, "bundled runtime only")
}

func TestAFlaggedJobFailsAlone(t *testing.T) {
	model := dshtest.Start(t)
	model.Handle("!flagged", func(call *harnesstest.ModelCall) {
		call.ResponseWriter().WriteHeader(http.StatusForbidden)
		_, _ = io.WriteString(call.ResponseWriter(), `{"error":{"code":403,"message":"flagged","metadata":{"flagged_input":"x"}}}`)
	})
	jobs, out := tempFile(t, "jobs", `{"prompt":"!flagged"}`, `{"prompt":"!say two"}`), resultsPath(t)
	onModel(t, model)("batch", jobs, "--out", out, "-p", "1", "--retries", "1").exits(exitFailed)
	must.Equal(t, outcomes(t, out), "1!content_filtered 2=two")
	must.Equal(t, model.Calls("!flagged"), 1)
}

func TestRowsNameTheModelThatALocalServerHas(t *testing.T) {
	model := dshtest.Start(t)
	model.Handle("!any", func(call *harnesstest.ModelCall) {
		call.Send(`{"model":"smollm2","choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}`)
	})
	troupe := onModel(t, model)
	must.Contain(t, troupe("run", "--json", "!any").exits(exitOK).stdout.String(), `"model":"smollm2"`)
	must.Contain(t, troupe("run", "--json", "--model", "alias", "!any").exits(exitOK).stdout.String(), `"model":"alias"`)
}

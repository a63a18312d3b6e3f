package bundled_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/internal/runtest"
)

// A llamaServer is the URL of llama.cpp, with the model that .ci/run prepares. Its four slots share a cache of 512 tokens.
type llamaServer string

func startLlama(t *testing.T) llamaServer {
	dshtest.Require(t)
	server, err := proc.Start(proc.Spec{
		Command: filepath.Join(dshtest.Checkout(), ".cache", "llama", "bin", "llama-server"),
		Args: strings.Fields(`--model .cache/smollm2.gguf --alias smollm2 --jinja --chat-template-file testdata/llama/tools.jinja
			--host 127.0.0.1 --port 0 --offline --no-webui --metrics --slots
			--threads 1 --threads-batch 1 --ctx-size 512 --parallel 4 --kv-unified --cache-ram 0`),
		Dir: dshtest.Checkout(), StderrLines: 50, StderrBytes: 8192,
	})
	must.True(t, err == nil, "llama-server, which .ci/run installs, starts: %v", err)
	t.Cleanup(func() {
		server.Kill()
		<-server.Done()
		must.OK(t, server.Stdout().Close())
		if t.Failed() {
			t.Log(server.Stderr())
		}
	})
	listening := regexp.MustCompile(`is listening on (\S+)\n`)
	var found []string
	must.Eventually(t, func() bool {
		found = listening.FindStringSubmatch(server.Stderr())
		return found != nil
	})
	return llamaServer(found[1])
}

func (s llamaServer) get(t *testing.T, path string) []byte {
	request := must.Get(http.NewRequestWithContext(must.Context(t), http.MethodGet, string(s)+path, nil))
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must.OK(t, err)
	defer func() { must.OK(t, response.Body.Close()) }()
	return must.Get(io.ReadAll(response.Body))
}

// count returns one of the server's metrics.
func (s llamaServer) count(t *testing.T, name string) int {
	value := regexp.MustCompile(`(?m)^llamacpp:` + name + ` (\d+)`).FindSubmatch(s.get(t, "/metrics"))
	must.True(t, value != nil, "the server has the metric %s", name)
	return must.Get(strconv.Atoi(string(value[1])))
}

func TestRealLlamaServer(t *testing.T) {
	t.Setenv("DEEPSEEK_API_KEY", "")
	server := startLlama(t)
	launch := must.Get(bundled.Launch(must.Context(t), bundled.Options{StateDir: t.TempDir(), BaseURL: string(server) + "/v1"}))
	h := must.Get(harness.New(harness.Config{Launch: launch}))
	defer func() { must.OK(t, h.Close()) }()

	agent := func(tools ...harness.Tool) harness.RunOption {
		return harness.WithAgent(harness.Agent{Temperature: new(0.0), MaxTokens: 64, Tools: tools})
	}
	const question = "What is the capital of France?"

	t.Run("a stream, and its usage", func(t *testing.T) {
		input, output := server.count(t, "prompt_tokens_total"), server.count(t, "tokens_predicted_total")
		var deltas []string
		var result *harness.Result
		for update, err := range h.Stream(must.Context(t), question, agent()) {
			must.OK(t, err)
			if result = update.Result; update.Text != "" {
				deltas = append(deltas, update.Text)
			}
		}
		must.Contain(t, result.FinalResponse, "Paris")
		must.Equal(t, strings.Join(deltas, ""), result.FinalResponse)
		must.True(t, len(deltas) > 1, "the reply comes in pieces: %q", deltas)
		must.Equal(t, result.Model, "smollm2")
		must.Equal(t, result.Usage.Estimated, false)
		must.Equal(t, result.Usage.InputTokens, server.count(t, "prompt_tokens_total")-input)
		must.Equal(t, result.Usage.OutputTokens, server.count(t, "tokens_predicted_total")-output)
	})

	t.Run("a Go tool", func(t *testing.T) {
		type order struct {
			ID int `json:"id"`
		}
		asked := make(chan int, 500) // as many as a run has steps
		lookup := harness.NewTool("get_order", "Look up an order by its id.", func(_ context.Context, o order) (string, error) {
			asked <- o.ID
			return "Order 1017 is in Lisbon.", nil
		})
		must.Contain(t, runtest.Answer(t, h, "Where is order 1017?", agent(lookup)).FinalResponse, "Lisbon")
		must.Equal(t, len(asked), 1)
		must.Equal(t, <-asked, 1017)
	})

	t.Run("a typed answer", func(t *testing.T) {
		answer, _, err := harness.RunAs[struct {
			Capital string `json:"capital"`
		}](must.Context(t), h, question, agent())
		must.OK(t, err)
		must.Contain(t, answer.Capital, "Paris")
	})

	t.Run("an overflow", func(t *testing.T) {
		chat := h.Session("")
		// Each digit is a token, so Troupe's estimate lets this through, and it is the server that refuses.
		must.Is(t, runtest.Failure(t, chat, strings.Repeat("7", 600), agent()), harness.ErrContextOverflow)
		must.Contain(t, runtest.Answer(t, chat, question, agent()).FinalResponse, "Paris")
	})

	t.Run("parallel runs that overfill the cache", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute) // the most work of all, on one thread
		defer cancel()
		var runs []<-chan harness.Outcome
		for i := range 4 {
			prompt := "My ticket is " + strings.Repeat(strconv.Itoa(i), 120) + ".\n\n" + question
			runs = append(runs, runtest.Begin(ctx, h, prompt, harness.WithAgent(harness.Agent{
				Temperature: new(0.0), Extra: map[string]any{"grammar": `root ::= "Paris" | "Madrid"`}, // so that each reply ends soon
			})))
		}
		for _, run := range runs {
			outcome := <-run
			must.OK(t, outcome.Err)
			must.Equal(t, outcome.Result.FinalResponse, "Paris")
		}
		t.Logf("the server refused %d calls", h.Stats().Model.Refused)
	})

	t.Run("a cancel frees the slot", func(t *testing.T) {
		const replyCap = 400
		endless := harness.WithAgent(harness.Agent{MaxTokens: replyCap, Extra: map[string]any{"ignore_eos": true}})
		ctx, cancel := context.WithCancel(must.Context(t))
		defer cancel()
		var failure error
		for update, err := range h.Stream(ctx, question, endless) {
			if failure = errors.Join(failure, err); update.Text != "" {
				cancel()
			}
		}
		must.Is(t, failure, context.Canceled)
		must.Eventually(t, func() bool { return server.count(t, "requests_processing") == 0 })

		var slots []struct {
			Next []struct {
				Decoded int `json:"n_decoded"`
			} `json:"next_token"`
		}
		must.OK(t, json.Unmarshal(server.get(t, "/slots"), &slots))
		longest := 0
		for _, slot := range slots {
			for _, next := range slot.Next {
				longest = max(longest, next.Decoded)
			}
		}
		must.True(t, 0 < longest && longest < replyCap, "the server stops early, not after %d tokens", longest)
	})
}

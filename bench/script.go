//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/harness/harnesstest"
)

// chunkFormat has the fields that DeepSeek sends with each delta.
const chunkFormat = `{"id":"1f633d8b-fc03-2625-086f-14113c411638","object":"chat.completion.chunk","created":1798749206,"model":"deepseek-flash",` +
	`"system_fingerprint":"fp_a49d71b8a1_prod0820_fp8_kvcache","choices":[{"index":0,"delta":{"content":%q},"logprobs":null,"finish_reason":null}]}`

// word is a reply's delta number i. Each is different, so that the answer shows their order.
func word(i int) string { return fmt.Sprintf("w%03d ", i) }

// A script is what the model does in each run. It calls bash, one reply for each command, and then
// answers with the prompt. The deltas are shared out among the replies.
type script struct {
	deltas, commands int
	gap              time.Duration // between two deltas
}

// answer is what comes before the prompt in the last reply.
func (s script) answer() string { return s.reply(s.commands) }

// streamed is all that an observer gets before the prompt.
func (s script) streamed() string {
	var text strings.Builder
	for step := range s.commands + 1 {
		text.WriteString(s.reply(step))
	}
	return text.String()
}

func (s script) reply(step int) string {
	var text strings.Builder
	for i := range s.deltasIn(step) {
		text.WriteString(word(i))
	}
	return text.String()
}

func (s script) deltasIn(step int) int { return (s.deltas + step) / (s.commands + 1) }

// serve fails the run unless each command has printed what it should.
func (s script) serve(call *harnesstest.ModelCall) {
	prompt, results := call.Prompt(), call.ToolResults()
	for step, result := range results {
		if strings.TrimSpace(result) != fmt.Sprint(prompt, "-", step) {
			call.Fail(http.StatusBadRequest, "a command printed "+result)
			return
		}
	}
	step, next := len(results), time.Now()
	if s.gap > 0 {
		next = next.Add(-rand.N(s.gap)) // streams that were in step would let the client read many at each wake-up
	}
	for i := range s.deltasIn(step) {
		next = next.Add(s.gap)
		time.Sleep(time.Until(next))
		if strings.HasSuffix(call.Request.URL.Path, "/messages") {
			call.Stream(word(i))
		} else {
			call.Send(fmt.Sprintf(chunkFormat, word(i)))
		}
	}
	if step < s.commands {
		call.CallTool("bash", fmt.Sprintf(`{"command":"echo %s-%d","description":"Print the step"}`, prompt, step))
	} else {
		call.Say(prompt)
	}
}

// holdLastReply returns serve, but the first n runs wait before their last reply until all n are there.
func (s script) holdLastReply(n int) func(*harnesstest.ModelCall) {
	var mu sync.Mutex
	all := make(chan struct{})
	return func(call *harnesstest.ModelCall) {
		if len(call.ToolResults()) == s.commands {
			mu.Lock()
			if n--; n == 0 {
				close(all)
			}
			mu.Unlock()
			<-all
		}
		s.serve(call)
	}
}

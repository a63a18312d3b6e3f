//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/harness/harnesstest"
)

// A script is what the model does in each run. It calls a tool, one reply for each call, and then
// answers with the prompt. The deltas are shared out among the replies.
type script struct {
	deltas, calls int
	gap           time.Duration // between two deltas
	bash          bool          // the tool is bash, and not the Go function echo
	tls           bool          // on HTTP/2, and with random padding in each chunk, as OpenAI has
	conversation  bool          // the prompt is the number of earlier turns
	hold          int           // no run is answered until that many are in flight
}

// word is a reply's delta number i. Each is different, so that the answer shows their order.
func word(i int) string { return fmt.Sprintf("w%03d ", i) }

// answer is what comes before the prompt in the last reply.
func (s script) answer() string { return s.reply(s.calls) }

// streamed is all that an observer gets before the prompt.
func (s script) streamed() string {
	var text strings.Builder
	for step := range s.calls + 1 {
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

func (s script) deltasIn(step int) int { return (s.deltas + step) / (s.calls + 1) }

func (s script) server() func(*harnesstest.ModelCall) {
	var arrived atomic.Int64
	all := make(chan struct{})
	return func(call *harnesstest.ModelCall) {
		if err := s.check(call); err != nil {
			call.Fail(http.StatusBadRequest, err.Error())
			return
		}
		var reply replier = call
		if !strings.HasSuffix(call.Request.URL.Path, "/messages") {
			reply = startChat(call, s.tls)
		}
		if s.hold > 0 {
			if arrived.Add(1) == int64(s.hold) {
				close(all)
			}
			select {
			case <-all:
			case <-call.Context().Done():
			}
		}
		s.serve(reply, call.Prompt(), len(call.ToolResults()))
	}
}

// check requires that each tool has returned what it should, and that a conversation's history is whole.
func (s script) check(call *harnesstest.ModelCall) error {
	prompt := call.Prompt()
	for step, result := range call.ToolResults() {
		if strings.TrimSpace(result) != fmt.Sprint(prompt, "-", step) {
			return fmt.Errorf("a tool returned %q", result)
		}
	}
	if !s.conversation {
		return nil
	}
	answer, turns := s.answer(), 0
	for _, m := range call.Messages {
		if m.Role == "assistant" && m.Text == answer+strconv.Itoa(turns) {
			turns++
		}
	}
	if prompt != strconv.Itoa(turns) {
		return fmt.Errorf("the history of turn %s has %d answers", prompt, turns)
	}
	return nil
}

func (s script) serve(reply replier, prompt string, step int) {
	next := time.Now()
	if s.gap > 0 {
		next = next.Add(-rand.N(s.gap)) // streams that were in step would let the client read many at each wake-up
	}
	for i := range s.deltasIn(step) {
		next = next.Add(s.gap)
		time.Sleep(time.Until(next))
		reply.Stream(word(i))
	}
	switch {
	case step == s.calls:
		reply.Say(prompt)
	case s.bash:
		reply.CallTool("bash", fmt.Sprintf(`{"command":"echo %s-%d","description":"Print the step"}`, prompt, step))
	default:
		reply.CallTool("echo", fmt.Sprintf(`{"text":"%s-%d"}`, prompt, step))
	}
}

type replier interface {
	Stream(pieces ...string)
	Say(pieces ...string)
	CallTool(name, arguments string)
}

// A chat replies with all the fields that DeepSeek sends, which a ModelCall leaves out.
type chat struct {
	call   *harnesstest.ModelCall
	id     uint64
	padded bool
}

func startChat(call *harnesstest.ModelCall, padded bool) chat {
	c := chat{call, rand.Uint64(), padded}
	c.send(`{"role":"assistant","content":""}`, "null", "")
	return c
}

func (c chat) Stream(pieces ...string) {
	for _, piece := range pieces {
		c.send(fmt.Sprintf(`{"content":%q}`, piece), "null", "")
	}
}

func (c chat) Say(pieces ...string) {
	c.Stream(pieces...)
	c.finish(`"stop"`)
}

func (c chat) CallTool(name, arguments string) {
	c.send(fmt.Sprintf(`{"tool_calls":[{"index":0,"id":"call_%x","type":"function","function":{"name":%q,"arguments":%q}}]}`, c.id, name, arguments), "null", "")
	c.finish(`"tool_calls"`)
}

func (c chat) finish(reason string) {
	c.send(`{"content":""}`, reason, `,"usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":15}`)
	c.call.Send("[DONE]")
}

func (c chat) send(delta, finish, more string) {
	if c.padded {
		more += fmt.Sprintf(`,"obfuscation":"%x"`, rand.Uint64()>>rand.N(56))
	}
	c.call.Send(fmt.Sprintf(`{"id":"1f633d8b-fc03-2625-%016x","object":"chat.completion.chunk","created":1798749206,"model":"deepseek-flash",`+
		`"system_fingerprint":"fp_a49d71b8a1_prod0820_fp8_kvcache","choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s}]%s}`,
		c.id, delta, finish, more))
}

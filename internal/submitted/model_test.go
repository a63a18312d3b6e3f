package submitted_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

type (
	call    = harnesstest.ModelToolCall
	calls   []call // of one reply
	history = []harnesstest.ModelMessage
)

// script returns a prompt that has the model make those replies, and then a last one. Reply n says "reply n. ".
func script(replies ...calls) string { return "!" + string(must.Get(json.Marshal(replies))) }

func use(tool, item string) call {
	return call{Name: tool, Arguments: fmt.Sprintf(`{"item":%q}`, item)}
}

func question(id string) call {
	return call{Name: wire.QuestionTool, Arguments: fmt.Sprintf(`{"questions":[{"id":%q,"question":"Which?"}]}`, id)}
}

func foreground(replies ...calls) call { return subagent(false, replies) }
func background(replies ...calls) call { return subagent(true, replies) }

func subagent(inBackground bool, replies []calls) call {
	return call{Name: "subagent", Arguments: fmt.Sprintf(`{"prompt":%q,"run_in_background":%t}`, script(replies...), inBackground)}
}

const (
	typedAnswer  = `{"total":7}`
	outputTokens = 5 // of each reply
)

var replyNumber = regexp.MustCompile(`reply (\d+)\. `)

// reply is the model. It knows how far it has come from the history alone.
func (w *world) reply(c *harnesstest.ModelCall) {
	replies, made := w.read(c.Messages)
	if strings.HasPrefix(c.Prompt(), "The conversation above is about to be replaced") {
		c.Say(fmt.Sprintf("I have made reply %d. ", made))
		return
	}
	c.Send(`{"choices":[{"index":0,"delta":{"reasoning_content":"Hm. "}}]}`)
	for _, piece := range []string{"re", "ply ", fmt.Sprintf("%d. ", made+1)} {
		c.Stream(piece)
		if !sleep(c.Context(), w.vary(w.pieceTakes)) {
			return
		}
	}
	var next calls
	if made < len(replies) {
		next = replies[made]
	} else if slices.Contains(c.Tools, wire.AnswerTool) {
		next = calls{{Name: wire.AnswerTool, Arguments: typedAnswer}}
	}
	for i, call := range next { // like some servers, it uses the same ids in each reply
		c.Send(fmt.Sprintf(`{"choices":[{"index":0,"delta":{"tool_calls":[{"index":%d,"id":"call%[1]d","function":{"name":%q,"arguments":%q}}]}}]}`, i, call.Name, call.Arguments))
	}
	if next != nil {
		c.Finish("tool_calls")
	} else {
		c.Finish("stop")
	}
}

// read notes what the model is told. It returns the latest script, and how many replies have followed it.
func (w *world) read(request history) (replies []calls, made int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, request)
	byID := map[string]call{}
	for _, m := range request {
		for _, call := range m.ToolCalls {
			byID[call.ID] = call
		}
		switch number := replyNumber.FindStringSubmatch(m.Text); {
		case m.Role == "tool":
			call := byID[m.ToolCallID]
			call.ID = ""
			if before, ok := w.told[call]; ok && before != m.Text && w.window == 0 {
				w.t.Errorf("%v has two results: %q and %q", call, before, m.Text)
			}
			w.told[call] = m.Text
		case strings.HasPrefix(m.Text, "!"):
			replies, made = nil, 0
			must.Get(0, json.Unmarshal([]byte(m.Text[1:]), &replies))
		case number != nil && !strings.HasPrefix(m.Text, "Subagent "):
			made = must.Get(strconv.Atoi(number[1]))
		}
	}
	return replies, made
}

// vary returns a seeded duration whose mean is d.
func (w *world) vary(d time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Duration(float64(d) * (0.5 + w.random.Float64()))
}

// A pipeTransport streams a handler's responses with no socket, which would stop the simulated clock.
type pipeTransport struct{ http.Handler }

type pipeWriter struct {
	http.ResponseWriter
	body io.Writer
}

func (w pipeWriter) Write(p []byte) (int, error) { return w.body.Write(p) }

func (p pipeTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	body, sink := io.Pipe()
	go func() {
		p.ServeHTTP(pipeWriter{httptest.NewRecorder(), sink}, r)
		_ = r.Body.Close()
		sink.CloseWithError(r.Context().Err())
	}()
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body}, nil
}

package bundled_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/wire"
)

func TestDeltasAreMergedButNotHeldByAStall(t *testing.T) {
	s := newSite(t)
	words, seen := slices.Repeat([]string{"word "}, 2000), make(chan struct{})
	whole := strings.Join(words, "")
	s.Handle("!stall", func(call *harnesstest.ModelCall) {
		call.Stream(words...)
		select {
		case <-seen:
			call.Say("and ", "more")
		case <-call.Context().Done():
		}
	})
	var texts []string
	res := runtest.Answer(t, s.harness(harness.Config{}), "!stall", harness.WithObserver(func(u harness.Update) {
		if u.Text != "" {
			if texts = append(texts, u.Text); strings.Join(texts, "") == whole {
				close(seen)
			}
		}
	}))
	must.Equal(t, texts[0], "word ")
	must.True(t, len(texts) < len(words)/2, "%d deltas came as %d", len(words), len(texts))
	must.Equal(t, strings.Join(texts, ""), whole+"and more")
	must.Equal(t, res.FinalResponse, whole+"and more")
}

func TestUnwatchedDeltasStillJoinToTheMessage(t *testing.T) {
	res := runtest.Answer(t, newSite(t).harness(harness.Config{}), "!say one two three")
	var joined strings.Builder
	for _, event := range res.Events {
		if chunk, _ := event.Chunk(); event.Type == wire.EventAssistantChunk && chunk.Type == "text-delta" {
			joined.WriteString(chunk.Text)
		}
	}
	must.Equal(t, joined.String(), "one two three")
}

func TestAWideFanOutNeedsNoSetting(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{})
	must.OK(t, h.Start(must.Context(t)))
	must.Equal(t, len(h.Stats().Runtimes), 1)

	width := min(h.Capacity(), 1001)
	outcomes := make(chan []harness.Outcome)
	go func() { outcomes <- h.RunAll(t.Context(), slices.Repeat([]string{"!hold g"}, width)) }()
	must.Eventually(t, func() bool { return s.Calls("!hold g") == width })
	s.Gate("g").Open()
	for _, o := range must.Receive(t, outcomes) {
		must.OK(t, o.Err)
		must.Equal(t, o.Result.FinalResponse, "g")
	}
}

func TestACancelKeepsTextThatWasHeld(t *testing.T) {
	s := newSite(t)
	// The body is read further only once its text has been decoded.
	decoded := make(chan struct{})
	client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		body := io.MultiReader(strings.NewReader(`data: {"choices":[{"delta":{"content":"partial"}}]}`+"\n\n"), reader(func([]byte) (int, error) {
			close(decoded)
			<-r.Context().Done()
			return 0, r.Context().Err()
		}))
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(body)}, r.Body.Close()
	})}
	chat := s.harness(harness.Config{Endpoint: harness.Endpoint{HTTPClient: client}}).Session("chat")
	ctx, cancel := context.WithCancel(t.Context())
	outcome := runtest.Begin(ctx, chat, "hello")
	must.Receive(t, decoded)
	cancel()
	must.Is(t, must.Receive(t, outcome).Err, context.Canceled)
	must.OK(t, chat.Close(must.Context(t)))
	history := must.Get(chat.History(must.Context(t)))
	reply := history[len(history)-1]
	must.Equal(t, reply.Text, "partial")
	must.True(t, reply.Interrupted, "the reply is marked as interrupted")
	must.True(t, reply.Usage.OutputTokens > 0, "the reply has its usage: %+v", reply.Usage)
}

type (
	roundTripper func(*http.Request) (*http.Response, error)
	reader       func([]byte) (int, error)
)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
func (f reader) Read(p []byte) (int, error)                              { return f(p) }

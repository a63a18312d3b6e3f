package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestAReplyIsPassedOnAsItComesAndCountedBeforeItsEnd(t *testing.T) {
	heard := make(chan struct{})
	f := setUp(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, whole[:3]...)
		<-heard
		send(w, hello) // it is held back for a moment, but not until the next event
		<-heard
		send(w, whole[3:]...)
	})
	response := f.open("/v1/messages", ask)
	f.readUntil(response, events(whole[:3]...))
	heard <- struct{}{}
	f.readUntil(response, events(hello))
	close(heard)
	f.readUntil(response, events(whole[3:]...))
	must.True(t, slices.Equal(recorded(f, &f.finals), []wire.Usage{wholeUsage}), "usage: %+v", f.finals)
	must.Equal(t, rest(response), "")
	must.Equal(t, f.sessions[0], session)
	must.OK(t, f.pass.Failure(session))
}

func TestTheProviderGetsOnlyTheConversationAndTheKey(t *testing.T) {
	f := setUp(t, streams(whole...))
	f.call(`{"stream":true,"messages":["cut \ud83d"],"dsh_session_log":{},"dsh_plugin_packages":[],"metadata":{"user_id":"u"}}`,
		"X-Deepseek-Harness-User-Id", "u", "Authorization", "Bearer token", "Cookie", "c", "Anthropic-Version", "2023-06-01")
	must.Equal(t, f.bodies[0], `{"messages":["cut �"],"stream":true}`)

	header := f.requests[0].Header
	names := slices.Sorted(maps.Keys(header))
	must.True(t, slices.Equal(names, []string{
		"Accept", "Anthropic-Version", "Authorization", "Content-Length", "Content-Type", "User-Agent", "X-Api-Key",
	}), "headers: %v", names)
	must.Equal(t, header.Get("X-Api-Key"), testKey)
	must.Equal(t, header.Get("Authorization"), "Bearer "+testKey)
	must.Equal(t, f.requests[0].URL.Path, "/v1/messages")
}

func TestOnlyARunInProgressMayCall(t *testing.T) {
	f := setUp(t, streams(whole...))
	for _, token := range []string{"", "other", testKey} {
		_, reply := f.call(ask, "X-Api-Key", token)
		must.Contain(t, reply, "authentication_error", "no run")
	}
	f.pass.Revoke()
	_, reply := f.call(ask)
	must.Contain(t, reply, "no run")

	ctx, cancel := context.WithCancel(t.Context())
	f.admit(ctx)
	cancel()
	_, reply = f.call(ask)
	must.Contain(t, reply, "no run")
	must.Equal(t, len(f.requests), 0)
}

func TestFilesAreNotFound(t *testing.T) {
	f := setUp(t, streams(whole...))
	must.Equal(t, f.open("/v1/files", "image").StatusCode, http.StatusNotFound)
	must.Equal(t, len(f.requests), 0)
}

func TestAFinalFailureIsOneThatDshDoesNotRepeat(t *testing.T) {
	for _, c := range []struct {
		name       string
		answer     http.HandlerFunc
		code, kind string
		says       string
	}{
		{"401", fails(401, "bad key "+testKey), messages.CodeAuth, "authentication_error", "bad key [redacted]"},
		{"402", fails(402, "pay"), messages.CodeNoBalance, "insufficient_quota", "pay"},
		{"404", fails(404, "what?"), messages.CodeInvalidRequest, "invalid_request_error", "Messages API"},
		{"overflow", fails(400, "prompt is too long"), messages.CodeContextOverflow, "context_length_exceeded", "too long"},
		{"429 for too long", fails(429, "slow down"), messages.CodeRateLimit, "invalid_request_error", "still refused"},
		{"an error event", streams(start, `{"type":"error","error":{"type":"permission_error","message":"no"}}`), messages.CodeAuth, "authentication_error", "no"},
		{"a web page", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") }, messages.CodeMalformed, "invalid_request_error", "Messages API"},
		{"a redirect", http.RedirectHandler("/login", http.StatusFound).ServeHTTP, messages.CodeInvalidRequest, "invalid_request_error", "redirects"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := setUp(t, c.answer)
			f.endpoint.MaxWait = time.Millisecond
			status, reply := f.call(ask)
			must.Equal(t, status, http.StatusBadRequest)
			must.Contain(t, reply, `"type":"`+c.kind+`"`, c.says)
			must.NotContain(t, reply, testKey)
			f.failedWith(c.code, c.says)
			must.OK(t, f.pass.Failure("another session"))
		})
	}
}

func TestACallThatCannotSucceedIsNotSent(t *testing.T) {
	spent := errors.New("the budget is spent")
	f := setUp(t, streams(whole...))
	f.call("[]")
	f.failedWith(messages.CodeInvalidRequest)

	f.allow = func() error { return spent }
	f.admit(t.Context())
	_, reply := f.call(ask)
	must.Contain(t, reply, "invalid_request_error", spent.Error())
	must.Is(t, f.pass.Failure(session), spent)

	f.endpoint.BaseURL, f.endpoint.APIKey = "https://model.test", ""
	f.admit(t.Context())
	f.call(ask)
	f.failedWith(messages.CodeNoKey)

	f.call(strings.Repeat(" ", maxRequest+1))
	f.failedWith(messages.CodeContextOverflow, "64 MiB")
	must.Equal(t, len(f.requests), 0)
}

func TestAnAttemptWithoutOutputIsRepeatedUnseen(t *testing.T) {
	inputOnly := wire.Usage{InputTokens: 10, CacheReadTokens: 90}
	for _, c := range []struct {
		name  string
		first http.HandlerFunc
		code  string
		usage wire.Usage
	}{
		{"429", fails(429, "slow down"), messages.CodeRateLimit, wire.Usage{}},
		{"529", fails(529, "busy"), messages.CodeServer, wire.Usage{}},
		{"500", fails(500, "oops"), messages.CodeServer, wire.Usage{}},
		{"overloaded", streams(start, `{"type":"error","error":{"type":"overloaded_error"}}`), messages.CodeServer, wire.Usage{}},
		{"cut off", streams(start, openText), messages.CodeStreamClosed, inputOnly},
		{"garbled", streams(start, "{"), messages.CodeMalformed, inputOnly},
		{"empty", streams(start, endTurn, stop), messages.CodeEmpty, wholeUsage},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, c.first, streams(whole...))
			_, reply := f.call(ask)
			must.Equal(t, reply, events(whole...))
			must.Equal(t, f.waits[0].Failure.Code, c.code)
			must.True(t, slices.Equal(f.finals, []wire.Usage{c.usage, wholeUsage}), "usage: %+v", f.finals)
			must.Equal(t, f.client.Stats().Retries, 1)
		})
	}
}

// breaksOff returns an answer that sends some output and then tail, and a way to make the call that returns what follows the output.
func breaksOff(tail string) (http.HandlerFunc, func(*fixture) string) {
	heard := make(chan struct{})
	answer := func(w http.ResponseWriter, _ *http.Request) {
		send(w, whole[:3]...)
		<-heard
		_, _ = io.WriteString(w, tail)
	}
	return answer, func(f *fixture) string {
		response := f.open("/v1/messages", ask)
		f.readUntil(response, events(hello))
		heard <- struct{}{}
		return rest(response)
	}
}

func TestAStreamThatBreaksIsAskedForAgainFiveTimesInAll(t *testing.T) {
	answer, call := breaksOff(events(closeText, endTurn))
	f := setUp(t, answer)
	for range 4 {
		must.Contain(t, call(f), "event: error\n", `"type":"api_error"`)
		f.failedWith(messages.CodeStreamClosed)
	}
	must.Contain(t, call(f), "event: error\n", `"type":"invalid_request_error"`)
	f.failedWith(messages.CodeStreamClosed)
	must.Equal(t, len(f.requests), 5)
	must.Equal(t, len(f.waits), 4)
}

func TestHalfAnEventIsNotPassedOnAndTheOutputIsEstimated(t *testing.T) {
	answer, call := breaksOff(`data: {"type":"half`)
	f := setUp(t, answer, streams(whole...))
	reply := call(f)
	must.Contain(t, reply, "api_error")
	must.NotContain(t, reply, "half")
	must.Equal(t, f.finals[0], wire.Usage{InputTokens: 10, CacheReadTokens: 90, OutputTokens: 3, Estimated: true})

	f.call(ask)
	must.OK(t, f.pass.Failure(session))
}

func TestASummaryIsPassedOnOnlyWhole(t *testing.T) {
	f := setUp(t, streams(whole[:3]...), streams(whole...))
	_, reply := f.call(ask, compactHeader, "1")
	must.Equal(t, reply, events(whole...))
}

func TestAWebSearchIsRepeatedAndCounted(t *testing.T) {
	const found = `{"type":"message","content":[],"usage":{"input_tokens":7,"output_tokens":2}}`
	f := setUp(t, fails(429, "slow down"), func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, found) })
	must.Equal(t, rest(f.open("/messages", `{"model":"m"}`)), found)
	must.Equal(t, f.requests[1].URL.Path, "/v1/messages")
	must.Equal(t, f.finals[1], wire.Usage{InputTokens: 7, OutputTokens: 2})
}

func TestACallThatTheLimiterHoldsGetsHeartbeats(t *testing.T) {
	release := make(chan struct{})
	f := setUp(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, whole[:3]...)
		<-release
		send(w, whole[3:]...)
	}, fails(402, "pay"))
	f.endpoint.MaxCalls, f.gateway.heartbeat = 1, time.Millisecond
	f.readUntil(f.open("/v1/messages", ask), hello)

	held := f.open("/v1/messages", ask, sessionHeader, "held")
	f.readUntil(held, ":\n\n:\n\n")
	must.Eventually(t, func() bool { return len(recorded(f, &f.waits)) == 1 })
	close(release)
	must.Contain(t, rest(held), "event: error\n", "insufficient_quota")
}

func TestACallEndsWithItsRunItsCallerOrItsGateway(t *testing.T) {
	for name, end := range map[string]func(*fixture, openReply){
		"Revoke":  func(f *fixture, _ openReply) { f.pass.Revoke() },
		"Close":   func(f *fixture, _ openReply) { f.gateway.Close() },
		"hang up": func(_ *fixture, response openReply) { _ = response.Body.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			left := make(chan struct{})
			f := setUp(t, func(w http.ResponseWriter, r *http.Request) {
				send(w, whole[:3]...)
				<-r.Context().Done()
				close(left)
			})
			response := f.open("/v1/messages", ask)
			end(f, response)
			if name == "hang up" {
				must.Eventually(t, func() bool { return len(recorded(f, &f.finals)) == 1 })
			}
			must.Equal(t, recorded(f, &f.finals)[0].OutputTokens, 3)
			must.Receive(t, left)
			must.OK(t, f.pass.Failure(session))
		})
	}
}

func TestRevokeDoesNotWaitForARuntimeThatHasStoppedReading(t *testing.T) {
	stuck := make(chan struct{})
	f := setUp(t, func(w http.ResponseWriter, r *http.Request) {
		send(w, whole[:3]...)
		filler := events(fmt.Sprintf(`{"type":"filler","text":%q}`, strings.Repeat("x", 64<<10)))
		// The timer fires once the gateway has stopped reading, because its own write blocks.
		stall := time.AfterFunc(time.Hour, func() { close(stuck) })
		for stall.Reset(300*time.Millisecond) && r.Context().Err() == nil {
			_, _ = io.WriteString(w, filler)
		}
		stall.Stop()
		<-r.Context().Done()
	})
	f.open("/v1/messages", ask)
	must.Receive(t, stuck)
	revoked := make(chan struct{})
	go func() {
		f.pass.Revoke()
		close(revoked)
	}()
	must.Receive(t, revoked)
}

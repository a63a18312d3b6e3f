package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestRejections(t *testing.T) {
	for name, c := range map[string]struct {
		answer        answer
		code, message string
		attempts      int
	}{
		"401":            {complaint(401, "bad key"), messages.CodeAuth, "bad key", 1},
		"403":            {status(403, ""), messages.CodeAuth, "HTTP 403 Forbidden", 1},
		"402":            {status(402, `{"error":"pay"}`), messages.CodeNoBalance, "pay", 1},
		"429 for quota":  {status(429, `{"error":{"message":"x","code":"insufficient_quota"}}`), messages.CodeNoBalance, "x", 1},
		"400, used up":   {complaint(400, "Quota exhausted"), messages.CodeNoBalance, "Quota exhausted", 1},
		"LiteLLM budget": {status(422, `{"error":{"message":"x","type":"budget_exceeded","code":"422"}}`), messages.CodeNoBalance, "x", 1},
		"vLLM":           {status(400, `{"object":"error","message":"x","code":400}`), messages.CodeInvalidRequest, "x", 1},
		"405":            {status(405, `{"detail":"Not Allowed"}`), messages.CodeInvalidRequest, "Not Allowed", 1},
		"Gemini":         {status(400, `[{"error":{"code":400,"message":"x"}}]`), messages.CodeInvalidRequest, "x", 1},
		"408":            {status(408, "{}"), messages.CodeTimeout, "HTTP 408 Request Timeout", maxFaults},
		"500":            {status(500, "oops\xff"), messages.CodeServer, "oops\uFFFD", maxFaults},
		"OpenRouter":     {status(502, `{"error":{"message":"Provider failed","metadata":{"raw":"x"}}}`), messages.CodeServer, "Provider failed: x", maxFaults},
	} {
		scripted(t, name, func(f *fixture) {
			e := f.fails(c.code)
			must.True(f, e.Message == c.message && e.Status >= 400, "got %+v", e)
			must.Equal(f, len(f.finals), c.attempts)
			must.Equal(f, f.finals[0], wire.Usage{})
			must.Equal(f, f.client.Stats(), messages.ModelStats{Retries: c.attempts - 1})
		}, c.answer)
	}
}

func TestAFaultIsTriedAgain(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		began := time.Now()
		must.Equal(f, show(f.succeeds()), "stop text:hello")
		must.Equal(f, fmt.Sprint(f.finals), fmt.Sprint([]wire.Usage{{InputTokens: 5, OutputTokens: 1, Estimated: true}, {}, {InputTokens: 10, OutputTokens: 5}}))
		must.True(f, f.waits[0].Failure.Code == messages.CodeStreamClosed && f.waits[0].Attempt == 1 && f.waits[0].DelayMS >= 100, "first wait: %+v", f.waits[0])
		must.True(f, f.waits[1].DelayMS == 20_000 && time.Since(began) > 20*time.Second, "Retry-After was not obeyed: %+v", f.waits[1])
		must.Equal(f, f.waits[0].Usage, f.finals[0])
		must.Equal(f, f.bodies[2], f.bodies[0])
	}, stream(text("half")), status(502, "", "Retry-After", "20"), hello)
}

func TestARefusalIsWaitedOut(t *testing.T) {
	for name, refusal := range map[string]answer{
		"seconds":          status(429, "", "Retry-After", "30"),
		"a date":           status(503, "", "Retry-After", "Sat, 01 Jan 2000 00:00:30 GMT"), // the fake clock starts at midnight
		"another clock":    status(429, "", "Retry-After", "Mon, 01 Jan 1990 00:00:30 GMT", "Date", "Mon, 01 Jan 1990 00:00:00 GMT"),
		"a window's quota": complaint(429, "quota exceeded", "Retry-After", "30"),
	} {
		scripted(t, name, func(f *fixture) {
			began := time.Now()
			f.succeeds()
			must.True(f, time.Since(began) >= 30*time.Second, "it waited for %v", time.Since(began))
			must.True(f, len(f.waits) == 1 && f.waits[0].DelayMS == 30_000, "waits: %+v", f.waits)
			must.Equal(f, f.client.Stats(), messages.ModelStats{Retries: 1, Refused: 1})
		}, refusal, hello)
	}
}

func TestMaxWait(t *testing.T) {
	for name, c := range map[string]struct {
		refusal answer
		code    string
	}{
		"429":                {complaint(429, "Quota exceeded for this window"), messages.CodeRateLimit},
		"503":                {status(503, ""), messages.CodeServer},
		"a long Retry-After": {status(429, "", "Retry-After", "86400"), messages.CodeRateLimit},
	} {
		scripted(t, name, func(f *fixture) {
			var calls sync.WaitGroup
			for range 20 { // most of them never get an attempt
				calls.Go(func() {
					began := time.Now()
					must.Contain(f, f.fails(c.code).Message, "still refused after 10m")
					must.True(f, time.Since(began).Round(time.Second) == defaultMaxWait, "it waited for %v", time.Since(began))
				})
				time.Sleep(time.Second)
			}
			calls.Wait()
		}, c.refusal)
	}
}

func TestTimeouts(t *testing.T) {
	for name, c := range map[string]struct {
		answer answer
		after  time.Duration
	}{
		"no headers":   {silence, idleTimeout},
		"a stall":      {drip(events(text("a")), time.Hour, ""), idleTimeout},
		"keep-alives":  {drip("", time.Minute, ": keep-alive\n\n"), outputTimeout},
		"empty chunks": {drip("", time.Minute, events(text(""))), outputTimeout},
	} {
		scripted(t, name, func(f *fixture) {
			began := time.Now()
			f.succeeds()
			must.Equal(f, time.Since(began).Round(time.Minute), c.after)
			must.Equal(f, f.waits[0].Failure.Code, messages.CodeTimeout)
			must.True(f, f.finals[0].Estimated, "the attempt was not counted")
		}, c.answer, hello)
	}
}

func TestCancel(t *testing.T) {
	for name, c := range map[string]struct {
		answer answer
		stats  messages.ModelStats
		usage  wire.Usage
	}{
		"before the headers": {silence, messages.ModelStats{Calls: 1}, wire.Usage{InputTokens: 5, Estimated: true}},
		"in a slow reply":    {drip("", 4*time.Minute, events(text("1234"))), messages.ModelStats{Calls: 1}, wire.Usage{InputTokens: 5, OutputTokens: 7, Estimated: true}},
		"in the limiter":     {status(429, "", "Retry-After", "60"), messages.ModelStats{Waiting: 1, Retries: 1, Refused: 1}, wire.Usage{}},
		"in the backoff":     {status(500, "", "Retry-After", "60"), messages.ModelStats{Waiting: 1, Retries: 1}, wire.Usage{}},
	} {
		scripted(t, name, func(f *fixture) {
			ctx, cancel := context.WithCancel(f.Context())
			go func() {
				defer cancel()
				time.Sleep(time.Second + time.Duration(c.usage.OutputTokens)*4*time.Minute)
				synctest.Wait()
				must.Equal(f, f.client.Stats(), c.stats)
			}()
			_, err := f.callIn(ctx)
			must.Is(f, err, context.Canceled)
			must.True(f, len(f.finals) == 1 && f.finals[0] == c.usage, "usage: %+v", f.finals)
		}, c.answer)
	}
}

func TestAllow(t *testing.T) {
	spent := errors.New("spent")
	for allowed, attempts := range []int{0, 0, 1, 1, 2} { // it is asked before and after each wait
		scripted(t, "", func(f *fixture) {
			f.endpoint.MaxCalls = 1
			f.allow = func() error {
				if allowed--; allowed < 0 {
					return spent
				}
				return nil
			}
			_, err := f.callIn(f.Context())
			must.Is(f, err, spent)
			must.Equal(f, len(f.bodies), attempts)

			f.allow, f.answers = nil, []answer{hello}
			f.succeeds() // so the permit was returned
		}, stream(finish("stop")))
	}
}

func TestAccounts(t *testing.T) {
	scripted(t, "one for each URL and key", func(f *fixture) {
		for _, c := range []struct {
			url, key string
			accounts int
		}{
			{"https://model.test/v1", "a", 1}, {"https://MODEL.test:443/v1/", " a\n", 1}, {"https://model.test/v1", "b", 2},
			{"https://model.test", "a", 3}, {"https://model.test/", "a", 3}, {"https://u:p@model.test", "", 4}, {"https://u:q@model.test", "", 5},
		} {
			f.endpoint.BaseURL, f.endpoint.APIKey = c.url, c.key
			f.succeeds()
			must.Equal(f, len(f.client.accounts.byID), c.accounts)
		}
	}, hello)
	scripted(t, "unused ones are forgotten", func(f *fixture) {
		held, _ := f.client.accounts.open(must.Get(validTarget(f.endpoint)), "m")
		for n := range 100 {
			f.endpoint.APIKey = fmt.Sprint("tenant", n)
			f.succeeds()
		}
		time.Sleep(forgetAfter + time.Second)
		f.endpoint.APIKey = testKey
		again, _ := f.client.accounts.open(must.Get(validTarget(f.endpoint)), "m")
		must.Equal(f, again, held)
		must.Equal(f, len(f.client.accounts.byID), 1)
	}, hello)
}

func validTarget(e messages.Endpoint) (*target, error) {
	t, err := newTarget(e, chatURL, nil)
	if err != nil {
		return nil, err
	}
	return t, nil
}

func TestARefusalInsideAnEmptyStreamIsWaitedOutToo(t *testing.T) {
	refusals := slices.Repeat([]answer{stream(`{"error":{"code":429,"message":"x"}}`)}, 2*maxFaults)
	scripted(t, "429", func(f *fixture) {
		f.succeeds()
		must.Equal(f, f.client.Stats(), messages.ModelStats{Retries: len(refusals), Refused: len(refusals)})
	}, append(refusals, hello)...)
}

package bundled_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

// showing returns an option that keeps what a reader of the run's stream has on the screen, and all that was ever there.
func showing(screen, ever *string) harness.RunOption {
	return harness.WithObserver(func(u harness.Update) {
		*screen, *ever = (*screen)[:len(*screen)-u.Retracted]+u.Text, *ever+u.Text
	})
}

func TestAFallbackAnswersForTheRestOfTheTurn(t *testing.T) {
	for name, outage := range map[string]func(*harnesstest.ModelCall){
		"overloaded":   func(call *harnesstest.ModelCall) { call.Fail(http.StatusServiceUnavailable, "busy") },
		"rate-limited": func(call *harnesstest.ModelCall) { call.Fail(http.StatusTooManyRequests, "slow down") },
		"broken off":   func(call *harnesstest.ModelCall) { call.Stream("half") },
		"silent":       func(call *harnesstest.ModelCall) { <-call.Context().Done() },
		"stalled":      func(call *harnesstest.ModelCall) { call.Stream("half"); <-call.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.Intercept(func(call *harnesstest.ModelCall) bool {
				if call.Model != "spare" {
					must.Equal(t, len(call.ToolResults()), 0)
					outage(call)
				}
				return call.Model != "spare"
			})
			var screen, ever string
			result := runtest.Answer(t, s.harness(harness.Config{}), "!tool look {}", showing(&screen, &ever), harness.WithAgent(harness.Agent{
				Endpoint: harness.Endpoint{MaxWait: 100 * time.Millisecond}, Fallbacks: []harness.Fallback{{Model: "spare"}},
				Tools: []harness.Tool{action("look", func(context.Context) (string, error) { return "seen", nil })},
			}))
			must.Equal(t, result.Model, "spare")
			must.Equal(t, screen, "seen")
		})
	}
}

// onlySpareAnswers returns a site on which the model "own" is down, and the model "gone" is unknown.
func onlySpareAnswers(t *testing.T) *testEnv {
	s := newSite(t)
	s.Intercept(func(call *harnesstest.ModelCall) bool {
		switch call.Model {
		case "own":
			call.ResponseWriter().Header().Set("Retry-After", "6") // so that it is left at once
			call.Fail(http.StatusInternalServerError, "down")
		case "gone":
			call.Fail(http.StatusNotFound, "no such model")
		}
		return call.Model != "spare"
	})
	return s
}

func TestAFallbackThatFailsDoesNotHideTheNext(t *testing.T) {
	agent := harness.Agent{Model: "own", Fallbacks: []harness.Fallback{{Model: "gone"}, {Model: "spare"}}}
	must.Equal(t, runtest.Answer(t, onlySpareAnswers(t).harness(harness.Config{}), "!say hi", harness.WithAgent(agent)).Model, "spare")
}

func TestANamedSubagentWithItsParentsModelHasItsFallbacks(t *testing.T) {
	agent := harness.Agent{Model: "own", Fallbacks: []harness.Fallback{{Model: "spare"}}, Tools: []harness.Tool{harness.Agent{}.AsTool("clerk", "")}}
	runtest.Expect(t, onlySpareAnswers(t).harness(harness.Config{}), `!tool clerk {"prompt":"!say hi"}`, "hi", harness.WithAgent(agent))
}

func TestARefusedKeyIsNoOutage(t *testing.T) {
	s := newSite(t)
	result, err := s.harness(harness.Config{}).Run(must.Context(t), "!401", harness.WithAgent(harness.Agent{Model: "own", Fallbacks: []harness.Fallback{{Model: "spare"}}}))
	must.Is(t, err, harness.ErrAuth)
	must.Equal(t, s.Calls("!401"), 1)
	must.Equal(t, result.Model, "own")
}

func TestABusyModelIsWaitedForIfItsFallbackFails(t *testing.T) {
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusUnauthorized, http.StatusBadRequest} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			s := lookingSite(t)
			var spareCalled atomic.Bool
			s.Intercept(func(call *harnesstest.ModelCall) bool {
				switch {
				case call.Model == "spare":
					spareCalled.Store(true)
					call.Fail(status, "no")
				case !spareCalled.Load():
					call.ResponseWriter().Header().Set("Retry-After", "6") // longer than a model with a fallback is waited for
					call.Fail(http.StatusRequestTimeout, "busy")
				default:
					return false
				}
				return true
			})
			agent := harness.Agent{Model: "own", Fallbacks: []harness.Fallback{{Model: "spare", Endpoint: harness.Endpoint{MaxWait: time.Nanosecond}}}}
			result := runtest.Answer(t, s.harness(harness.Config{}), "!look", harness.WithAgent(agent), pictures("photo"))
			must.Equal(t, result.Model, "own")
			must.Equal(t, result.FinalResponse, "sees photo")
			must.True(t, spareCalled.Load(), "the fallback was tried")
		})
	}
}

func TestConfigsHeadersStayWithItsServerAndKey(t *testing.T) {
	s, sent := newSite(t), make(chan http.Header, 1)
	s.Handle("!headers", func(call *harnesstest.ModelCall) { sent <- call.Request.Header; call.Say("ok") })
	h := s.harness(harness.Config{Endpoint: harness.Endpoint{Headers: map[string]string{"api-key": "azure", "X-Team": "usual"}}})
	type credentials struct{ bearer, key, team string }
	for want, endpoint := range map[credentials]harness.Endpoint{
		{key: "azure", team: "usual"}: {},
		{key: "azure", team: "own"}:   {Headers: map[string]string{"x-team": "own"}},
		{bearer: "Bearer own"}:        {APIKey: "own"},
		{}:                            {BaseURL: s.URL},
	} {
		runtest.Answer(t, h, "!headers", harness.WithAgent(harness.Agent{Endpoint: endpoint}))
		header := must.Receive(t, sent)
		must.Equal(t, credentials{header.Get("Authorization"), header.Get("Api-Key"), header.Get("X-Team")}, want)
	}
}

func TestAFallbackThatIsTooSmallForThePromptDoesNotHideTheNext(t *testing.T) {
	agent := harness.Agent{Model: "own", Fallbacks: []harness.Fallback{{Model: "small", Endpoint: harness.Endpoint{ContextWindow: 1000}}, {Model: "spare"}}}
	must.Equal(t, runtest.Answer(t, onlySpareAnswers(t).harness(harness.Config{}), filler(5000), harness.WithAgent(agent)).Model, "spare")
}

// A client may add a key.
func TestAnInnerAgentsClientNeverCallsItsParentsServer(t *testing.T) {
	tenant := newSite(t)
	inner := harness.Agent{Endpoint: harness.Endpoint{HTTPClient: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}}
	parent := harness.Agent{Endpoint: harness.Endpoint{BaseURL: tenant.URL}, Tools: []harness.Tool{inner.AsTool("clerk", "")}}
	runtest.Expect(t, newSite(t).harness(harness.Config{}), `!tool clerk {"prompt":"!say hi"}`, "hi", harness.WithAgent(parent))
	must.Equal(t, tenant.Calls("!say hi"), 0)
}

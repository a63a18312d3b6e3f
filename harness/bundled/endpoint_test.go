package bundled_test

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

func TestWhereTheKeyComesFrom(t *testing.T) {
	s := newSite(t)
	s.Handle("!key", func(call *harnesstest.ModelCall) { call.Say(call.Request.Header.Get("Authorization")) })
	t.Setenv("DEEPSEEK_API_KEY", "inherited")
	t.Setenv("DEEPSEEK_BASE_URL", s.URL)
	for want, test := range map[string]struct {
		option string
		edit   func(*harness.Config)
	}{
		"inherited": {"", func(*harness.Config) {}},
		"option":    {"option", func(c *harness.Config) { c.Launch.AddEnv = []string{"OTHER=1"} }},
		"added":     {"option", func(c *harness.Config) { c.Launch.AddEnv = []string{"DEEPSEEK_API_KEY=added"} }},
		"replaced": {"", func(c *harness.Config) {
			c.Launch.Env = []string{"DEEPSEEK_API_KEY=replaced", "DEEPSEEK_BASE_URL=" + s.URL}
		}},
		"config": {"option", func(c *harness.Config) { c.Endpoint.APIKey = "config" }},
	} {
		t.Run(want, func(t *testing.T) {
			cfg := harness.Config{Launch: must.Get(bundled.Launch(t.Context(), bundled.Options{StateDir: t.TempDir(), APIKey: test.option})), Workspace: s.workspace}
			test.edit(&cfg)
			h := must.Get(harness.New(cfg))
			defer func() { must.OK(t, h.Close()) }()
			runtest.Expect(t, h, "!key", "Bearer "+want)
		})
	}
}

func TestEndpointIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	_, err := harness.New(harness.Config{Launch: harness.Launch{Command: "dsh"}, Endpoint: harness.Endpoint{MaxCalls: 1}})
	must.Is(t, err, errors.ErrUnsupported)
}

func TestClientRefusesTheBundledRuntime(t *testing.T) {
	_, err := harness.NewClient(harness.Config{Launch: newSite(t).Launch(t.TempDir())})
	must.Is(t, err, errors.ErrUnsupported)
}

func TestFailuresCanBeToldApart(t *testing.T) {
	s := newSite(t)
	s.opts.APIKey, s.opts.BaseURL = "secret-key", strings.Replace(s.URL, "//", "//user:secret-password@", 1)+"/"
	spans := tracetest.NewInMemoryExporter()
	h := s.harness(harness.Config{Endpoint: harness.Endpoint{MaxWait: time.Millisecond}, TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))})
	s.Handle("!path", func(call *harnesstest.ModelCall) { call.Say(call.Request.URL.Path, fmt.Sprint(call.Request.Header)) })
	sent := runtest.Answer(t, h, "!path").FinalResponse
	must.True(t, strings.HasPrefix(sent, "/chat/completions"), "the path has one slash: %q", sent)
	must.NotContain(t, strings.ToLower(sent), "user-id")

	for _, test := range []struct {
		status int
		target error
		kind   string
	}{{401, harness.ErrAuth, "auth"}, {402, harness.ErrNoBalance, "no_balance"}, {429, harness.ErrRateLimited, "rate_limited"}} {
		s.Handle("!fail", func(call *harnesstest.ModelCall) { call.Fail(test.status, "no, secret-key") })
		result, err := h.Session(test.kind).Run(must.Context(t), "!fail")
		must.Is(t, err, test.target)
		must.Equal(t, must.As[*harness.TurnError](t, err).Status, test.status)
		must.Equal(t, harness.ErrorKind(err), test.kind)
		must.NotContain(t, fmt.Sprintf("%v %s", err, result.Notifications), "secret")
	}
	all := spans.GetSpans()
	must.NotContain(t, fmt.Sprint(all), "secret")
	must.Equal(t, all[0].Name, "chat deepseek-flash")
	must.Equal(t, all[0].Parent.SpanID(), all[1].SpanContext.SpanID())
}

func TestRefusedCallWaitsAndIsNotTakenForFrozen(t *testing.T) {
	s := newSite(t)
	var refused atomic.Bool
	s.Handle("!busy", func(call *harnesstest.ModelCall) {
		if refused.Swap(true) {
			call.Say("at last")
			return
		}
		call.ResponseWriter().Header().Set("Retry-After", "2")
		call.Fail(429, "slow down")
	})
	h := s.harness(harness.Config{ProbeAfter: 10 * time.Millisecond})
	var statuses []int
	runtest.Expect(t, h, "!busy", "at last", harness.WithObserver(func(u harness.Update) {
		if wait, ok := u.Notification.ModelWait(); ok && wait.Code != "" {
			statuses = append(statuses, wait.Status)
		}
	}))
	must.Equal(t, fmt.Sprint(statuses), "[429]")
	must.Equal(t, h.Stats().Model, harness.ModelStats{Retries: 1, Refused: 1})
	must.Equal(t, h.Stats().Restarts, 0)
}

func TestRuntimesShareOneLimiter(t *testing.T) {
	s := newSite(t)
	h := s.harness(harness.Config{Runtimes: 2, Endpoint: harness.Endpoint{MaxCalls: 1}})
	must.OK(t, h.Start(must.Context(t)))
	first := runtest.Begin(must.Context(t), h, "!hold g")
	must.Receive(t, s.Gate("g").Reached)
	second := runtest.Begin(must.Context(t), h, "!say second")
	must.Eventually(t, func() bool { return h.Stats().Model == harness.ModelStats{Calls: 1, Waiting: 1} })
	must.Equal(t, h.Stats().Runtimes[1].Runs, 1)
	s.Gate("g").Open()
	runtest.ExpectOutcome(t, first, "g")
	runtest.ExpectOutcome(t, second, "second")
}

func TestPrivateAuthority(t *testing.T) {
	s := newSite(t)
	proxy := httputil.NewSingleHostReverseProxy(must.Get(url.Parse(s.URL)))
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	server := httptest.NewUnstartedServer(proxy)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	s.opts.BaseURL = server.URL

	h := s.harness(harness.Config{})
	must.Contain(t, must.As[*harness.TurnError](t, runtest.Failure(t, h, "!say hi")).Message, "certificate")
	must.Equal(t, h.Stats().Model.Retries, 0)
	runtest.Expect(t, s.harness(harness.Config{ReasoningEffort: "medium", Endpoint: harness.Endpoint{HTTPClient: server.Client()}}), "!effort", "medium")
}

// net/http reads the proxy's variables once, so the host is a program of its own.
func TestProxyIsUsed(t *testing.T) {
	s := newSite(t)
	connected := make(chan string, 99)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		connected <- r.Method + " " + r.Host
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()
	s.startHost("hello", "DEEPSEEK_BASE_URL=https://model.invalid", "HTTPS_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=")
	must.Equal(t, must.Receive(t, connected), "CONNECT model.invalid:443")
}

func TestNoFormatPrintsTheKey(t *testing.T) {
	s := newSite(t)
	s.opts.APIKey, s.opts.BaseURL = "secret", "http://user:secret@127.0.0.1:1"
	cfg := harness.Config{Launch: must.Get(bundled.Launch(t.Context(), s.opts)), Endpoint: harness.Endpoint{APIKey: s.opts.APIKey, BaseURL: s.opts.BaseURL}}
	cfg.Launch.AddEnv = []string{"DEEPSEEK_API_KEY=secret"}
	must.NotContain(t, fmt.Sprintf("%[1]v %+[1]v %#[1]v", []any{s.opts, cfg}), "secret")
}

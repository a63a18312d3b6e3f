package model

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

func TestTheRequestsURLAndHeaders(t *testing.T) {
	for _, c := range []struct{ base, key, url, authorization string }{
		{"", "k", "https://api.deepseek.com/chat/completions", "Bearer k"},
		{"http://model.test/v1//", "k\n", "http://model.test/v1/chat/completions", "Bearer k"},
		{"http://model.test/v1/chat/completions/", "k", "http://model.test/v1/chat/completions", "Bearer k"},
		{"http://model.test/chat/completions", "k", "http://model.test/chat/completions", "Bearer k"},
		{"http://u:p@model.test/a%2Fb/?v=1#x", "", "http://model.test/a%2Fb/chat/completions?v=1", "Basic dTpw"},
	} {
		var got *http.Request
		scripted(t, "", func(f *fixture) {
			f.endpoint.BaseURL, f.endpoint.APIKey = c.base, c.key
			f.succeeds()
			must.Equal(f, got.URL.String(), c.url)
			must.Equal(f, got.Header.Get("Authorization"), c.authorization)
			must.Equal(f, len(got.Header), 4)
		}, func(r *http.Request) (*http.Response, error) {
			got = r
			return hello(r)
		})
	}
}

func TestABadEndpointMakesNoRequest(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		f.endpoint.APIKey = " "
		must.Contain(f, f.fails(messages.CodeNoKey).Message, "DEEPSEEK_API_KEY")
		f.endpoint.BaseURL = "htp://u:password@model.test"
		must.NotContain(f, f.fails(messages.CodeInvalidRequest).Message, "password")
		must.Equal(f, len(f.bodies), 0)
	}, hello)
}

func TestErrorsHoldNoSecret(t *testing.T) {
	echo := func(r *http.Request) string {
		return "explain " + r.Header.Get("Authorization") + " " + r.URL.String() + " pass/word " + r.URL.Query().Get("sig")
	}
	for name, answer := range map[string]answer{
		"a rejection":     func(r *http.Request) (*http.Response, error) { return complaint(401, echo(r))(r) },
		"a refusal":       func(r *http.Request) (*http.Response, error) { return status(429, echo(r))(r) },
		"the stream":      func(r *http.Request) (*http.Response, error) { return stream(`{"error":` + quote(echo(r)) + `}`)(r) },
		"a finish reason": func(r *http.Request) (*http.Response, error) { return stream(finish(echo(r)))(r) },
		"the transport":   func(r *http.Request) (*http.Response, error) { return nil, errors.New(echo(r)) },
	} {
		for _, key := range []string{testKey, "x", ""} {
			scripted(t, name, func(f *fixture) {
				f.endpoint.BaseURL, f.endpoint.APIKey, f.endpoint.MaxWait = "https://u:pass%2Fword@model.test?sig=top%20secret", key, time.Second
				_, err := f.callIn(f.Context())
				shown := err.Error() + string(must.Get(json.Marshal(f.waits)))
				must.Contain(f, shown, "explain", "[redacted]")
				must.NotContain(f, shown, "secret", "word", "Bearer x", "dTpwYXNz")
			}, answer)
		}
	}
}

func TestRedirects(t *testing.T) {
	for _, location := range []string{"https://other.test/", "https://sub.model.test/", "https://model.test:8443/", "http://model.test/"} {
		scripted(t, "", func(f *fixture) {
			must.Contain(f, f.fails(messages.CodeInvalidRequest).Message, "redirects")
			must.Equal(f, len(f.bodies), 1)
		}, status(307, "", "Location", location), hello)
	}
	scripted(t, "to the same host", func(f *fixture) {
		f.succeeds()
		must.Equal(f, f.bodies[1], f.bodies[0])
	}, status(308, "", "Location", "/v2/chat/completions"), hello)
}

func TestAnEndpointThatWasNeverReached(t *testing.T) {
	dialing := func(f *fixture, dial func(context.Context) error) {
		transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return nil, dial(ctx) }}
		f.Cleanup(transport.CloseIdleConnections)
		f.endpoint.HTTPClient = &http.Client{Transport: transport}
	}
	scripted(t, "refuses", func(f *fixture) {
		dialing(f, func(context.Context) error { return errors.New("connection refused") })
		must.Equal(f, f.fails(messages.CodeTransport).Message, "calling model.test: connection refused")
		must.True(f, len(f.finals) == maxFaultsUnreached && f.finals[0] == wire.Usage{}, "usage: %+v", f.finals)
	})
	scripted(t, "is silent", func(f *fixture) {
		dialing(f, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		began := time.Now()
		must.Contain(f, f.fails(messages.CodeTransport).Message, "model.test", "no connection")
		must.Equal(f, time.Since(began), connectTimeout)
		must.Equal(f, f.finals[0], wire.Usage{})
	})
	scripted(t, "is not one that has answered", func(f *fixture) {
		f.succeeds()
		dialing(f, func(context.Context) error { time.Sleep(30 * time.Second); return errors.New("no route") })
		must.Contain(f, f.fails(messages.CodeTransport).Message, "no route", "still refused after 10m")
	}, hello)
}

// A loopback is a real server, and a Client with the default transport.
type loopback struct {
	*httptest.Server
	client         *Client
	opened, closed atomic.Int64
}

func newLoopback(t *testing.T, handler http.HandlerFunc) *loopback {
	l := &loopback{Server: httptest.NewUnstartedServer(handler), client: must.Get(NewClient(Options{}))}
	l.Config.ErrorLog = log.New(io.Discard, "", 0)
	l.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			l.opened.Add(1)
		case http.StateClosed:
			l.closed.Add(1)
		}
	}
	t.Cleanup(l.Close)
	t.Cleanup(l.client.CloseIdleConnections)
	return l
}

func (l *loopback) call(ctx context.Context, hooks Hooks) error {
	_, err := l.client.Call(ctx, messages.Endpoint{BaseURL: l.URL, APIKey: testKey}, ask("hi"), hooks)
	return err
}

func sayHello(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, events(text("hello"), finish("stop"), done))
	w.(http.Flusher).Flush() // the body's end comes apart from [DONE]
}

func TestAnUntrustedCertificateFailsAtOnce(t *testing.T) {
	l := newLoopback(t, sayHello)
	l.StartTLS()
	must.Contain(t, must.As[*Error](t, l.call(t.Context(), Hooks{})).Message, "certificate")
	must.Equal(t, l.client.Stats().Retries, 0)
}

func TestTheProxyIsUsed(t *testing.T) {
	l := newLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI == "http://model.test/chat/completions" {
			sayHello(w, r)
		}
	})
	l.Start()
	must.True(t, l.client.transport.http.Proxy != nil, "the environment's proxy is ignored")
	l.client.transport.http.Proxy = http.ProxyURL(must.Get(url.Parse(l.URL))) // net/http reads the environment only once
	_, err := l.client.Call(t.Context(), messages.Endpoint{BaseURL: "http://model.test", APIKey: testKey}, ask("hi"), Hooks{})
	must.OK(t, err)
}

func TestConnectionsAreReused(t *testing.T) {
	const width = 16
	var arrived sync.WaitGroup
	l := newLoopback(t, func(w http.ResponseWriter, r *http.Request) {
		arrived.Done()
		arrived.Wait()
		sayHello(w, r)
	})
	l.Start()
	for range 8 {
		arrived.Add(width)
		var calls sync.WaitGroup
		for range width {
			calls.Go(func() { must.OK(t, l.call(t.Context(), Hooks{})) })
		}
		calls.Wait()
	}
	must.True(t, l.opened.Load() <= 2*width, "%d connections were opened", l.opened.Load())
}

func TestNoConnectionOutlivesItsCallAfterClose(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		for _, cancelled := range []bool{false, true} {
			proceed := make(chan struct{})
			l := newLoopback(t, func(w http.ResponseWriter, r *http.Request) {
				must.Equal(t, r.ProtoMajor == 2, http2)
				_, _ = io.Copy(io.Discard, r.Body)
				_, _ = io.WriteString(w, events(text("a")))
				w.(http.Flusher).Flush()
				select {
				case <-proceed:
					_, _ = io.WriteString(w, events(finish("stop"), done))
				case <-r.Context().Done():
				}
			})
			l.EnableHTTP2 = http2
			l.StartTLS()
			l.client.transport.http.TLSClientConfig = &tls.Config{RootCAs: l.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}

			ctx, cancel := context.WithCancel(t.Context())
			err := l.call(ctx, Hooks{Delta: func(string, string) {
				l.client.CloseIdleConnections()
				if cancelled {
					cancel()
				} else {
					close(proceed)
				}
			}})
			cancel()
			must.True(t, (err != nil) == cancelled, "the call ended with %v", err)
			must.Eventually(t, func() bool { return l.closed.Load() == 1 })
		}
	}
}

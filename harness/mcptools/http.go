package mcptools

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const maxErrorBody = 64 << 10

var errSessionGone = errors.New("the server does not know the session")

// A statusError is the HTTP status of a request that failed.
type statusError int

func (e statusError) Error() string { return fmt.Sprintf("%d %s", int(e), http.StatusText(int(e))) }

// isUndelivered reports whether a request got no reply, or only an HTTP error.
func isUndelivered(err error) bool {
	_, ok := errors.AsType[*url.Error](err)
	return ok
}

// isRefusal reports whether a server that works has turned down one request.
func isRefusal(err error) bool {
	status, _ := errors.AsType[statusError](err)
	return status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge || status == http.StatusTooManyRequests
}

// An httpLink is a server at a URL.
type httpLink struct {
	mcp.Transport
	config  Config
	url     *url.URL
	http    *http.Transport
	address *regexp.Regexp // matches the server's URLs, and captures the host
	version *atomic.Value  // the protocol's, which the SDK's transport is not told through a tap
}

func newHTTPLink(c Config, version *atomic.Value) (link, error) {
	address, err := url.Parse(c.URL)
	if err != nil || address.Host == "" {
		return nil, errors.New("its URL is not an http:// or https:// address") // which may hold a credential, so it is not quoted
	}
	l := &httpLink{
		config: c, url: address, version: version,
		http:    &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 64},
		address: regexp.MustCompile(`https?://(?:[^\s"/]*@)?(` + regexp.QuoteMeta(address.Host) + `)[^\s"]*`),
	}
	client := &http.Client{Transport: l}
	l.Transport = &mcp.StreamableClientTransport{Endpoint: c.URL, HTTPClient: client, DisableStandaloneSSE: true}
	if c.SSE {
		l.Transport = &mcp.SSEClientTransport{Endpoint: c.URL, HTTPClient: client}
	}
	return l, nil
}

// RoundTrip adds the server's headers. Another server, which a redirect or an SSE server may name, does not get them.
func (l *httpLink) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if version, known := l.version.Load().(string); known {
		r.Header.Set("Mcp-Protocol-Version", version)
	}
	if r.URL.Host == l.url.Host && (r.URL.Scheme == l.url.Scheme || r.URL.Scheme == "https") {
		for name, value := range l.config.Headers {
			r.Header.Set(name, value)
		}
	}
	response, err := l.http.RoundTrip(r)
	if err != nil || r.Method != http.MethodPost || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	return l.rejected(r, response)
}

// rejected turns an error status into an error of that one request. Given the status, the SDK would end the session.
func (l *httpLink) rejected(r *http.Request, response *http.Response) (*http.Response, error) {
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // the status is enough to go on
	_ = response.Body.Close()
	status := response.StatusCode
	if status != http.StatusNotFound && status != http.StatusBadRequest {
		return nil, statusError(status)
	}
	// The specification asks for 404, but many servers answer 400.
	inSession := l.config.SSE || r.Header.Get("Mcp-Session-Id") != ""
	if inSession && (status == http.StatusNotFound || bytes.Contains(bytes.ToLower(body), []byte("session"))) {
		return nil, errSessionGone
	}
	message, _ := jsonrpc.DecodeMessage(body)
	if reply, ok := message.(*jsonrpc.Response); !ok || reply.Error == nil || l.config.SSE {
		return nil, statusError(status)
	}
	response.Body = io.NopCloser(bytes.NewReader(body)) // the SDK acts on some of these errors
	return response, nil
}

func (l *httpLink) explain(err error) error { return l.redact(err) }

// redact shortens the URL to its host, since many servers take a key in the path or the query.
func (l *httpLink) redact(err error) error {
	if err == nil {
		return nil
	}
	return &reworded{l.address.ReplaceAllString(err.Error(), "$1"), err}
}

func (l *httpLink) close(session *mcp.ClientSession) {
	if session != nil {
		_ = session.Close()
	}
	l.http.CloseIdleConnections()
}

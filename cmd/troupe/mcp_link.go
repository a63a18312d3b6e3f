package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/proc"
)

// mcpExitGrace is how long a server has to exit after its input ends, and again after SIGTERM.
var mcpExitGrace = 2 * time.Second

// An mcpLink is the way to one server.
type mcpLink interface {
	mcp.Transport
	// explain adds what is known about why the server cannot be used.
	explain(error) error
	// redact removes any credential from an error.
	redact(error) error
	// close ends the session, which is nil if there never was one, and releases the link.
	close(*mcp.ClientSession)
}

func newMCPLink(c mcpConfig) (mcpLink, error) {
	if c.Type == "stdio" {
		return startStdioLink(c)
	}
	return newHTTPLink(c)
}

// A stdioLink is a server's process. Unlike the SDK's, it is detached
// from the terminal, and it ends with its descendants even if troupe is killed.
type stdioLink struct {
	mcp.Transport
	process *proc.Process
}

func startStdioLink(c mcpConfig) (mcpLink, error) {
	if _, err := os.Stat(cmp.Or(c.Cwd, ".")); err != nil { // Start would blame the command
		return nil, fmt.Errorf(`its "cwd": %w`, err)
	}
	env := environ.Without(os.Environ(), environ.Secrets())
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	p, err := proc.Start(proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Cwd, Env: env, StderrLines: 20, StderrBytes: 4096})
	if err != nil {
		return nil, err
	}
	output := &messageReader{Closer: p.Stdout(), lines: bufio.NewReader(p.Stdout())}
	return &stdioLink{&mcp.IOTransport{Reader: output, Writer: p.Stdin()}, p}, nil
}

// A messageReader leaves out the lines that are not messages. Many servers
// log to stdout, which other clients allow, but which ends the SDK's connection.
type messageReader struct {
	io.Closer
	lines         *bufio.Reader
	unread        []byte
	midLine, keep bool
}

func (r *messageReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 {
		part, err := r.lines.ReadSlice('\n')
		if len(part) == 0 {
			return 0, err
		}
		if !r.midLine {
			r.keep = messageStart.Match(part)
		}
		if r.midLine = errors.Is(err, bufio.ErrBufferFull); r.keep {
			r.unread = part
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// messageStart matches a JSON-RPC message, but not a line of a structured log.
var messageStart = regexp.MustCompile(`^\s*\{\s*"(jsonrpc|id|result|error|method|params)"`)

func (l *stdioLink) exitsInTime() bool {
	select {
	case <-l.process.Done():
		return true
	case <-time.After(mcpExitGrace):
		return false
	}
}

func (l *stdioLink) explain(err error) error {
	if l.exitsInTime() {
		if exit := l.process.Exit(); exit.Signal != "" {
			err = fmt.Errorf("%w (signal: %s)", err, exit.Signal)
		} else {
			err = fmt.Errorf("%w (exit code %d)", err, exit.Code)
		}
	}
	if stderr := l.process.Stderr(); stderr != "" {
		return fmt.Errorf("%w; its stderr ends:\n%s", err, stderr)
	}
	return err
}

func (*stdioLink) redact(err error) error { return err }

func (l *stdioLink) close(session *mcp.ClientSession) {
	// End the process first, because closing the session waits for a write that the server may never read.
	_ = l.process.Stdin().Close()
	if !l.exitsInTime() {
		if l.process.Terminate(); !l.exitsInTime() {
			l.process.Kill()
		}
	}
	<-l.process.Done()
	if session != nil {
		_ = session.Close()
	}
	_ = l.process.Stdout().Close()
}

// An httpLink is a server at a URL.
type httpLink struct {
	mcp.Transport
	http    *http.Transport
	scheme  string
	host    string // with any port
	headers map[string]string
	address *regexp.Regexp // matches the server's URLs, and captures the host
}

func newHTTPLink(c mcpConfig) (mcpLink, error) {
	address, err := url.Parse(c.URL)
	if err != nil {
		return nil, err
	}
	l := &httpLink{
		http:   &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: 64},
		scheme: address.Scheme, host: address.Host, headers: c.Headers,
		address: regexp.MustCompile(`https?://(?:[^\s"/]*@)?(` + regexp.QuoteMeta(address.Host) + `)[^\s"]*`),
	}
	client := &http.Client{Transport: l}
	l.Transport = &mcp.StreamableClientTransport{Endpoint: c.URL, HTTPClient: client, DisableStandaloneSSE: true}
	if c.Type == "sse" {
		l.Transport = &mcp.SSEClientTransport{Endpoint: c.URL, HTTPClient: client}
	}
	return l, nil
}

// RoundTrip adds the server's headers. Another server, which a redirect or an SSE server may name, does not get them.
func (l *httpLink) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	if r.URL.Host == l.host && (r.URL.Scheme == l.scheme || r.URL.Scheme == "https") {
		for name, value := range l.headers {
			r.Header.Set(name, value)
		}
	}
	return l.http.RoundTrip(r)
}

func (l *httpLink) explain(err error) error { return l.redact(err) }

// redact shortens the URL to its host, since many servers take a key in the path or the query.
func (l *httpLink) redact(err error) error {
	return errors.New(l.address.ReplaceAllString(err.Error(), "$1"))
}

func (l *httpLink) close(session *mcp.ClientSession) {
	if session != nil {
		_ = session.Close()
	}
	l.http.CloseIdleConnections()
}

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
)

var errHostRefused = errors.New("the sandbox does not allow it; the user can add it to Sandbox.AllowHosts")

// halfClosedTimeout is how long a tunnel lasts once its client has closed its side. Without
// it, a client that has died would hold one of the few connections for as long as the server is silent.
var halfClosedTimeout = 30 * time.Second

// dial checks the very address that it connects to, so a name cannot lead elsewhere after the check.
func (l allowList) dial(ctx context.Context, target string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(target)
	port, _ := strconv.ParseUint(portText, 10, 16)
	if host = canonicalHost(host); err != nil || !l.has(host, uint16(port)) {
		return nil, fmt.Errorf("%q: %w", target, errHostRefused)
	}
	dialer := net.Dialer{Timeout: 30 * time.Second, Control: func(_, resolved string, _ syscall.RawConn) error {
		to, err := netip.ParseAddrPort(resolved)
		if err != nil || !isPublic(to.Addr()) && !l.has(to.Addr().Unmap().String(), to.Port()) {
			return fmt.Errorf("%s has a private address: %w", host, errHostRefused)
		}
		return nil
	}}
	return dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.FormatUint(port, 10)))
}

var silent = log.New(io.Discard, "", 0)

// serve starts the session's HTTP proxy. stop closes listener, and ends its connections.
func (l allowList) serve(listener net.Listener) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodConnect {
				l.tunnel(ctx, w, r)
			} else {
				l.forward(w, r)
			}
		}),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Second, MaxHeaderBytes: 64 << 10, ErrorLog: silent,
	}
	// The bound spares the host's descriptors. Further connections wait.
	listener = netutil.LimitListener(listener, min(128, max(4, DescriptorLimit()/64)))
	go func() { _ = server.Serve(listener) }()
	return func() {
		cancel()
		_, _ = server.Close(), listener.Close()
	}
}

func (l allowList) forward(w http.ResponseWriter, r *http.Request) {
	// A Transport's own context would let a dial outlast its client, and so escape the bound on connections.
	dial := func(_ context.Context, _, target string) (net.Conn, error) { return l.dial(r.Context(), target) }
	proxy := httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		Transport:    &http.Transport{DialContext: dial, DisableKeepAlives: true, DisableCompression: true},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { proxyError(w, err) },
		ErrorLog:     silent,
	}
	proxy.ServeHTTP(w, r)
}

func (l allowList) tunnel(ctx context.Context, w http.ResponseWriter, r *http.Request) {
	server, err := l.dial(ctx, r.Host)
	if err != nil {
		proxyError(w, err)
		return
	}
	defer func() { _ = server.Close() }()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(ctx, func() { _, _ = server.Close(), client.Close() })()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, buffered)
		_ = server.(*net.TCPConn).CloseWrite()
		_ = server.SetReadDeadline(time.Now().Add(halfClosedTimeout))
	}()
	_, _ = io.Copy(client, server)
}

func proxyError(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	if errors.Is(err, errHostRefused) {
		status = http.StatusForbidden
	}
	http.Error(w, err.Error(), status)
}

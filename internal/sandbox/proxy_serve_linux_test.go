package sandbox

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func init() { halfClosedTimeout = 100 * time.Millisecond }

// askProxy sends a request to a new proxy that allows one host.
func askProxy(t *testing.T, allowed, request string) *net.TCPConn {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(must.Get(newAllowList([]string{allowed})).serve(listener))
	client := must.Get(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { _ = client.Close() })
	must.OK(t, client.SetDeadline(time.Now().Add(20*time.Second)))
	must.Get(io.WriteString(client, request+" HTTP/1.1\r\nHost: other.test\r\n\r\n"))
	return client.(*net.TCPConn)
}

func TestProxyFollowsNoRedirect(t *testing.T) {
	unlisted := httptest.NewServer(http.NotFoundHandler())
	defer unlisted.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, unlisted.URL+"/"+r.Host, http.StatusFound)
	}))
	defer server.Close()
	address := server.Listener.Addr().String()
	response, err := http.ReadResponse(bufio.NewReader(askProxy(t, address, "GET "+server.URL)), nil)
	must.OK(t, err)
	must.OK(t, response.Body.Close())
	must.Equal(t, response.Header.Get("Location"), unlisted.URL+"/"+address)
}

func TestTunnelEndsThoughItsServerIsSilent(t *testing.T) {
	server := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { must.OK(t, server.Close()) }()
	client := askProxy(t, server.Addr().String(), fmt.Sprint("CONNECT ", server.Addr()))
	answer := bufio.NewReader(client)
	must.Contain(t, must.Get(answer.ReadString('\n')), "200")
	must.OK(t, client.CloseWrite())
	_, err := io.Copy(io.Discard, answer)
	must.OK(t, err)
}

func TestProxyStopsDialingForAClientThatLeft(t *testing.T) {
	asked, ask := context.WithCancel(t.Context())
	dropped, drop := context.WithCancel(t.Context())
	defer func(usual *net.Resolver) { net.DefaultResolver = usual }(net.DefaultResolver)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		ask()
		if <-ctx.Done(); ctx.Err() == context.Canceled {
			drop()
		}
		return nil, ctx.Err()
	}}
	client := askProxy(t, "slow.test", "GET http://slow.test/")
	must.Eventually(t, func() bool { return asked.Err() != nil })
	must.OK(t, client.Close())
	must.Eventually(t, func() bool { return dropped.Err() != nil })
}

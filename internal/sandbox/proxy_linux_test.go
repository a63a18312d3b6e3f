package sandbox_test

import (
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestAllowHosts(t *testing.T) {
	needsNamespaces(t)
	needs(t, "curl")
	answer := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, canary) })
	plain, secure, unlisted := httptest.NewServer(answer), httptest.NewTLSServer(answer), httptest.NewServer(answer)
	for _, server := range []*httptest.Server{plain, secure, unlisted} {
		t.Cleanup(server.Close)
	}
	address := func(server *httptest.Server) string { return server.Listener.Addr().String() }
	byName := func(server *httptest.Server) string {
		return strings.Replace(address(server), "127.0.0.1", "localhost", 1)
	}
	const get = "curl -sS --fail-with-body --noproxy '' --cacert roots.pem " // the servers are on the host's loopback

	s := open(t, with(messages.Sandbox{AllowHosts: []string{address(plain), byName(plain), address(secure), byName(unlisted)}}))
	write(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})), 0o644, s.dir, "roots.pem")
	for _, url := range []string{plain.URL, secure.URL, "http://" + byName(plain)} {
		must.Equal(t, s.ok(get+url), canary)
	}
	for _, target := range []string{unlisted.URL, "--proxytunnel " + unlisted.URL, "https://" + byName(secure)} {
		must.Contain(t, s.refused(get+target).Hint, "Sandbox.AllowHosts")
	}
	must.Contain(t, s.refused(`echo 'Get "https://a.test": Forbidden'; false`).Hint, "Sandbox.AllowHosts") // as Go has it
	must.Equal(t, s.refused("echo a_test.go:403: failed; false").Hint, "")
	must.Contain(t, s.refused(get+"http://"+byName(unlisted)).Stdout.Text, "private address")
	s.refused(fmt.Sprintf("cat </dev/tcp/127.0.0.1/%d", plain.Listener.Addr().(*net.TCPAddr).Port))
	open(t, byDefault).refused("curl -sS --noproxy '' --proxy " + s.ok("echo $https_proxy") + " " + plain.URL)
}

func TestTunnelsEndWithTheSession(t *testing.T) {
	needsNamespaces(t)
	server := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { must.OK(t, server.Close()) }()
	opts := with(messages.Sandbox{AllowHosts: []string{server.Addr().String()}})
	s := open(t, opts)
	must.Contain(t, s.ok(fmt.Sprintf(`exec 3<>/dev/tcp/127.0.0.1/${https_proxy##*:}
		printf 'CONNECT %s HTTP/1.1\r\n\r\nearly' >&3; read -r line <&3; echo $line; sleep 400 &`, server.Addr())), "200")
	conn := must.Get(server.Accept())
	defer func() { must.OK(t, conn.Close()) }()
	early := make([]byte, 5)
	must.Get(io.ReadFull(conn, early))
	must.Equal(t, string(early), "early")
	s.Close()
	must.Equal(t, len(must.Get(io.ReadAll(conn))), 0)
}

package sandbox_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

// serve sends the canary to every client.
func serve(t *testing.T, network, address string) net.Addr {
	listener := must.Get(net.Listen(network, address))
	t.Cleanup(func() { must.OK(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte(canary))
			_ = conn.Close()
		}
	}()
	return listener.Addr()
}

func readUnix(t *testing.T, address string) string {
	return python(t, "import socket\ns = socket.socket(socket.AF_UNIX)\ns.connect('"+address+"')\nprint(s.recv(99).decode())")
}

var online = with(messages.Sandbox{Network: true})

func TestHostsLoopback(t *testing.T) {
	script := fmt.Sprintf("cat </dev/tcp/localhost/%d", serve(t, "tcp", "127.0.0.1:0").(*net.TCPAddr).Port)
	must.Contain(t, open(t, byDefault).refused(script).Hint, "Sandbox.Network")
	must.Equal(t, open(t, online).ok(script), canary)
}

// firstDatagram returns what arrives first, when each session sends its name.
func firstDatagram(t *testing.T, server net.PacketConn, send string, refused, allowed session) string {
	defer func() { must.OK(t, server.Close()) }()
	refused.run(python(t, "from socket import *\nname = b'refused'\n"+send))
	allowed.ok(python(t, "from socket import *\nname = b'allowed'\n"+send))
	buffer := make([]byte, 99)
	n, _, err := server.ReadFrom(buffer)
	must.OK(t, err)
	return string(buffer[:n])
}

func TestDatagrams(t *testing.T) {
	server := must.Get(net.ListenPacket("udp", "127.0.0.1:0"))
	send := fmt.Sprintf("socket(AF_INET, SOCK_DGRAM).sendto(name, ('127.0.0.1', %d))", server.LocalAddr().(*net.UDPAddr).Port)
	must.Equal(t, firstDatagram(t, server, send, open(t, byDefault), open(t, online)), "allowed")

	server = must.Get(net.ListenPacket("unixgram", t.TempDir()+"/s"))
	send = fmt.Sprintf("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(name, %q)", server.LocalAddr())
	must.Equal(t, firstDatagram(t, server, send, open(t, online), open(t, unconfined)), "allowed")
}

func TestHostsUnixSockets(t *testing.T) {
	path := serve(t, "unix", t.TempDir()+"/s").String()
	abstract := `\0` + serve(t, "unix", fmt.Sprint("@troupe-test-", os.Getpid())).String()[1:]
	readable := with(messages.Sandbox{ReadPaths: []string{filepath.Dir(path)}})
	for _, s := range []session{open(t, byDefault), open(t, online), open(t, readable)} {
		s.refused(readUnix(t, path))
		s.refused("ln -s " + path + " link; " + readUnix(t, "link"))
		s.refused(readUnix(t, abstract))
		s.refused(python(t, "import socket\nsocket.socket(socket.AF_UNIX).bind('"+path+"2')"))
	}
	must.Equal(t, open(t, with(messages.Sandbox{WritePaths: []string{path}})).ok(readUnix(t, path)), canary)
	must.Equal(t, open(t, unconfined).ok(readUnix(t, abstract)), canary)
}

// startServer leaves a server running that sends the canary, and returns its address as Python writes it.
func startServer(t *testing.T, s session, family, address string) string {
	return s.ok(python(t, `import os, socket
s = socket.socket(socket.`+family+`)
s.bind(`+address+`)
s.listen()
print(repr(s.getsockname()), flush=True)
if os.fork() == 0:
    while True: s.accept()[0].send(b"`+canary+`")`))
}

func TestSessionsOwnUnixSocket(t *testing.T) {
	s := open(t, byDefault)
	must.Equal(t, startServer(t, s, "AF_UNIX", "'s'"), "'s'")
	must.Equal(t, s.ok(readUnix(t, "s")), canary)
	open(t, byDefault).refused(readUnix(t, s.dir+"/s"))
}

func TestSessionsOwnLoopback(t *testing.T) {
	s := open(t, byDefault)
	probe := exec.Command("true")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET}
	if probe.Run() != nil {
		must.Contain(t, s.refused(python(t, "import socket\nsocket.socket()")).Hint, "Sandbox.Network")
		return
	}
	client := python(t, "import socket\nprint(socket.create_connection("+startServer(t, s, "AF_INET", "('localhost', 0)")+").recv(99).decode())")
	must.Equal(t, s.ok(client), canary)
	open(t, byDefault).refused(client)
	if list := python(t, "import socket\nprint(socket.if_nameindex())"); os.Geteuid() == 0 || sandbox.HasNamespaces() {
		must.Contain(t, s.ok(list), "'lo'")
	} else {
		s.refused(list)
	}
	const prelude = "from socket import *\nimport fcntl, struct\ns = socket()\n"
	s.ok(python(t, prelude+"assert if_nametoindex('lo') == 1\ns.setsockopt(SOL_IP, IP_TTL, 9)"))
	for _, code := range []string{
		"fcntl.ioctl(s, 0x8922, struct.pack('16si20x', b'lo', 60000))", // SIOCSIFMTU
		"s.setsockopt(SOL_IP, IP_TRANSPARENT, 1)",
		"s.getsockopt(SOL_IP, 64, 84)", // IPT_SO_GET_INFO
	} {
		must.Contain(t, s.refused(python(t, prelude+code)).Stderr.Text, "PermissionError")
	}
	s.refused(python(t, "from socket import *\nsocket(AF_INET, SOCK_RAW, IPPROTO_TCP)"))
}

func TestCertificatesNamedByTheHost(t *testing.T) {
	opts := byDefault
	opts.Environ = []string{"PATH=/usr/bin:/bin", "SSL_CERT_FILE=" + write(t, canary, 0o644, t.TempDir(), "roots.pem")}
	must.Equal(t, open(t, opts).ok(`echo $SSL_CERT_FILE`), "")
	opts.Policy.Network = true
	must.Equal(t, open(t, opts).ok(`cat $SSL_CERT_FILE`), canary)
}

func TestKeysOfTheHostsNetwork(t *testing.T) {
	const key = "/proc/sys/net/ipv4/tcp_fastopen_key"
	if gone(key) {
		t.Skip("this kernel has none")
	}
	open(t, online).refused("exec 3<" + key) // which reads nothing
}

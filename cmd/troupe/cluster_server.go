package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const handshakeTimeout = 10 * time.Second

// An embeddedServer is a NATS server that lets in only those who have the key.
type embeddedServer struct{ *server.Server }

// listen starts a server at address. Its data, which says who owns which session, outlasts it.
func listen(address, keyFile string) (*embeddedServer, error) {
	// Learn that the address is taken before touching the data of the server that has it.
	probe, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	at := probe.Addr().(*net.TCPAddr)
	if err := probe.Close(); err != nil {
		return nil, err
	}
	key, err := ensureKey(keyFile)
	if err != nil {
		return nil, err
	}
	dir, err := clusterDir()
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, strings.ReplaceAll(fmt.Sprintf("nats-%s-%d", at.IP, at.Port), ":", "_"))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}

	s, failure := new(embeddedServer), make(fatalOnly, 1)
	s.Server, err = server.NewServer(&server.Options{
		Host: at.IP.String(), Port: at.Port, NoSigs: true, JetStream: true, StoreDir: dir,
		TLSConfig: key, TLSVerify: true, TLSTimeout: handshakeTimeout.Seconds(),
	})
	if err != nil {
		return nil, err
	}
	s.SetLogger(failure, false, false)
	s.Start()
	if len(failure) == 0 && !s.ReadyForConnections(time.Minute) {
		failure.Fatalf("it is not ready after a minute")
	}
	if len(failure) > 0 {
		s.stop()
		return nil, fmt.Errorf("the embedded NATS server did not start: %w", <-failure)
	}
	return s, nil
}

func (s *embeddedServer) stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

// fatalOnly is a server's logger that keeps the first fatal error, which the server reports in no other way.
type fatalOnly chan error

func (l fatalOnly) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Errorf(format, args...):
	default:
	}
}

func (fatalOnly) Errorf(string, ...any)  {}
func (fatalOnly) Warnf(string, ...any)   {}
func (fatalOnly) Noticef(string, ...any) {}
func (fatalOnly) Debugf(string, ...any)  {}
func (fatalOnly) Tracef(string, ...any)  {}

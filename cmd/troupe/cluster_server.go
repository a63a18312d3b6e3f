package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/flock"
)

const handshakeTimeout = 10 * time.Second

// listen starts a NATS server that accepts only clients that have the cluster key.
// Its data, which has the cluster's conversations, is kept across restarts.
func listen(a *app, address, keyFile string) (*server.Server, error) {
	// Listening here first gives a clear error if the address is in use, and turns port 0 into a real port.
	probe, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	at := probe.Addr().(*net.TCPAddr)
	_ = probe.Close() // if the port stays taken, the server reports it
	lock, err := lockStore(at.String())
	if err != nil {
		return nil, err
	}
	a.onExit(func() error { return flock.Close(lock) })
	keyPath := cmp.Or(keyFile, ownKey())
	key, err := ensureKey(keyPath)
	if err != nil {
		return nil, err
	}

	s, err := server.NewServer(&server.Options{
		Host: at.IP.String(), Port: at.Port, NoSigs: true, JetStream: true, StoreDir: filepath.Dir(lock.Name()),
		TLSConfig: key, TLSVerify: true, TLSTimeout: handshakeTimeout.Seconds(),
		SyncAlways: true, // so that an answered turn outlasts a power cut
	})
	if err != nil {
		return nil, err
	}
	a.onExit(neverFails(s.WaitForShutdown)) // closers run in reverse order
	a.onExit(neverFails(s.Shutdown))
	failure := make(fatalErrorLogger, 1)
	s.SetLogger(failure, false, false)
	s.Start()
	if len(failure) == 0 && !s.ReadyForConnections(time.Minute) {
		failure.Fatalf("it is not ready after a minute")
	}
	if len(failure) > 0 {
		return nil, fmt.Errorf("the embedded NATS server did not start: %w", <-failure)
	}
	if keyFile == "" {
		rememberServer(s.Addr().String())
	}
	a.stderr.notef("listening at nats://%s for those who have the key %s", s.Addr(), keyPath)
	return s, nil
}

// lockStore locks the data folder that was last served at address, or else the first that no other server of this
// user is using. A new address gets no new folder, because existing sessions would be mistaken for new ones.
func lockStore(address string) (*os.File, error) {
	base, err := clusterDir()
	if err != nil {
		return nil, err
	}
	folder := func(n int) string { return filepath.Join(base, fmt.Sprint("nats-", n)) }
	existing, _ := os.ReadDir(base) // if this fails, so does lockFolder
	for n := range existing {       // there are no more data folders than entries
		if last, _ := os.ReadFile(filepath.Join(folder(n+1), "address")); string(last) == address {
			if lock, err := lockFolder(folder(n+1), address); !errors.Is(err, flock.ErrLocked) {
				return lock, err
			}
		}
	}
	for n := 1; ; n++ {
		if lock, err := lockFolder(folder(n), address); !errors.Is(err, flock.ErrLocked) {
			return lock, err
		}
	}
}

func lockFolder(dir, address string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := flock.Open(filepath.Join(dir, "lock"))
	if err == nil {
		_ = os.WriteFile(filepath.Join(dir, "address"), []byte(address), 0o600) // if this fails, servers take the folders in the order that they start
	}
	return lock, err
}

// fatalErrorLogger is a server's logger that keeps the first fatal error, which the server reports in no other way.
type fatalErrorLogger chan error

func (l fatalErrorLogger) Fatalf(format string, args ...any) {
	select {
	case l <- fmt.Errorf(format, args...):
	default:
	}
}

func (fatalErrorLogger) Errorf(string, ...any)  {}
func (fatalErrorLogger) Warnf(string, ...any)   {}
func (fatalErrorLogger) Noticef(string, ...any) {}
func (fatalErrorLogger) Debugf(string, ...any)  {}
func (fatalErrorLogger) Tracef(string, ...any)  {}

package main

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/flock"
	"github.com/troupe/troupe/internal/userdir"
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

// The embedded server's credential is one self-signed certificate with its key.
// Each side of a TLS handshake proves that it has the key, and trusts nothing
// else, so the secret never crosses the network.

// keyName is used in place of the server's host name, which is not known when the key is made.
const keyName = "troupe.invalid"

// clusterDir returns the user's folder for the key and the embedded servers' data.
// It lies in the default state folder, which no workspace may contain.
func clusterDir() (string, error) {
	state, err := userdir.State()
	return filepath.Join(state, "cluster"), err
}

// ownKey returns the path of the user's key, or "" if the user has no state folder.
func ownKey() string {
	dir, err := clusterDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "key.pem")
}

// loadKey returns the TLS configuration of both server and client.
func loadKey(path string) (*tls.Config, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
		return nil, fmt.Errorf("other users have access to the cluster key %s: chmod it to 600", path)
	}
	pair, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return nil, fmt.Errorf("%s is not a cluster key: %w", path, err)
	}
	only := x509.NewCertPool()
	only.AddCert(pair.Leaf)
	return &tls.Config{
		Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS13,
		RootCAs: only, ServerName: keyName,
		ClientCAs: only, ClientAuth: tls.RequireAndVerifyClientCert,
	}, nil
}

// ensureKey is like loadKey, but first creates the key if there is none.
func ensureKey(path string) (*tls.Config, error) {
	key, err := loadKey(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	content, err := newKey()
	if err == nil {
		err = errors.Join(disk.MkdirAll(filepath.Dir(path)), disk.Create(path, content))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // if two programs race, both use the first key
		return nil, fmt.Errorf("cannot make the cluster key: %w", err)
	}
	return loadKey(path)
}

func newKey() ([]byte, error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "Troupe cluster"},
		DNSNames:    []string{keyName, "localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(100, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...,
	), err
}

// knownServer returns the file that records that a server at address had the user's key, and whether it exists.
func knownServer(address string) (note string, known bool) {
	dir, _ := clusterDir() // the key was found there
	host, port, _ := net.SplitHostPort(address)
	if ip := net.ParseIP(host); ip.IsLoopback() || ip.IsUnspecified() {
		host = "localhost"
	}
	note = filepath.Join(dir, "servers", url.QueryEscape(host)+"-"+port)
	_, err := os.Stat(note)
	return note, err == nil
}

// rememberServer records that the server at address has the user's key. A state folder that is read-only records nothing.
func rememberServer(address string) {
	if note, known := knownServer(address); !known && os.MkdirAll(filepath.Dir(note), 0o700) == nil {
		_ = os.WriteFile(note, nil, 0o600)
	}
}

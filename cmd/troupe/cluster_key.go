package main

import (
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

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/userdir"
)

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

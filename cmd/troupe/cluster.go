package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

// clusterFlags say where a cluster is, and how to authenticate to it.
type clusterFlags struct {
	url, name, keyFile string
	// For an external server:
	creds, nkey, ca, cert, certKey string

	embedded nats.InProcessConnProvider // the server that this program has started, or nil
	conn     *nats.Conn                 // nil until it is needed
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringVar(&f.url, "nats", "", "use the cluster on the NATS server at `URL`, or at any of several with commas between")
	set.StringVar(&f.name, "cluster", "", "the cluster's `NAME`, where several share a server (default \"default\")")
	set.StringVar(&f.keyFile, "cluster-key", "", "the key `FILE` of a server that 'troupe node --listen' started (default your own)")
	set.StringVar(&f.creds, "nats-creds", "", "a user credentials `FILE` for an external server")
	set.StringVar(&f.nkey, "nats-nkey", "", "an NKey seed `FILE` for an external server")
	set.StringVar(&f.ca, "nats-ca", "", "a `FILE` of the authorities that sign an external server's certificate")
	set.StringVar(&f.cert, "nats-cert", "", "a client certificate `FILE` for an external server")
	set.StringVar(&f.certKey, "nats-key", "", "the key `FILE` of --nats-cert")
	cmd.MarkFlagsRequiredTogether("nats-cert", "nats-key")
}

// chosen reports whether the command line names a cluster.
func (f *clusterFlags) chosen() bool { return *f != clusterFlags{} }

func (f *clusterFlags) external() bool {
	return cmp.Or(f.creds, f.nkey, f.ca, f.cert, f.certKey) != "" || strings.Contains(f.url, "@")
}

// runner returns a client for running prompts, and reports whether any node has dsh.
func (f *clusterFlags) runner(a *app) (_ harness.Runner, onDsh bool, _ error) {
	client, err := f.client(a)
	if err != nil {
		return nil, false, err
	}
	nodes, err := client.Nodes(a.draining)
	if err == nil && !slices.ContainsFunc(nodes, func(node cluster.NodeStatus) bool { return !node.Silent }) {
		a.stderr.notef("the cluster has no node: work waits for one")
	}
	context.AfterFunc(a.draining, client.Drain)
	return client, slices.ContainsFunc(nodes, func(node cluster.NodeStatus) bool { return node.Dsh }), nil
}

func (f *clusterFlags) client(a *app) (*cluster.Client, error) { return join(a, f, cluster.Connect) }

func (f *clusterFlags) openStore(a *app) (store.Store, error) { return join(a, f, cluster.OpenStore) }

// join calls open, which is [cluster.Connect] or the like, with the connection to the cluster.
func join[T io.Closer](a *app, f *clusterFlags, open func(context.Context, *nats.Conn, cluster.Config) (T, error)) (member T, err error) {
	if f.conn == nil {
		if f.conn, err = f.connect(a); err != nil {
			return member, err
		}
		a.onExit(neverFails(f.conn.Close))
	}
	switch member, err = open(a.draining, f.conn, cluster.Config{Name: f.name}); {
	case err == nil:
		a.onExit(member.Close)
	case !errors.Is(err, cluster.ErrUnavailable):
		err = usageError{err}
	}
	return member, err
}

// serverWait is how long to retry connecting, since a script may have started the server just before.
const serverWait = 3 * time.Second

func (f *clusterFlags) connect(a *app) (*nats.Conn, error) {
	switch {
	case f.embedded != nil:
		return connectNATS("", nats.InProcessServer(f.embedded))
	case strings.Trim(f.url, ", ") == "":
		return nil, usagef("give --nats a URL, such as %s", nats.DefaultURL)
	case f.keyFile != "" && f.external():
		return nil, usagef("--cluster-key is for an embedded server, which takes no other credential")
	}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		conn, err := f.connectOnce(a)
		_, malformed := errors.AsType[*url.Error](err)
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		switch {
		case err == nil:
			return conn, nil
		case malformed:
			return nil, usagef("--nats is not a URL") // the parser's error would quote a password
		case untrusted:
			return nil, fmt.Errorf("cannot connect to NATS: %w\nAn embedded server needs a copy of its key in --cluster-key; an external one may need --nats-ca", err)
		case !errors.Is(err, nats.ErrNoServers):
			return nil, fmt.Errorf("cannot connect to NATS: %w", err)
		case time.Since(began) > serverWait:
			return nil, errors.New("no NATS server answers at that address: 'troupe node --listen' starts one")
		case a.draining.Err() != nil:
			return nil, errInterrupted
		}
	}
}

// connectOnce tries the user's key, unless the flags are for an external server.
// With any other server the TLS handshake fails before the client sends its certificate.
func (f *clusterFlags) connectOnce(a *app) (*nats.Conn, error) {
	if f.external() {
		options, err := f.externalOptions()
		if err != nil {
			return nil, usageError{err}
		}
		return connectNATS(f.url, options...)
	}
	key, err := loadKey(cmp.Or(f.keyFile, ownKey()))
	if errors.Is(err, fs.ErrNotExist) && f.keyFile == "" {
		return connectNATS(f.url)
	} else if err != nil {
		return nil, usageError{err}
	}
	conn, err := connectNATS(f.url, nats.Secure(key))
	switch {
	case f.keyFile != "" || errors.Is(err, nats.ErrNoServers):
		return conn, err
	case err != nil:
		return f.connectWithoutKey(a)
	}
	rememberServer(conn.ConnectedAddr())
	return conn, nil
}

// connectWithoutKey connects to a server that does not have the user's key, unless one at that address had it.
// Whoever took an embedded server's port would otherwise get the user's prompts, or give commands to a node.
func (f *clusterFlags) connectWithoutKey(a *app) (*nats.Conn, error) {
	conn, err := connectNATS(f.url)
	if err != nil {
		return nil, err
	}
	address := conn.ConnectedAddr()
	if note, known := knownServer(address); known {
		conn.Close()
		return nil, fmt.Errorf("the server at %s does not have your cluster key, and an earlier one there did: if you trust it, delete %s", address, note)
	}
	a.stderr.notef("the server at %s does not have your cluster key, and is used without a credential", address)
	return conn, nil
}

func (f *clusterFlags) externalOptions() (options []nats.Option, err error) {
	if f.creds != "" {
		// The option reads the file only when a server asks, and its error does not name the flag.
		if _, err := nats.NkeyOptionFromSeed(f.creds); err != nil {
			return nil, fmt.Errorf("--nats-creds: %w", err)
		}
		options = append(options, nats.UserCredentials(f.creds))
	}
	if f.ca != "" {
		options = append(options, nats.RootCAs(f.ca))
	}
	if f.cert != "" {
		options = append(options, nats.ClientCert(f.cert, f.certKey))
	}
	if f.nkey != "" {
		option, err := nats.NkeyOptionFromSeed(f.nkey)
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w", err)
		}
		options = append(options, option)
	}
	return options, nil
}

func connectNATS(address string, options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(address, append(options,
		nats.Name("troupe"), nats.Timeout(handshakeTimeout), nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond),
		nats.PingInterval(2*time.Second),                                  // notice an unresponsive server before the node's lease expires
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}), // the default one prints to stderr
	)...)
}

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cluster"
)

// clusterCommands returns the commands that serve and inspect a cluster.
func clusterCommands(a *app) []*cobra.Command {
	return []*cobra.Command{nodeCommand(a), statusCommand(a)}
}

// clusterFlags say where a cluster is, and how to authenticate to it.
type clusterFlags struct {
	cmd *cobra.Command

	url, name, keyFile string
	// For an external server:
	creds, nkey, ca, cert, certKey string
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	f.cmd = cmd
	set := cmd.Flags()
	set.StringVar(&f.url, "nats", "", "use the cluster on the NATS server at `URL`, or at any of several with commas between")
	set.StringVar(&f.name, "cluster", "", "the cluster's `name`, where several share a server (default \"default\")")
	set.StringVar(&f.keyFile, "cluster-key", "", "the credential `file` of an embedded server (default your own)")
	set.StringVar(&f.creds, "nats-creds", "", "a user credentials `file` for an external server")
	set.StringVar(&f.nkey, "nats-nkey", "", "an NKey seed `file` for an external server")
	set.StringVar(&f.ca, "nats-ca", "", "a `file` of the authorities that sign an external server's certificate")
	set.StringVar(&f.cert, "nats-cert", "", "a client certificate `file` for an external server")
	set.StringVar(&f.certKey, "nats-key", "", "the key `file` of --nats-cert")
}

// chosen reports whether the command line names a cluster. An empty --nats
// counts, so that an unset shell variable does not make the work run locally.
func (f *clusterFlags) chosen() bool {
	return f.cmd.Flags().Changed("nats") || f.name != "" || f.keyFile != "" || f.external()
}

func (f *clusterFlags) external() bool {
	return cmp.Or(f.creds, f.nkey, f.ca, f.cert, f.certKey) != "" || strings.Contains(f.url, "@")
}

// dial returns the cluster as a target. The context applies only to connecting.
func (f *clusterFlags) dial(ctx context.Context, a *app) (*target, error) {
	client, closeClient, err := f.client(ctx)
	if err != nil {
		return nil, err
	}
	answers := func(node cluster.NodeStatus) bool { return !node.Silent }
	nodes, err := client.Nodes(ctx)
	if err == nil && !slices.ContainsFunc(nodes, answers) {
		a.stderr.notef("the cluster has no node: work waits for one")
	}
	context.AfterFunc(a.draining, client.Drain)
	onDsh := slices.ContainsFunc(nodes, func(node cluster.NodeStatus) bool { return node.Dsh })
	return &target{Runner: client, close: closeClient, onDsh: onDsh}, nil
}

func (f *clusterFlags) client(ctx context.Context) (*cluster.Client, func() error, error) {
	conn, err := f.connect(ctx)
	if err != nil {
		return nil, nil, err
	}
	client, err := cluster.Connect(ctx, conn, cluster.Config{Name: f.name})
	if err != nil {
		conn.Close()
		return nil, nil, joinError(ctx, err)
	}
	return client, func() error { defer conn.Close(); return client.Close() }, nil
}

// joinError classifies an error from joining a cluster, which decides the exit code.
// It is a usage error, unless a signal arrived or the cluster is unavailable.
func joinError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, cluster.ErrUnavailable):
		return err
	}
	return usageError{err}
}

// serverWait is how long to retry connecting, since a script may have started the server just before.
const serverWait = 3 * time.Second

func (f *clusterFlags) connect(ctx context.Context) (*nats.Conn, error) {
	switch {
	case strings.Trim(f.url, ", ") == "":
		return nil, usagef("give --nats a URL, such as %s", nats.DefaultURL)
	case f.keyFile != "" && f.external():
		return nil, usagef("--cluster-key is for an embedded server, which takes no other credential")
	case (f.cert == "") != (f.certKey == ""):
		return nil, usagef("--nats-cert and --nats-key go together")
	}
	for began := time.Now(); ; {
		conn, err := f.connectOnce()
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
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// connectOnce tries the user's key, unless the flags are for an external server.
// With any other server the TLS handshake fails before the client sends its certificate.
func (f *clusterFlags) connectOnce() (*nats.Conn, error) {
	if f.external() {
		options, err := f.externalOptions()
		if err != nil {
			return nil, usageError{err}
		}
		return connectNATS(f.url, options...)
	}
	key, err := loadKey(f.keyFile)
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
		return f.connectWithoutKey()
	}
	rememberServer(conn.ConnectedAddr())
	return conn, nil
}

// connectWithoutKey connects to a server that does not have the user's key, unless one at that address had it.
// Whoever took an embedded server's port would otherwise get the user's prompts, or give commands to a node.
func (f *clusterFlags) connectWithoutKey() (*nats.Conn, error) {
	conn, err := connectNATS(f.url)
	if err != nil {
		return nil, err
	}
	address := conn.ConnectedAddr()
	if note, known := knownServer(address); known {
		conn.Close()
		return nil, fmt.Errorf("the server at %s does not have your cluster key, and an earlier one there did: if you trust it, delete %s", address, note)
	}
	f.cmd.PrintErrf("troupe: the server at %s does not have your cluster key, and is used without a credential\n", address)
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

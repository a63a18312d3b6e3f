package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/store"
)

// nodeRunsPerRuntime is below the library's default, so that one node does not take a whole backlog before others join.
const nodeRunsPerRuntime = 64

type nodeFlags struct {
	listen, metrics string
	cluster         clusterFlags
	runtime         runtimeFlags
}

func nodeCommand(a *app) *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:   "node (--listen HOST:PORT | --nats URL) [flags] [-- COMMAND ARG...]",
		Short: "Serve this machine's runtimes to a cluster",
		Long: `Serve this machine's runtimes to a cluster. The first signal drains the node, and
a second cancels what it is still running.

The bundled runtime's conversations are kept in the cluster, so any node takes
any turn. dsh's stay in the state folder of the node that began them.

--listen also starts a NATS server, for other nodes and clients. It speaks only
TLS, and accepts only clients that have your cluster key, which it creates on
first use. Whoever has that key can run commands on every node.`,
		Example: `  troupe node --listen 127.0.0.1:4222
  troupe node --nats nats://127.0.0.1:4222 --runtimes 4 --metrics 127.0.0.1:9464`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			own, command := splitAtDash(cmd, args)
			switch {
			case len(own) > 0:
				return usagef("a runtime's command goes after --")
			case (f.listen == "") == (f.cluster.url == ""):
				return usagef("give either --listen or --nats")
			case f.listen != "" && f.cluster.external():
				return usagef("the --nats-* options are for an external server, not for --listen")
			case cmd.Flags().Changed("metrics") && f.metrics == "":
				return usagef("give --metrics an address, such as 127.0.0.1:9464")
			}
			return f.serve(cmd.Context(), a, command)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVar(&f.listen, "listen", "", "start a NATS server at `HOST:PORT`, and join it")
	cmd.Flags().StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at /metrics, and a health check at /healthz, on `HOST:PORT`")
	f.cluster.register(cmd)
	f.runtime.register(cmd)
	return cmd
}

func (f *nodeFlags) serve(ctx context.Context, a *app, command []string) (err error) {
	if err := f.check(command); err != nil {
		return err
	}
	var node atomic.Pointer[cluster.Node] // nil until it has joined
	if f.metrics != "" {
		metrics, err := serveMetrics(f.metrics, node.Load)
		if err != nil {
			return usagef("--metrics: %w", err)
		}
		defer metrics.stop()
		f.runtime.config.MeterProvider = metrics.provider
		a.stderr.notef("metrics are at http://%[1]s/metrics, and the health check at http://%[1]s/healthz", metrics.address)
	}
	conn, disconnect, err := f.connect(a)
	if err != nil {
		return err
	}
	defer disconnect()
	if f.runtime.usesBundled(command) {
		var closeStore func() error
		if f.runtime.config.Store, closeStore, err = f.openStore(a.draining, conn); err != nil {
			return joinError(a.draining, err)
		}
		defer func() { err = errors.Join(err, closeStore()) }()
	}
	f.runtime.config.MaxRunsPerRuntime = cmp.Or(f.runtime.config.MaxRunsPerRuntime, nodeRunsPerRuntime)
	h, err := f.runtime.start(a, command, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close()) }()

	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	logger := zap.New(zapcore.NewCore(encoder, zapcore.AddSync(a.stderr), zap.InfoLevel))
	joined, err := cluster.Serve(a.draining, conn, h, cluster.Config{Name: f.cluster.name, Logger: logger})
	if err != nil {
		return joinError(a.draining, err)
	}
	node.Store(joined)
	select {
	case <-a.draining.Done():
	case <-joined.Done():
	}
	if err = joined.Shutdown(ctx); errors.Is(err, context.Canceled) {
		return context.Cause(ctx)
	}
	return err
}

func (f *nodeFlags) check(command []string) error {
	if err := f.runtime.check(command); err != nil {
		return err
	}
	if err := f.runtime.choice.checkPatches(f.runtime.writable(f.runtime.workspace())); err != nil {
		return err
	}
	return f.checkCredentials(command)
}

// checkCredentials refuses a credential that the sandbox would let an agent read.
func (f *nodeFlags) checkCredentials(command []string) error {
	cfg := f.runtime.config
	if f.runtime.usesStock(command) || cfg.NoSandbox {
		return nil
	}
	private, _ := clusterDir() // no tool reaches it, whatever is allowed
	readable := slices.Concat([]string{f.runtime.workspace()}, cfg.Sandbox.ReadPaths, cfg.Sandbox.WritePaths)
	for _, file := range []string{f.cluster.keyFile, f.cluster.creds, f.cluster.nkey, f.cluster.certKey} {
		for _, folder := range readable {
			if file != "" && liesIn(file, folder) && !liesIn(file, private) {
				return usagef("agents could read the credential %s, because it is in the workspace or an allowed path: move it, for example to %s", file, private)
			}
		}
	}
	return nil
}

// liesIn reports whether path, once its symlinks are followed, is root or lies in it. The path need not exist yet.
func liesIn(path, root string) bool {
	rootInfo, err := os.Stat(root)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path)
	for previous := ""; path != previous; previous, path = path, filepath.Dir(path) {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			path = target
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, rootInfo) {
			return true
		}
	}
	return false
}

// openStore opens the store for the bundled runtime's conversations.
func (f *nodeFlags) openStore(ctx context.Context, conn *nats.Conn) (_ store.Store, closeStore func() error, _ error) {
	if database := f.runtime.store; database.given() != "" {
		return openPostgres(ctx, database.given(), database.address())
	}
	s, err := cluster.OpenStore(ctx, conn, cluster.Config{Name: f.cluster.name})
	if err != nil {
		return nil, nil, err
	}
	return s, s.Close, nil
}

// connect connects to the server that the flags name. With --listen, it starts that server first.
func (f *nodeFlags) connect(a *app) (conn *nats.Conn, disconnect func(), err error) {
	if f.listen == "" {
		conn, err = f.cluster.connect(a.draining)
		return conn, func() { conn.Close() }, err
	}
	embedded, err := listen(f.listen, f.cluster.keyFile)
	if err != nil {
		return nil, nil, usageError{err}
	}
	if conn, err = connectNATS("", nats.InProcessServer(embedded)); err != nil {
		embedded.stop()
		return nil, nil, err
	}
	if f.cluster.keyFile == "" {
		rememberServer(embedded.Addr().String())
	}
	key, _ := keyPath(f.cluster.keyFile) // cannot fail, because listen has already loaded the key
	a.stderr.notef("listening at nats://%s for those who have the key %s", embedded.Addr(), key)
	return conn, func() { conn.Close(); embedded.stop() }, nil
}

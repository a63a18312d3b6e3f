package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/zap"

	"github.com/troupe/troupe/cluster"
	"github.com/troupe/troupe/internal/disk"
)

// nodeRunsPerRuntime is below the library's default, so that one node does not take a whole backlog before others join.
const nodeRunsPerRuntime = 64

type nodeFlags struct {
	listen, metrics string
	cluster         clusterFlags
	runtime         runtimeFlags

	joined atomic.Pointer[cluster.Node] // nil until the node has joined
}

func nodeCommand(a *app) *cobra.Command {
	var f nodeFlags
	cmd := &cobra.Command{
		Use:   "node (--listen HOST:PORT | --nats URL) [flags] [-- COMMAND ARG...]",
		Short: "Serve this machine's runtimes to a cluster",
		Long: `Serve this machine's runtimes to a cluster. After one Ctrl-C or SIGTERM the node
finishes its runs and takes no more. A second cancels them.

The bundled runtime's conversations are kept in the cluster, so any node takes
any turn. dsh's stay in the state folder of the node that began them.

--listen also starts a NATS server, for other nodes and clients. It speaks only
TLS, and accepts only clients that have your cluster key, which it creates on
first use. Whoever has that key can run commands on every node.`,
		Example: `  troupe node --listen 127.0.0.1:4222
  troupe node --nats nats://127.0.0.1:4222 --runtimes 4 --metrics 127.0.0.1:9464`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(f.runtime.takeCommand(cmd, args)) > 0 {
				return usagef("a runtime's command goes after --")
			}
			if err := f.check(); err != nil {
				return err
			}
			return f.serve(cmd.Context(), a)
		},
	}
	cmd.Flags().StringVar(&f.listen, "listen", "", "start a NATS server at `HOST:PORT`, and join it")
	cmd.Flags().StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at /metrics, and a health check at /healthz, on `HOST:PORT`")
	f.cluster.register(cmd)
	f.runtime.register(cmd)
	return cmd
}

func (f *nodeFlags) serve(ctx context.Context, a *app) (err error) {
	cfg := &f.runtime.config
	cfg.MaxRunsPerRuntime = cmp.Or(cfg.MaxRunsPerRuntime, nodeRunsPerRuntime)
	if f.metrics != "" {
		if cfg.MeterProvider, err = f.serveMetrics(a); err != nil {
			return usagef("--metrics: %w", err)
		}
	}
	if f.listen != "" {
		if f.cluster.embedded, err = listen(a, f.listen, f.cluster.keyFile); err != nil {
			return usageError{err}
		}
	}
	if f.runtime.usesBundled() && f.runtime.database() == "" {
		if cfg.Store, err = f.cluster.openStore(a); err != nil {
			return err
		}
	}
	h, err := f.runtime.start(a, 0)
	if err != nil {
		return err
	}
	node, err := join(a, &f.cluster, func(ctx context.Context, conn *nats.Conn, c cluster.Config) (*cluster.Node, error) {
		c.Logger = a.stderr.logger(zap.InfoLevel)
		return cluster.Serve(ctx, conn, h, c)
	})
	if err != nil {
		return err
	}
	f.joined.Store(node)
	select {
	case <-a.draining.Done():
	case <-node.Done():
	}
	return node.Shutdown(ctx)
}

func (f *nodeFlags) check() error {
	switch {
	case (f.listen == "") == (f.cluster.url == ""):
		return usagef("give either --listen or --nats")
	case f.listen != "" && f.cluster.external():
		return usagef("the --nats-* options are for an external server, not for --listen")
	}
	if err := f.runtime.check(); err != nil {
		return err
	}
	if f.runtime.usesStock() || f.runtime.config.NoSandbox {
		return nil
	}
	return errors.Join(f.runtime.checkPatches(f.runtime.writable(f.runtime.workspace())), f.checkCredentials())
}

// checkCredentials refuses a credential that the sandbox would let an agent read.
func (f *nodeFlags) checkCredentials() error {
	policy := f.runtime.config.Sandbox
	private, _ := clusterDir() // no tool reaches it, whatever is allowed
	readable := slices.Concat([]string{f.runtime.workspace()}, policy.ReadPaths, policy.WritePaths)
	for _, file := range []string{f.cluster.keyFile, f.cluster.creds, f.cluster.nkey, f.cluster.certKey} {
		if file != "" && disk.LiesIn(file, readable...) && !disk.LiesIn(file, private) {
			return usagef("agents could read the credential %s, because it is in the workspace or an allowed path: move it, for example to %s", file, private)
		}
	}
	return nil
}

// maxSeries bounds each metric, because clients choose the model, which is a label.
const maxSeries = 2000

// serveMetrics serves the node's health check, and what is recorded with the provider that it returns.
func (f *nodeFlags) serveMetrics(a *app) (*metric.MeterProvider, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", f.metrics)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if joined := f.joined.Load(); joined == nil {
			http.Error(w, "the node is starting", http.StatusServiceUnavailable)
		} else if err := joined.Health(); err != nil {
			http.Error(w, sanitize(err.Error()), http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok")
		}
	})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends only at Close
	a.onExit(server.Close)
	a.stderr.notef("metrics are at http://%[1]s/metrics, and the health check at http://%[1]s/healthz", listener.Addr())
	return metric.NewMeterProvider(metric.WithReader(exporter), metric.WithCardinalityLimit(maxSeries)), nil
}

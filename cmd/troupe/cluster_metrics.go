package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/troupe/troupe/cluster"
)

// maxSeries bounds each metric, because clients choose the model, which is a label.
const maxSeries = 2000

// A metricsServer serves a node's metrics and health check over HTTP.
type metricsServer struct {
	address  net.Addr
	provider *metric.MeterProvider
	server   *http.Server
	serving  sync.WaitGroup
}

// serveMetrics listens at address. node returns nil until the node has joined.
func serveMetrics(address string, node func() *cluster.Node) (*metricsServer, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(), otelprometheus.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if joined := node(); joined == nil {
			http.Error(w, "the node is starting", http.StatusServiceUnavailable)
		} else if err := joined.Health(); err != nil {
			http.Error(w, sanitize(err.Error()), http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok")
		}
	})
	s := &metricsServer{
		address:  listener.Addr(),
		provider: metric.NewMeterProvider(metric.WithReader(exporter), metric.WithCardinalityLimit(maxSeries)),
		server:   &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute},
	}
	s.serving.Go(func() { _ = s.server.Serve(listener) }) // it ends only at stop
	return s, nil
}

func (s *metricsServer) stop() {
	_ = s.server.Close()
	s.serving.Wait()
	_ = s.provider.Shutdown(context.Background())
}

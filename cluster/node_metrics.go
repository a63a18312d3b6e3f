package cluster

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
)

// registerMetrics adds the node's gauges to its Harness's MeterProvider.
func (n *Node) registerMetrics() (metric.Registration, error) {
	provider := n.config.MeterProvider
	if provider == nil {
		provider = noop.NewMeterProvider()
	}
	meter := provider.Meter("github.com/troupe/troupe/cluster")
	var errs []error
	gauge := func(name, description string) metric.Int64ObservableGauge {
		g, err := meter.Int64ObservableGauge(name, metric.WithDescription(description))
		errs = append(errs, err)
		return g
	}
	runs := gauge("troupe.node.runs", "Runs in flight on the node, each in a slot.")
	capacity := gauge("troupe.node.capacity", "Slots that the node has.")
	healthy := gauge("troupe.node.healthy", "1 while the node passes its health check, and otherwise 0.")
	backlog := gauge("troupe.cluster.backlog", "Runs that wait in all the cluster's clients.")
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("MeterProvider: %w", err)
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		natsErr := n.checkNATS()
		if natsErr == nil { // otherwise the backlog is left out, since zero would be wrong
			if waiting, err := n.conn.askBacklog(ctx); err == nil {
				o.ObserveInt64(backlog, int64(waiting))
			}
		}
		o.ObserveInt64(runs, int64(len(n.slots)))
		o.ObserveInt64(capacity, int64(cap(n.slots)))
		if n.healthGiven(natsErr) == nil {
			o.ObserveInt64(healthy, 1)
		} else {
			o.ObserveInt64(healthy, 0)
		}
		return nil
	}, runs, capacity, healthy, backlog)
}

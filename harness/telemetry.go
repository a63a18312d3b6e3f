package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const instrumentation = "github.com/troupe/troupe"

// telemetry reports runs to OpenTelemetry, on their callers' goroutines. It is
// nil when the host gave no provider.
type telemetry struct {
	tracer trace.Tracer // nil without a TracerProvider
	meters *meters      // nil without a MeterProvider
	model  []attribute.KeyValue
}

type meters struct {
	runs, tokens   metric.Int64Counter
	wait, duration metric.Float64Histogram
	unregister     func() error
}

// instruments returns c's tracer and meter. Each is nil if c has no provider for it.
func (c Config) instruments() (given model.Options) {
	if c.TracerProvider != nil {
		given.Tracer = c.TracerProvider.Tracer(instrumentation)
	}
	if c.MeterProvider != nil {
		given.Meter = c.MeterProvider.Meter(instrumentation)
	}
	return given
}

func newTelemetry(given model.Options, h *host.Host, stats func() Stats) (t *telemetry, err error) {
	if given.Tracer == nil && given.Meter == nil {
		return nil, nil
	}
	provider := h.Provider
	if provider == wire.HostedProvider { // the default, whatever the endpoint
		provider = model.ProviderAt(h.Endpoint.BaseURL)
	}
	t = &telemetry{tracer: given.Tracer, model: []attribute.KeyValue{
		attribute.String("gen_ai.provider.name", provider),
		attribute.String("gen_ai.request.model", h.Model),
	}}
	if given.Meter != nil {
		if t.meters, err = newMeters(given.Meter, stats); err != nil {
			return nil, fmt.Errorf("bad config: MeterProvider: %w", err)
		}
	}
	return t, nil
}

func newMeters(meter metric.Meter, stats func() Stats) (*meters, error) {
	seconds := metric.WithExplicitBucketBoundaries(0.001, 0.01, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
	var m meters
	var errs [6]error
	var depth metric.Int64ObservableUpDownCounter
	var restarts metric.Int64ObservableCounter
	m.runs, errs[0] = meter.Int64Counter("troupe.runs", metric.WithUnit("{run}"), metric.WithDescription("Runs that have ended."))
	m.tokens, errs[1] = meter.Int64Counter("troupe.tokens", metric.WithUnit("{token}"), metric.WithDescription("Tokens that runs and their subagents used."))
	m.wait, errs[2] = meter.Float64Histogram("troupe.queue.wait", metric.WithUnit("s"), seconds, metric.WithDescription("Time that runs spent in the queue."))
	m.duration, errs[3] = meter.Float64Histogram("troupe.run.duration", metric.WithUnit("s"), seconds, metric.WithDescription("Time from the call to its end, the queue included."))
	depth, errs[4] = meter.Int64ObservableUpDownCounter("troupe.queue.depth", metric.WithUnit("{run}"), metric.WithDescription("Runs that wait."))
	restarts, errs[5] = meter.Int64ObservableCounter("troupe.restarts", metric.WithUnit("{restart}"), metric.WithDescription("Runtimes that failed and were restarted."))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		now := stats()
		o.ObserveInt64(depth, int64(now.Queued))
		o.ObserveInt64(restarts, int64(now.Restarts))
		return nil
	}, depth, restarts)
	if err != nil {
		return nil, err
	}
	m.unregister = sync.OnceValue(registration.Unregister)
	return &m, nil
}

func (t *telemetry) close() error {
	if t == nil || t.meters == nil {
		return nil
	}
	return t.meters.unregister()
}

// record calls run, and reports its span and its metrics.
func (t *telemetry) record(ctx context.Context, call *messages.Call, run func(context.Context, *messages.Call) *messages.RunDone) (done *messages.RunDone) {
	if t == nil {
		return run(ctx, call)
	}
	began, attributes := time.Now(), t.model
	if agent := call.Request.Agent; agent != nil {
		attributes = slices.Clone(t.model)
		if agent.Endpoint.BaseURL != "" {
			attributes[0].Value = attribute.StringValue(model.ProviderAt(agent.Endpoint.BaseURL))
		}
		if agent.Model != "" {
			attributes[1].Value = attribute.StringValue(agent.Model)
		}
	}
	if t.tracer != nil {
		var spans *runSpans
		ctx, spans = startRunSpans(ctx, t.tracer, attributes)
		defer func() { spans.end(done) }()
		call.Observe = spans.observing(call.Observe)
	}
	done = run(ctx, call)
	if t.meters == nil {
		return done
	}

	m, model := t.meters, metric.WithAttributes(attributes...)
	outcome := metric.WithAttributes(attribute.String("outcome", ErrorKind(done.Err)))
	m.runs.Add(ctx, 1, model, outcome)
	m.duration.Record(ctx, time.Since(began).Seconds(), model, outcome)
	m.wait.Record(ctx, done.Waited.Seconds(), model)
	if done.Result != nil {
		usage := done.Result.Usage
		m.tokens.Add(ctx, int64(usage.Total()-usage.OutputTokens), model, metric.WithAttributes(attribute.String("gen_ai.token.type", "input")))
		m.tokens.Add(ctx, int64(usage.OutputTokens), model, metric.WithAttributes(attribute.String("gen_ai.token.type", "output")))
	}
	return done
}

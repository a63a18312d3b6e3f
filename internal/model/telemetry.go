package model

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/wire"
)

const errorType = attribute.Key("error.type")

// telemetry reports calls to OpenTelemetry. No prompt, answer or error text goes there.
type telemetry struct {
	tracer trace.Tracer // may be nil
	meters *meters      // may be nil
}

type meters struct {
	duration, wait metric.Float64Histogram
	retries        metric.Int64Counter
	waiting        metric.Int64UpDownCounter
}

func newTelemetry(options Options) (*telemetry, error) {
	t, meter := &telemetry{tracer: options.Tracer}, options.Meter
	if meter == nil {
		return t, nil
	}
	seconds := metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 300, 600)
	var m meters
	var errs [4]error
	m.duration, errs[0] = meter.Float64Histogram("gen_ai.client.operation.duration", metric.WithUnit("s"), seconds, metric.WithDescription("Time that model calls took, their waits and retries included."))
	m.wait, errs[1] = meter.Float64Histogram("troupe.model.wait", metric.WithUnit("s"), seconds, metric.WithDescription("Time that model calls waited, for the limiter or to be tried again."))
	m.retries, errs[2] = meter.Int64Counter("troupe.model.retries", metric.WithUnit("{attempt}"), metric.WithDescription("Attempts that failed and were made again."))
	m.waiting, errs[3] = meter.Int64UpDownCounter("troupe.model.waiting", metric.WithUnit("{call}"), metric.WithDescription("Model calls that wait."))
	t.meters = &m
	return t, errors.Join(errs[:]...)
}

// A report is the span and the measurements of one call.
type report struct {
	span   trace.Span // nil without a tracer
	meters *meters
	common metric.MeasurementOption

	began    time.Time
	waited   time.Duration
	attempts int
	usage    wire.Usage // of all attempts
}

// start begins the report of a call. target is nil if the endpoint is invalid.
func (t *telemetry) start(ctx context.Context, target *target, request *Request) (context.Context, *report) {
	r := &report{meters: t.meters, began: time.Now()}
	if t.tracer == nil && t.meters == nil {
		return ctx, r
	}
	common := []attribute.KeyValue{
		attribute.String("gen_ai.operation.name", "chat"),
		attribute.String("gen_ai.provider.name", "deepseek"),
		attribute.String("gen_ai.request.model", request.Model),
	}
	if target != nil {
		common = append(common, attribute.String("server.address", target.url.Hostname()), attribute.Int("server.port", port(target.url)))
	}
	if t.meters != nil {
		r.common = metric.WithAttributes(common...)
	}
	if t.tracer != nil {
		ctx, r.span = t.tracer.Start(ctx, "chat "+request.Model, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(common...))
		if request.SessionID != "" {
			r.span.SetAttributes(attribute.String("gen_ai.conversation.id", request.SessionID))
		}
		if request.Purpose != "" {
			r.span.SetAttributes(attribute.String("troupe.model.purpose", request.Purpose))
		}
	}
	return ctx, r
}

func (r *report) used(usage wire.Usage) {
	r.attempts++
	r.usage = r.usage.Plus(usage)
}

func (r *report) addWaiting(ctx context.Context, n int64) {
	if r.meters != nil {
		r.meters.waiting.Add(ctx, n, r.common)
	}
}

func (r *report) waits(ctx context.Context, wait Wait) {
	if r.meters != nil && wait.Failure != nil {
		r.meters.retries.Add(ctx, 1, r.common, metric.WithAttributes(errorType.String(wait.Failure.Code)))
	}
	if r.span == nil {
		return
	}
	name, attributes := "wait", []attribute.KeyValue{attribute.Int64("troupe.model.delay_ms", wait.DelayMS)}
	if f := wait.Failure; f != nil {
		name, attributes = "retry", append(attributes, errorType.String(f.Code))
		if f.Status != 0 {
			attributes = append(attributes, attribute.Int("http.response.status_code", f.Status))
		}
	}
	r.span.AddEvent(name, trace.WithAttributes(attributes...))
}

// finishReasons has the conventions' name for each Reply.Finish.
var finishReasons = map[string]string{FinishStop: "stop", FinishToolCalls: "tool_calls", FinishMaxTokens: "length"}

func (r *report) end(ctx context.Context, reply *Reply, err error) {
	var outcome []attribute.KeyValue
	if err != nil {
		outcome = append(outcome, errorType.String(typeOf(err)))
	}
	if r.meters != nil {
		r.meters.duration.Record(ctx, time.Since(r.began).Seconds(), r.common, metric.WithAttributes(outcome...))
		r.meters.wait.Record(ctx, r.waited.Seconds(), r.common)
	}
	if r.span == nil {
		return
	}
	if reply != nil {
		outcome = append(outcome, attribute.StringSlice("gen_ai.response.finish_reasons", []string{finishReasons[reply.Finish]}))
	} else {
		r.span.SetStatus(codes.Error, "")
	}
	r.span.SetAttributes(append(outcome,
		attribute.Int("gen_ai.usage.input_tokens", r.usage.Total()-r.usage.OutputTokens),
		attribute.Int("gen_ai.usage.cache_read.input_tokens", r.usage.CacheReadTokens),
		attribute.Int("gen_ai.usage.output_tokens", r.usage.OutputTokens),
		attribute.Bool("troupe.model.usage_estimated", r.usage.Estimated),
		attribute.Int("troupe.model.attempts", r.attempts),
		attribute.Int64("troupe.model.wait_ms", r.waited.Milliseconds()),
	)...)
	r.span.End()
}

func typeOf(err error) string {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	switch {
	case errors.Is(err, context.Canceled):
		return "CANCELLED"
	case errors.Is(err, context.DeadlineExceeded):
		return "DEADLINE_EXCEEDED"
	}
	return "NOT_ALLOWED"
}

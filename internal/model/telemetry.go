package model

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/wire"
)

const (
	errorType = attribute.Key("error.type")
	tokenType = attribute.Key("gen_ai.token.type")
)

// telemetry reports calls to OpenTelemetry. No prompt, answer or error text goes there.
type telemetry struct {
	tracer trace.Tracer // may be nil
	meters *meters      // may be nil
}

type meters struct {
	duration, firstChunk, wait metric.Float64Histogram
	tokens                     metric.Int64Histogram
	retries                    metric.Int64Counter
	waiting                    metric.Int64UpDownCounter
}

func newTelemetry(options Options) (*telemetry, error) {
	t, meter := &telemetry{tracer: options.Tracer}, options.Meter
	if meter == nil {
		return t, nil
	}
	seconds := metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 300, 600)
	tokens := metric.WithExplicitBucketBoundaries(1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304, 16777216, 67108864)
	var m meters
	var errs [6]error
	m.duration, errs[0] = meter.Float64Histogram("gen_ai.client.operation.duration", metric.WithUnit("s"), seconds, metric.WithDescription("Time that model calls took, their waits and retries included."))
	m.wait, errs[1] = meter.Float64Histogram("troupe.model.wait", metric.WithUnit("s"), seconds, metric.WithDescription("Time that model calls waited, for the limiter or to be tried again."))
	m.retries, errs[2] = meter.Int64Counter("troupe.model.retries", metric.WithUnit("{attempt}"), metric.WithDescription("Attempts that failed and were made again."))
	m.waiting, errs[3] = meter.Int64UpDownCounter("troupe.model.waiting", metric.WithUnit("{call}"), metric.WithDescription("Model calls that wait."))
	m.tokens, errs[4] = meter.Int64Histogram("gen_ai.client.token.usage", metric.WithUnit("{token}"), tokens, metric.WithDescription("Tokens of model calls, as the server counted them."))
	m.firstChunk, errs[5] = meter.Float64Histogram("gen_ai.client.operation.time_to_first_chunk", metric.WithUnit("s"), seconds, metric.WithDescription("Time from a request to the first output of its reply."))
	t.meters = &m
	return t, errors.Join(errs[:]...)
}

// providers has the conventions' name for the provider at each domain.
var providers = map[string]string{
	deepSeekHost: "deepseek", "api.openai.com": "openai", "api.anthropic.com": "anthropic",
	"openai.azure.com": "azure.ai.openai", "services.ai.azure.com": "azure.ai.inference",
	"generativelanguage.googleapis.com": "gcp.gemini", "aiplatform.googleapis.com": "gcp.vertex_ai",
	"api.groq.com": "groq", "api.mistral.ai": "mistral_ai", "api.x.ai": "x_ai", "api.perplexity.ai": "perplexity",
}

// ProviderAt returns the gen_ai.provider.name of a base URL, which is DeepSeek's if it is empty.
func ProviderAt(baseURL string) string {
	if baseURL == "" {
		return providers[deepSeekHost]
	}
	if base, err := url.Parse(baseURL); err == nil {
		for domain := strings.ToLower(base.Hostname()); domain != ""; _, domain, _ = strings.Cut(domain, ".") {
			if name, known := providers[domain]; known {
				return name
			}
		}
	}
	return "other"
}

// A report is the span and the measurements of one call.
type report struct {
	span   trace.Span // nil without a tracer
	meters *meters
	common metric.MeasurementOption

	began      time.Time
	waited     time.Duration
	attempts   int
	usage      wire.Usage    // of all attempts
	counted    wire.Usage    // of those that the server counted: the conventions forbid estimates in the metric
	firstChunk time.Duration // of the last attempt; 0 if it had none
}

// start begins the report of a call. target is nil if the endpoint is invalid.
func (t *telemetry) start(ctx context.Context, target *target, request *Request) (context.Context, *report) {
	r := &report{meters: t.meters, began: time.Now()}
	if t.tracer == nil && t.meters == nil {
		return ctx, r
	}
	common := []attribute.KeyValue{
		attribute.String("gen_ai.operation.name", "chat"),
		attribute.String("gen_ai.request.model", request.Model),
	}
	provider := "other"
	if target != nil {
		provider = ProviderAt(target.endpoint.BaseURL)
		common = append(common, attribute.String("server.address", target.url.Hostname()), attribute.Int("server.port", port(target.url)))
	}
	common = append(common, attribute.String("gen_ai.provider.name", provider))
	if t.meters != nil {
		r.common = metric.WithAttributes(common...)
	}
	if t.tracer != nil {
		ctx, r.span = t.tracer.Start(ctx, "chat "+request.Model, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(common...))
		r.span.SetAttributes(settings(request)...)
	}
	return ctx, r
}

// settings returns the attributes of what a request has set.
func settings(request *Request) (all []attribute.KeyValue) {
	if request.SessionID != "" {
		all = append(all, attribute.String("gen_ai.conversation.id", request.SessionID))
	}
	if request.Purpose != "" {
		all = append(all, attribute.String("troupe.model.purpose", request.Purpose))
	}
	if !request.unstreamed {
		all = append(all, attribute.Bool("gen_ai.request.stream", true))
	}
	if request.MaxTokens > 0 {
		all = append(all, attribute.Int("gen_ai.request.max_tokens", request.MaxTokens))
	}
	if request.Temperature != nil {
		all = append(all, attribute.Float64("gen_ai.request.temperature", *request.Temperature))
	}
	if request.TopP != nil {
		all = append(all, attribute.Float64("gen_ai.request.top_p", *request.TopP))
	}
	if request.Seed != nil {
		all = append(all, attribute.Int64("gen_ai.request.seed", *request.Seed))
	}
	if request.ValueSchema != nil {
		all = append(all, attribute.String("gen_ai.output.type", "json"))
	}
	return all
}

// timed returns the hooks for an attempt that starts now. They note its first output, which a keep-alive is not.
func (r *report) timed(hooks Hooks) Hooks {
	if r.span == nil && r.meters == nil {
		return hooks
	}
	sent, next := time.Now(), hooks.Usage
	r.firstChunk = 0
	hooks.Usage = func(usage wire.Usage, final bool) {
		if r.firstChunk == 0 && usage.OutputTokens > 0 {
			r.firstChunk = max(time.Since(sent), 1)
		}
		next(usage, final)
	}
	return hooks
}

func (r *report) used(usage wire.Usage) {
	r.attempts++
	r.usage = r.usage.Plus(usage)
	if !usage.Estimated {
		r.counted = r.counted.Plus(usage)
	}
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
	if r.span == nil && r.meters == nil {
		return
	}
	var outcome []attribute.KeyValue
	if err != nil {
		outcome = append(outcome, errorType.String(typeOf(err)))
	}
	if reply != nil && reply.Model != "" {
		outcome = append(outcome, attribute.String("gen_ai.response.model", reply.Model))
	}
	if r.meters != nil {
		r.measure(ctx, metric.WithAttributes(outcome...))
	}
	if r.span == nil {
		return
	}
	if r.firstChunk > 0 {
		outcome = append(outcome, attribute.Float64("gen_ai.response.time_to_first_chunk", r.firstChunk.Seconds()))
	}
	if reply != nil {
		outcome = append(outcome, attribute.StringSlice("gen_ai.response.finish_reasons", []string{finishReasons[reply.Finish]}))
	} else {
		r.span.SetStatus(codes.Error, "")
	}
	r.span.SetAttributes(append(outcome,
		attribute.Int("gen_ai.usage.input_tokens", r.usage.Total()-r.usage.OutputTokens),
		attribute.Int("gen_ai.usage.cache_read.input_tokens", r.usage.CacheReadTokens),
		attribute.Int("gen_ai.usage.cache_creation.input_tokens", r.usage.CacheWriteTokens),
		attribute.Int("gen_ai.usage.output_tokens", r.usage.OutputTokens),
		attribute.Int("gen_ai.usage.reasoning.output_tokens", r.usage.ReasoningTokens),
		attribute.Bool("troupe.model.usage_estimated", r.usage.Estimated),
		attribute.Int("troupe.model.attempts", r.attempts),
		attribute.Int64("troupe.model.wait_ms", r.waited.Milliseconds()),
	)...)
	r.span.End()
}

func (r *report) measure(ctx context.Context, outcome metric.MeasurementOption) {
	r.meters.duration.Record(ctx, time.Since(r.began).Seconds(), r.common, outcome)
	r.meters.wait.Record(ctx, r.waited.Seconds(), r.common)
	if r.firstChunk > 0 {
		r.meters.firstChunk.Record(ctx, r.firstChunk.Seconds(), r.common, outcome)
	}
	if u := r.counted; u.Total() > 0 {
		r.meters.tokens.Record(ctx, int64(u.Total()-u.OutputTokens), r.common, outcome, metric.WithAttributes(tokenType.String("input")))
		r.meters.tokens.Record(ctx, int64(u.OutputTokens), r.common, outcome, metric.WithAttributes(tokenType.String("output")))
	}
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

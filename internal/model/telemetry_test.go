package model

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func showAttributes(attributes []attribute.KeyValue) string {
	set := attribute.NewSet(attributes...)
	return set.Encoded(attribute.DefaultEncoder())
}

func TestSpans(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		spans := tracetest.NewSpanRecorder()
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
		f.client, f.request = must.Get(NewClient(Options{Tracer: tracer})), ask("private")
		ctx, parent := tracer.Start(f.Context(), "run")
		must.Get(f.callIn(ctx))
		_ = f.fails(messages.CodeAuth)

		good, bad := spans.Ended()[0], spans.Ended()[1]
		must.Equal(f, good.Name(), "chat m")
		must.Equal(f, good.Parent().SpanID(), parent.SpanContext().SpanID())
		must.Contain(f, showAttributes(good.Attributes()), "gen_ai.provider.name=deepseek", "server.address=model.test", `finish_reasons=["stop"]`,
			"gen_ai.usage.input_tokens=16", "gen_ai.usage.output_tokens=7", "troupe.model.attempts=3")
		must.Contain(f, showAttributes(good.Events()[0].Attributes), "error.type=RATE_LIMIT", "status_code=429", "delay_ms=3000")
		must.Contain(f, showAttributes(bad.Attributes()), "error.type=AUTH")
		must.Equal(f, bad.Status().Code, codes.Error)
		for _, span := range spans.Ended() {
			attributes := span.Attributes()
			for _, event := range span.Events() {
				attributes = append(attributes, event.Attributes...)
			}
			must.NotContain(f, fmt.Sprint(attributes, span.Status()), "private", "hello", testKey)
		}
	}, complaint(429, "private", "Retry-After", "3"), stream(text("private")), hello, complaint(401, "private"))
}

func TestMetrics(t *testing.T) {
	scripted(t, "", func(f *fixture) {
		reader := sdkmetric.NewManualReader()
		f.client = must.Get(NewClient(Options{Meter: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)).Meter("test")}))
		f.succeeds()

		var collected metricdata.ResourceMetrics
		must.OK(f, reader.Collect(f.Context(), &collected))
		got := map[string]string{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			switch data := m.Data.(type) {
			case metricdata.Histogram[float64]:
				got[m.Name] = fmt.Sprint(data.DataPoints[0].Count, data.DataPoints[0].Sum >= 3)
			case metricdata.Sum[int64]:
				kind, _ := data.DataPoints[0].Attributes.Value(errorType)
				got[m.Name] = fmt.Sprint(data.DataPoints[0].Value, kind.AsString())
			}
		}
		must.Equal(f, fmt.Sprint(got), "map[gen_ai.client.operation.duration:1 true troupe.model.retries:1RATE_LIMIT troupe.model.wait:1 true troupe.model.waiting:0]")
	}, status(429, "", "Retry-After", "3"), hello)
}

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
		f.request.Temperature = new(0.5)
		ctx, parent := tracer.Start(f.Context(), "run")
		must.Get(f.callIn(ctx))
		_ = f.fails(messages.CodeAuth)

		good, bad := spans.Ended()[0], spans.Ended()[1]
		must.Equal(f, good.Name(), "chat m")
		must.Equal(f, good.Parent().SpanID(), parent.SpanContext().SpanID())
		must.Contain(f, showAttributes(good.Attributes()), "gen_ai.provider.name=other", "server.address=model.test", `finish_reasons=["stop"]`,
			"gen_ai.usage.input_tokens=16", "gen_ai.usage.output_tokens=7", "troupe.model.attempts=3",
			"gen_ai.request.stream=true", "gen_ai.request.temperature=0.5", "gen_ai.response.time_to_first_chunk=", "gen_ai.usage.reasoning.output_tokens=0")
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
		seconds, sums := map[string]float64{}, map[string]int64{}
		for _, m := range collected.ScopeMetrics[0].Metrics {
			switch data := m.Data.(type) {
			case metricdata.Histogram[float64]:
				must.Equal(f, data.DataPoints[0].Count, 1)
				seconds[m.Name] = data.DataPoints[0].Sum
			case metricdata.Histogram[int64]:
				for _, point := range data.DataPoints {
					must.Contain(f, showAttributes(point.Attributes.ToSlice()), "gen_ai.response.model=m-2")
					kind, _ := point.Attributes.Value(tokenType)
					sums[m.Name+" "+kind.AsString()] = point.Sum
				}
			case metricdata.Sum[int64]:
				kind, _ := data.DataPoints[0].Attributes.Value(errorType)
				sums[m.Name+" "+kind.AsString()] = data.DataPoints[0].Value
			}
		}
		must.True(f, seconds["gen_ai.client.operation.duration"] >= 3, "the duration includes the wait")
		must.True(f, seconds["troupe.model.wait"] >= 3, "the wait is measured")
		firstChunk := seconds["gen_ai.client.operation.time_to_first_chunk"]
		must.True(f, 0 < firstChunk && firstChunk < 3, "the first chunk is timed from the last request, not %v", firstChunk)
		must.Equal(f, sums["gen_ai.client.token.usage input"], 11)
		must.Equal(f, sums["gen_ai.client.token.usage output"], 2)
		must.Equal(f, sums["troupe.model.retries RATE_LIMIT"], 1)
		must.Equal(f, sums["troupe.model.waiting "], 0)
	}, status(429, "", "Retry-After", "3"), stream(
		`{"model":"m-2","choices":[{"delta":{"content":"hello"},"finish_reason":"stop"}],"usage":{"prompt_tokens":11,"completion_tokens":2}}`))
}

func TestProviderNames(t *testing.T) {
	for baseURL, want := range map[string]string{
		"": "deepseek", "https://API.deepseek.com/v1": "deepseek", "https://acme.openai.azure.com": "azure.ai.openai", "http://localhost:8080": "other",
	} {
		must.Equal(t, ProviderAt(baseURL), want)
	}
}

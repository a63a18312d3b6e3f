package harness_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
)

var _ = verb("delegate", func(t *harnesstest.Turn, secret string) {
	t.Subagent(func(t *harnesstest.Turn) { t.Tool("bash", secret, func() string { return secret }) })
	t.Say(secret)
	t.Fail("AUTH", 401, secret)
})

func TestLogs(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	r := newRig(t, harness.Config{Logger: zap.New(core), RecycleAfter: 3, ShutdownTimeout: time.Hour})
	runtest.Answer(t, r, "secret")
	must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "crash"))
	for range 3 {
		runtest.Answer(t, r, "secret")
	}
	r.until(func(s harness.Stats) bool { return states(s) == "[ready:0]" })

	var lines []string
	for _, entry := range logs.FilterField(zap.Int("runtime", 1)).All() {
		fields := entry.ContextMap()
		lines = append(lines, fmt.Sprint(entry.Level, " ", fields["event"], slices.Sorted(maps.Keys(fields))))
	}
	must.Equal(t, strings.Join(lines, "\n"), `info start[event pid runtime]
info ready[event pid runtime]
info exit[event pid rung runtime]
warn failure[cause event pid runtime]
info backoff[delay event pid runtime]
info start[event pid runtime]
info ready[event pid runtime]
info recycle[event pid reason runtime]
info rung[event pid rung runtime]
info exit[event pid rung runtime]`)
	must.Equal(t, logs.FilterMessage("run ended").FilterLevelExact(zap.DebugLevel).Len(), 5)
	everything := fmt.Sprint(logs.All())
	must.Contain(t, everything, "exited with code 3")
	must.NotContain(t, everything, "secret", "last words")
}

func TestSpans(t *testing.T) {
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))
	r := newRig(t, harness.Config{TracerProvider: provider})
	ctx, caller := provider.Tracer("test").Start(must.Context(t), "caller")
	_, err := r.Session("s").Run(ctx, "delegate secret")
	must.As[*harness.TurnError](t, err)
	caller.End()

	spans := exporter.GetSpans()
	names := map[trace.SpanID]string{}
	for _, span := range spans {
		names[span.SpanContext.SpanID()] = span.Name
	}
	var tree []string
	for _, span := range spans {
		tree = append(tree, fmt.Sprint(names[span.Parent.SpanID()], " > ", span.Name, " ", span.Status.Description))
	}
	must.Equal(t, strings.Join(tree, "|"), "invoke_agent subagent > execute_tool bash |invoke_agent > invoke_agent subagent |"+
		"invoke_agent > execute_tool subagent |caller > invoke_agent auth| > caller ")

	run := attribute.NewSet(spans[3].Attributes...)
	must.Contain(t, run.Encoded(attribute.DefaultEncoder()),
		"gen_ai.conversation.id=s,", "gen_ai.usage.input_tokens=30", "gen_ai.usage.output_tokens=15", "gen_ai.request.model=deepseek-flash")
	must.NotContain(t, fmt.Sprint(spans), "secret")
}

func TestANamedSubagentsSpanHasItsName(t *testing.T) {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) {
		if last := call.Messages[len(call.Messages)-1]; last.Role == "user" && len(call.Tools) > 0 {
			call.CallTool(call.Tools[0], `{"prompt":"go"}`)
		} else {
			call.Say("done")
		}
	})
	defer model.Close()
	exporter := tracetest.NewInMemoryExporter()
	h := must.Get(harness.New(harness.Config{Launch: model.Launch(t.TempDir()), TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))}))
	clerk := harness.Agent{Tools: []harness.Tool{harness.Agent{}.AsTool("typist", "")}}
	runtest.Answer(t, h, "go", harness.WithAgent(harness.Agent{Tools: []harness.Tool{clerk.AsTool("clerk", "")}}))
	must.OK(t, h.Close())

	var agents []string
	for _, span := range exporter.GetSpans() {
		if name, ok := strings.CutPrefix(span.Name, "invoke_agent "); ok {
			agents = append(agents, name)
		}
	}
	must.Equal(t, strings.Join(agents, " "), "typist clerk")
}

func TestTheProviderFollowsFromTheBaseURLVariable(t *testing.T) {
	model := harnesstest.NewModel(func(call *harnesstest.ModelCall) { call.Say("hi") })
	defer model.Close()
	launch := model.Launch(t.TempDir())
	launch.BaseURL = ""
	t.Setenv("DEEPSEEK_BASE_URL", model.URL)
	exporter := tracetest.NewInMemoryExporter()
	h := must.Get(harness.New(harness.Config{Launch: launch, TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))}))
	runtest.Answer(t, h, "hi", harness.WithAgent(harness.Agent{}))
	must.OK(t, h.Close())

	providers := map[string]string{}
	for _, span := range exporter.GetSpans() {
		attributes := attribute.NewSet(span.Attributes...)
		provider, _ := attributes.Value("gen_ai.provider.name")
		providers[span.Name] = provider.AsString()
	}
	must.Equal(t, providers["invoke_agent"], "other")
	must.Equal(t, providers["chat deepseek-flash"], "other")
}

func TestMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	r := newRig(t, harness.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	must.As[*harness.TransportClosedError](t, runtest.Failure(t, r, "crash"))
	runtest.Answer(t, r.Session("private"), "hi")
	r.hold(t.Context(), r.Session("private"), "never")
	r.enqueue(t.Context(), r.Session("private"), "waits")

	var collected metricdata.ResourceMetrics
	must.OK(t, reader.Collect(t.Context(), &collected))
	var lines []string
	add := func(name string, labels attribute.Set, value any) {
		rest, _ := labels.Filter(func(kv attribute.KeyValue) bool {
			return kv.Key != "gen_ai.provider.name" && kv.Key != "gen_ai.request.model"
		})
		lines = append(lines, fmt.Sprintf("%s{%s} %v", name, rest.Encoded(attribute.DefaultEncoder()), value))
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(m.Name, point.Attributes, point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(m.Name, point.Attributes, fmt.Sprint(point.Count, point.Sum > 0))
			}
		}
	}
	slices.Sort(lines)
	must.Equal(t, strings.Join(lines, "\n"), `troupe.queue.depth{} 1
troupe.queue.wait{} 2 true
troupe.restarts{} 1
troupe.run.duration{outcome=ok} 1 true
troupe.run.duration{outcome=transport_closed} 1 true
troupe.runs{outcome=ok} 1
troupe.runs{outcome=transport_closed} 1
troupe.tokens{gen_ai.token.type=input} 20
troupe.tokens{gen_ai.token.type=output} 10`)
}

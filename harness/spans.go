package harness

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// runSpans is one run's span and those under it, named by the GenAI
// conventions. They hold no prompt, answer, argument or error text.
type runSpans struct {
	tracer trace.Tracer
	run    trace.Span
	open   map[spanKey]trace.Span
}

// A spanKey names a tool call of a session. Without a call, it names the session's own span, as a subagent.
type spanKey struct{ session, call string }

func startRunSpans(ctx context.Context, tracer trace.Tracer, model []attribute.KeyValue) (context.Context, *runSpans) {
	ctx, span := tracer.Start(ctx, "invoke_agent", trace.WithSpanKind(trace.SpanKindClient),
		trace.WithAttributes(attribute.String("gen_ai.operation.name", "invoke_agent")), trace.WithAttributes(model...))
	return ctx, &runSpans{tracer: tracer, run: span, open: map[spanKey]trace.Span{}}
}

// observing returns an observer that updates the spans and then calls next, which may be nil.
func (s *runSpans) observing(next func(Notification) error) func(Notification) error {
	if !s.run.IsRecording() {
		return next
	}
	return func(n Notification) error {
		if s.observe(n); next == nil {
			return nil
		}
		return next(n)
	}
}

func (s *runSpans) observe(n Notification) {
	if call, ok := n.Event.ToolCall(); ok {
		_, at := n.Event.Stamp()
		s.start(spanKey{n.SessionID, call.ID}, n.SessionID, "execute_tool "+call.Name, trace.WithTimestamp(at), trace.WithAttributes(
			attribute.String("gen_ai.operation.name", "execute_tool"),
			attribute.String("gen_ai.tool.name", call.Name),
			attribute.String("gen_ai.tool.call.id", call.ID)))
	} else if result, ok := n.Event.ToolResult(); ok {
		_, at := n.Event.Stamp()
		s.finish(spanKey{n.SessionID, result.CallID}, result.IsError, "tool_error", trace.WithTimestamp(at))
	} else if child, ok := n.Subagent(); ok && n.Method == wire.SubagentStarted {
		name := cmp.Or(child.Name, "subagent")
		s.start(spanKey{session: child.ChildSessionID}, n.SessionID, "invoke_agent "+name, trace.WithAttributes(
			attribute.String("gen_ai.operation.name", "invoke_agent"),
			attribute.String("gen_ai.agent.name", name),
			attribute.String("gen_ai.conversation.id", child.ChildSessionID)))
	} else if ok {
		s.finish(spanKey{session: child.ChildSessionID}, child.Status != "ok", "subagent_error")
	}
}

func (s *runSpans) start(key spanKey, parentSession, name string, opts ...trace.SpanStartOption) {
	parent, ok := s.open[spanKey{session: parentSession}]
	if !ok {
		parent = s.run
	}
	if s.open[key] == nil {
		_, s.open[key] = s.tracer.Start(trace.ContextWithSpan(context.Background(), parent), name, opts...)
	}
}

func (s *runSpans) finish(key spanKey, failed bool, kind string, opts ...trace.SpanEndOption) {
	if span := s.open[key]; span != nil {
		if delete(s.open, key); failed {
			fail(span, kind)
		}
		span.End(opts...)
	}
}

// end closes every span. done is nil if the caller's loop panicked.
func (s *runSpans) end(done *messages.RunDone) {
	defer s.run.End()
	for key := range s.open {
		s.finish(key, true, "unfinished")
	}
	if done == nil {
		return
	}
	if done.Err != nil {
		fail(s.run, ErrorKind(done.Err))
		s.run.SetAttributes(attribute.Bool("troupe.prompt.sent", !errors.Is(done.Err, ErrNotSent)))
	}
	if result := done.Result; result != nil {
		s.run.SetAttributes(
			attribute.String("gen_ai.conversation.id", result.SessionID),
			attribute.StringSlice("gen_ai.response.finish_reasons", []string{result.FinishReason}),
			attribute.Int("gen_ai.usage.input_tokens", result.Usage.Total()-result.Usage.OutputTokens),
			attribute.Int("gen_ai.usage.output_tokens", result.Usage.OutputTokens))
	}
}

func fail(span trace.Span, kind string) {
	span.SetAttributes(attribute.String("error.type", kind))
	span.SetStatus(codes.Error, kind)
}

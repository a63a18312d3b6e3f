package bundled_test

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"

	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// A panicAt panics once, or ends its goroutine, in the method whose name it holds.
type panicAt struct {
	atomic.Value
	exits bool
}

func (p *panicAt) reach(method string) {
	if p.CompareAndSwap(method, "") {
		if p.exits {
			runtime.Goexit()
		}
		panic(method)
	}
}

type (
	panickyStore struct {
		store.Store
		*panicAt
	}
	panickyWriter struct {
		store.Writer
		*panicAt
	}
	panickyTracers struct {
		noop.TracerProvider
		*panicAt
	}
	panickyTracer struct {
		noop.Tracer
		*panicAt
	}
)

func (s panickyStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	s.reach("Lock")
	w, err := s.Store.Lock(ctx, id)
	return panickyWriter{w, s.panicAt}, err
}

func (s panickyStore) Read(ctx context.Context, id string) (io.ReadCloser, error) {
	s.reach("Read")
	return s.Store.Read(ctx, id)
}

func (w panickyWriter) Info() store.Info {
	w.reach("Info")
	return w.Writer.Info()
}

func (w panickyWriter) Append(ctx context.Context, entry store.Entry) error {
	w.reach("Append")
	return w.Writer.Append(ctx, entry)
}

func (w panickyWriter) Unlock(ctx context.Context) error {
	defer w.reach("Unlock")
	return w.Writer.Unlock(ctx)
}

func (p panickyTracers) Tracer(string, ...trace.TracerOption) trace.Tracer {
	return panickyTracer{panicAt: p.panicAt}
}

func (p panickyTracer) Start(ctx context.Context, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	p.reach(name)
	return p.Tracer.Start(ctx, name, opts...)
}

func TestPanicInUsersCodeFailsOnlyItsRun(t *testing.T) { testFaultInUsersCode(t, new(panicAt)) }

func TestGoexitInUsersCodeFailsOnlyItsRun(t *testing.T) {
	testFaultInUsersCode(t, &panicAt{exits: true})
}

func testFaultInUsersCode(t *testing.T, at *panicAt) {
	s := newSite(t)
	transport := &http.Transport{DisableKeepAlives: true}
	h := s.withNeighbour(harness.Config{
		Store:          panickyStore{store.NewFolder(s.opts.StateDir), at},
		TracerProvider: panickyTracers{panicAt: at},
		Endpoint: harness.Endpoint{HTTPClient: &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			at.reach("RoundTrip")
			return transport.RoundTrip(r)
		})}},
	})
	for _, method := range []string{"Lock", "Info", "Read", "Append", "RoundTrip", "chat deepseek-flash", "Unlock"} {
		t.Run(method, func(t *testing.T) {
			chat := h.Session(method)
			runtest.Answer(t, chat, "!say one")
			must.OK(t, chat.Close(must.Context(t)))

			at.Store(method)
			if method == "Unlock" { // by then the turn is stored
				runtest.Expect(t, chat, "!say two", "two")
			} else {
				want := method
				if at.exits {
					want = "runtime.Goexit was called"
				}
				must.Equal(t, must.As[*harness.PanicError](t, runtest.Failure(t, chat, "!say two")).Value, any(want))
			}
			must.Equal(t, at.Load(), any(""))
			must.Contain(t, runtest.Answer(t, chat, "!recall").FinalResponse, "!say one")
			goesOn(t, chat)
		})
	}
	must.Equal(t, h.Stats().Model.Calls, 1) // the neighbour's
}

func TestGoexitInAFanOutsObserverFailsItsRun(t *testing.T) {
	exits := harness.WithObserver(func(harness.Update) { runtime.Goexit() })
	outcomes := newSite(t).harness(harness.Config{}).RunAll(must.Context(t), []string{"!say hi"}, with(), exits)
	must.As[*harness.PanicError](t, outcomes[0].Err)
}

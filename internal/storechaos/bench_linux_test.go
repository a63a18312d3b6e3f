package storechaos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// onEachStore runs a benchmark on the bundled runtime for each store.
func onEachStore(b *testing.B, run func(*testing.B, *harness.Harness, *timedStore)) {
	for _, s := range stores {
		b.Run(s.name, func(b *testing.B) {
			settings := hostSettings{Model: dshtest.Start(b).URL, StateDir: b.TempDir(), Workspace: b.TempDir()}
			address, _ := s.start(b)
			timed := &timedStore{Store: useStore(b, address)}
			h := must.Get(startHarness(must.Context(b), settings, harness.Config{Store: timed}))
			b.Cleanup(func() { must.OK(b, h.Close()) })
			run(b, h, timed)
		})
	}
}

// BenchmarkTurn gives the median time of a turn in an open conversation, and of that turn's calls of the store.
func BenchmarkTurn(b *testing.B) {
	onEachStore(b, func(b *testing.B, h *harness.Harness, timed *timedStore) {
		runtest.Answer(b, h.Session("chat"), "!say first")
		var whole, inStore []time.Duration
		for b.Loop() {
			timed.total.Store(0)
			began := time.Now()
			runtest.Answer(b, h.Session("chat"), "!say next")
			whole, inStore = append(whole, time.Since(began)), append(inStore, time.Duration(timed.total.Load()))
		}
		b.ReportMetric(medianMS(whole), "turn-ms")
		b.ReportMetric(medianMS(inStore), "store-ms")
	})
}

// BenchmarkResume100MB times a turn that must first load a log of 100 MB.
func BenchmarkResume100MB(b *testing.B) {
	onEachStore(b, func(b *testing.B, h *harness.Harness, s *timedStore) {
		chat := h.Session("chat")
		runtest.Answer(b, chat, "!say first")
		must.OK(b, chat.Close(b.Context()))
		grow(b, s, "chat", 100e6)
		for b.Loop() {
			must.Contain(b, runtest.Answer(b, chat, "!recall").FinalResponse, "!say first|!say 2|")
			b.StopTimer()
			must.OK(b, chat.Close(b.Context()))
			b.StartTimer()
		}
	})
}

// grow adds turns of 200 kB to a log of one turn. Their bulk is in streamed pieces, as earlier
// releases stored them. The model is not sent those, so the conversation still fits its window.
func grow(b *testing.B, s store.Store, id string, size int64) {
	ctx := b.Context()
	log := must.Get(s.Read(ctx, id))
	lines := bytes.Split(bytes.TrimSpace(must.Get(io.ReadAll(log))), []byte("\n"))
	must.OK(b, log.Close())
	var last struct{ Seq, Time int64 }
	must.OK(b, json.Unmarshal(lines[len(lines)-1], &last))

	var data []byte
	event := func(kind, rest string, args ...any) {
		last.Seq++
		data = fmt.Appendf(data, `{"type":%q,"seq":%d,"time":%d,"data":%s}`+"\n", kind, last.Seq, last.Time, fmt.Sprintf(rest, args...))
	}
	piece := strings.Repeat("some words ", 90)
	must.OK(b, store.WithLock(ctx, s, id, func(w store.Writer) (err error) {
		for turn := 2; w.Info().Bytes < size && err == nil; turn++ {
			data = nil
			event("turn/start", `{"turn":%d}`, turn)
			event("step/start", `{"turn":%d,"step":1}`, turn)
			event("user/message", `{"id":"u%d","role":"user","source":{"kind":"user"},"content":[{"type":"text","text":"!say %[1]d"}]},"surfaceOp":"append"`, turn)
			for len(data) < 200e3 {
				event("assistant/chunk", `{"turn":%d,"step":1,"chunk":{"type":"text-delta","index":0,"text":%q}}`, turn, piece)
			}
			event("step/end", `{"turn":%d,"step":1}`, turn)
			event("turn/end", `{"turn":%d,"reason":{"kind":"completed"}}`, turn)
			err = w.Append(ctx, store.Entry{Data: data, Time: time.Now(), Workspace: w.Info().Workspace})
		}
		return err
	}))
}

func medianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}

// A timedStore adds up the time spent in Lock, Append and Unlock.
type timedStore struct {
	store.Store
	total atomic.Int64
}

type timedWriter struct {
	store.Writer
	timed *timedStore
}

func (s *timedStore) add(began time.Time) { s.total.Add(int64(time.Since(began))) }

func (s *timedStore) Lock(ctx context.Context, id string) (store.Writer, error) {
	defer s.add(time.Now())
	w, err := s.Store.Lock(ctx, id)
	if err != nil {
		return nil, err
	}
	return timedWriter{w, s}, nil
}

func (w timedWriter) Append(ctx context.Context, entry store.Entry) error {
	defer w.timed.add(time.Now())
	return w.Writer.Append(ctx, entry)
}

func (w timedWriter) Unlock(ctx context.Context) error {
	defer w.timed.add(time.Now())
	return w.Writer.Unlock(ctx)
}

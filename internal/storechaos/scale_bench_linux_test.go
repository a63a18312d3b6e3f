package storechaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/runtest"
	"github.com/troupe/troupe/store"
)

// atScales runs f on each store, at a usual size and at ten times that. Each call
// of its step reports the ms of CPU, here and in Postgres, for one of n like operations.
func atScales(b *testing.B, usual int, f func(r replica, size int, step func(name string, n int, do func(i int)))) {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // to parse a long history would cost more than the turn
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"choices":[{"delta":{"content":"done"},"finish_reason":"stop"}]}`+"\n\ndata: [DONE]\n\n")
	}))
	defer model.Close()
	for _, s := range stores {
		for _, size := range []int{usual, 10 * usual} {
			b.Run(fmt.Sprint(s.name, "/", size), func(b *testing.B) {
				address, _ := s.start(b)
				config := harness.Config{Store: useStore(b, address), Endpoint: harness.Endpoint{ContextWindow: 100_000_000}}
				if isQueue(address) {
					config.AgentFor = func(context.Context, harness.RunInfo) (harness.Agent, error) { return harness.Agent{}, nil }
				}
				h := must.Get(startHarness(b.Context(), hostSettings{Model: model.URL, StateDir: b.TempDir(), Workspace: b.TempDir()}, config))
				defer func() { must.OK(b, h.Close()) }()
				r := replica{h, address, strings.HasPrefix(address, "postgres:")}
				f(r, size, func(name string, n int, do func(int)) {
					server, own := r.serverCPU(b), ownCPU(b)
					for i := range n {
						do(i)
					}
					b.ReportMetric((ownCPU(b)-own).Seconds()*1000/float64(n), name+"-ms")
					b.ReportMetric((r.serverCPU(b)-server).Seconds()*1000/float64(n), name+"-server-ms")
				})
			})
		}
	}
}

func isQueue(address string) bool { return !strings.HasPrefix(address, "nats:") }

var plain = harness.WithAgent(harness.Agent{})

// words returns text that compresses about as well as prose.
func words(size int) string {
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "w%x ", rand.N(1+rand.N(5000)))
	}
	return text.String()
}

// BenchmarkScaleTurns has a conversation of many turns of 1 kB.
func BenchmarkScaleTurns(b *testing.B) {
	atScales(b, 200, func(r replica, turns int, step func(string, int, func(int))) {
		for range turns {
			runtest.Answer(b, r.Session("chat"), words(1000), plain)
		}
		useChat(b, r, step)
	})
}

// BenchmarkScaleMessage has a conversation of one large prompt.
func BenchmarkScaleMessage(b *testing.B) {
	atScales(b, 1_000_000, func(r replica, size int, step func(string, int, func(int))) {
		prompt := words(size)
		step("first", 5, func(i int) { runtest.Answer(b, r.Session("chat"+strings.Repeat("'", i)), prompt, plain) })
		useChat(b, r, step)
	})
}

func useChat(b *testing.B, r replica, step func(string, int, func(int))) {
	ctx, chat := b.Context(), r.Session("chat")
	step("turn", 20, func(int) { runtest.Answer(b, chat, "next", plain) })
	if isQueue(r.address) {
		step("submit", 20, func(i int) { must.Get(must.Get(chat.Submit(ctx, fmt.Sprint(i), "next")).Wait(ctx)) })
	}
	step("reopen", 5, func(int) {
		must.OK(b, chat.Close(ctx))
		runtest.Answer(b, chat, "next", plain)
	})
	step("history", 5, func(int) { must.Get(chat.History(ctx)) })
	step("fork", 5, func(i int) { must.Get(chat.Fork(ctx, fmt.Sprint("fork", i))) })
	step("delete", 5, func(i int) { must.OK(b, r.Session(fmt.Sprint("fork", i)).Delete(ctx)) })
}

// BenchmarkScaleConversations submits a run to each of many conversations, and then lists and deletes them.
func BenchmarkScaleConversations(b *testing.B) {
	atScales(b, 1000, func(r replica, count int, step func(string, int, func(int))) {
		if !isQueue(r.address) {
			return
		}
		ctx := b.Context()
		step("submit-all", 1, func(int) {
			var submitting errgroup.Group
			submitting.SetLimit(32)
			runs := make([]*harness.RunHandle, count)
			for i := range runs {
				submitting.Go(func() (err error) {
					runs[i], err = r.Session(fmt.Sprint(i%100, "/", i)).Submit(ctx, "run", "hi")
					return err
				})
			}
			must.OK(b, submitting.Wait())
			for _, run := range runs {
				must.Get(run.Wait(ctx))
			}
		})
		list := func(prefix string) (all []store.Info) {
			for cursor, more := "", true; more; more = cursor != "" {
				page, next, err := r.SessionsWithPrefix(ctx, prefix, cursor, 1000)
				must.OK(b, err)
				all, cursor = append(all, page...), next
			}
			return all
		}
		step("list-all", 3, func(int) { must.Equal(b, len(list("")), count) })
		step("list-prefix", 3, func(int) { must.Equal(b, len(list("7/")), count/100) })
		step("delete-all", 1, func(int) { must.Get(r.DeleteIdle(ctx, time.Nanosecond)) })
		must.Equal(b, len(list("")), 0)
	})
}

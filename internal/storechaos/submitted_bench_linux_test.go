package storechaos

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
)

// A replica is a Harness in this process, whose runs are suspended if they call a tool.
type replica struct {
	*harness.Harness
	address  string // of its store
	postgres bool
}

func startReplica(b *testing.B, address string) replica {
	agent := harness.Agent{
		Tools:      []harness.Tool{payTool("")},
		OnApproval: func(context.Context, harness.Approval) (bool, error) { return false, harness.ErrSuspend },
	}
	settings := hostSettings{Model: dshtest.Start(b).URL, StateDir: b.TempDir(), Workspace: b.TempDir()}
	h := must.Get(startHarness(must.Context(b), settings, harness.Config{
		Store:    useStore(b, address),
		AgentFor: func(context.Context, harness.RunInfo) (harness.Agent, error) { return agent, nil },
	}))
	b.Cleanup(func() { must.OK(b, h.Close()) })
	return replica{h, address, strings.HasPrefix(address, "postgres:")}
}

// measureCPU returns a function that reports the CPU used since, by this process and by the store's server, for each of b.N.
func (r replica) measureCPU(b *testing.B) (report func()) {
	server := r.serverCPU(b)
	own := ownCPU(b)
	return func() {
		b.ReportMetric((ownCPU(b)-own).Seconds()*1000/float64(b.N), "cpu-ms")
		b.ReportMetric((r.serverCPU(b)-server).Seconds()*1000/float64(b.N), "server-cpu-ms")
	}
}

func ownCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	must.OK(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// serverCPU returns what the server's processes have used, including those that have ended.
func (r replica) serverCPU(b *testing.B) (used time.Duration) {
	if !r.postgres {
		return 0
	}
	read := func(pid, file string) []string {
		data, _ := os.ReadFile(filepath.Join("/proc", pid, file))
		return strings.Fields(string(data))
	}
	number := func(text string) time.Duration { return time.Duration(must.Get(strconv.ParseInt(text, 10, 64))) }
	for pid := range strings.FieldsSeq(pgtest.Exec(b, r.address, `SELECT string_agg(pid::text, ' ') FROM pg_stat_activity`)) {
		if stat := read(pid, "schedstat"); len(stat) > 0 {
			used += number(stat[0])
		}
	}
	// The parent's stat has the time of those that have ended, in hundredths of a second.
	parent := read(pgtest.Exec(b, r.address, `SELECT split_part(pg_read_file('postmaster.pid'), chr(10), 1)`), "stat")
	return used + (number(parent[15])+number(parent[16]))*10*time.Millisecond
}

// BenchmarkSubmit compares Run with Submit and Wait, for the first turn of a conversation. The CPU includes the model's.
func BenchmarkSubmit(b *testing.B) {
	for _, s := range queues {
		for _, how := range []string{"Run", "Submit"} {
			b.Run(s.name+"/"+how, func(b *testing.B) {
				address, _ := s.start(b)
				r, ctx := startReplica(b, address), b.Context()
				var whole, untilStored []time.Duration
				defer r.measureCPU(b)()
				for b.Loop() {
					chat, began := r.Session(fmt.Sprint("chat-", len(whole))), time.Now()
					var result *harness.Result
					if how == "Run" {
						result = must.Get(chat.Run(ctx, "!say hello", harness.WithAgent(harness.Agent{})))
					} else {
						run := must.Get(chat.Submit(ctx, "run", "!say hello"))
						untilStored = append(untilStored, time.Since(began))
						result = must.Get(run.Wait(ctx))
					}
					whole = append(whole, time.Since(began))
					must.Equal(b, result.FinalResponse, "hello")
				}
				b.ReportMetric(medianMS(whole), "run-ms")
				if how == "Submit" {
					b.ReportMetric(medianMS(untilStored), "submit-ms")
				}
			})
		}
	}
}

// BenchmarkIdleReplica gives what a replica uses in a second, beside suspended runs.
func BenchmarkIdleReplica(b *testing.B) {
	for _, s := range queues {
		for _, suspended := range []int{1, 100_000} {
			b.Run(fmt.Sprint(s.name, "/", suspended), func(b *testing.B) {
				address, _ := s.start(b)
				first, ctx := startReplica(b, address), b.Context()
				_, err := must.Get(first.Session("chat").Submit(ctx, "run", `!tool pay {"key":"a"}`)).Wait(ctx)
				must.As[*harness.SuspendedError](b, err)
				must.OK(b, first.Shutdown(ctx))
				first.copyChat(b, suspended-1)

				r := startReplica(b, address)
				page, _, err := r.Suspended(ctx, "", 100)
				must.OK(b, err)
				must.Equal(b, len(page), min(100, suspended))
				runtime.GC()
				var memory runtime.MemStats
				runtime.ReadMemStats(&memory)
				defer r.measureCPU(b)()
				for b.Loop() {
					time.Sleep(time.Second)
				}
				b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
				b.ReportMetric(float64(runtime.NumGoroutine()), "goroutines")
			})
		}
	}
}

// copyChat copies the store's only conversation, which is suspended. It goes around the store, which would sync each copy.
func (r replica) copyChat(b *testing.B, copies int) {
	if r.postgres {
		pgtest.Exec(b, r.address, fmt.Sprintf(`
			CREATE TEMPORARY TABLE copies AS SELECT 'chat-' || n AS copy FROM generate_series(1, %d) n;
			INSERT INTO troupe_conversations SELECT copy, revision, generation, chunks, bytes, updated, workspace FROM troupe_conversations, copies;
			INSERT INTO troupe_chunks SELECT copy, number, data FROM troupe_chunks, copies;
			INSERT INTO troupe_suspended SELECT copy FROM troupe_suspended, copies`, copies))
		pgtest.Exec(b, r.address, "VACUUM ANALYZE") // or the server would do these while it is measured
		pgtest.Exec(b, r.address, "CHECKPOINT")
		return
	}
	for _, dir := range []string{"conversations", "conversations/suspended"} {
		path := func(id string) string {
			return filepath.Join(r.address, dir, fmt.Sprintf("%02x/_%s.log", sha256.Sum256([]byte(id))[0], id))
		}
		data := must.Get(os.ReadFile(path("chat")))
		for n := range copies {
			to := path(fmt.Sprint("chat-", n))
			must.OK(b, os.MkdirAll(filepath.Dir(to), 0o700))
			must.OK(b, os.WriteFile(to, data, 0o600))
		}
	}
}

//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

type echoInput struct {
	Text string `json:"text"`
}

// withEcho gives a run the same agent that the peers have.
var withEcho = harness.WithAgent(harness.Agent{
	Instructions: "You are a helpful agent.",
	Tools: []harness.Tool{
		harness.NewTool("echo", "Returns its text.", func(_ context.Context, in echoInput) (string, error) { return in.Text, nil }),
	},
})

// runTroupe is Troupe's side of the benchmark. $BENCH_PROFILE names a file for its CPU profile.
func runTroupe(encodedJob string) {
	var j job
	must.Get(0, json.Unmarshal([]byte(encodedJob), &j))
	cfg := harness.Config{Launch: j.Launch, Workspace: j.Workspace, MaxRunsPerRuntime: j.Config.MaxRunsPerRuntime, RecycleAfter: j.Config.RecycleAfter}
	if j.Stored {
		cfg.OnApproval = func(context.Context, harness.Approval) (bool, error) { return true, nil }
	}
	h := must.Get(harness.New(cfg))
	must.Get(0, h.Start(context.Background()))
	m := measurement{IdleMB: statusMB(os.Getpid(), "VmRSS")}
	j.runAll(h, 0, j.Warmup)
	if path := os.Getenv("BENCH_PROFILE"); path != "" {
		must.Get(0, pprof.StartCPUProfile(must.Get(os.Create(path))))
		defer pprof.StopCPUProfile()
	}

	cpuBefore, began := cpuSeconds(syscall.RUSAGE_SELF), time.Now()
	if j.Sample {
		for tenth := range 10 {
			j.runAll(h, j.Runs*tenth/10, j.Runs*(tenth+1)/10)
			m.sample(h)
		}
	} else {
		j.runAll(h, j.Warmup, j.Warmup+j.Runs)
	}
	m.CPU, m.Wall, m.PeakMB = cpuSeconds(syscall.RUSAGE_SELF)-cpuBefore, time.Since(began).Seconds(), statusMB(os.Getpid(), "VmHWM")
	must.Get(0, h.Close())
	must.Get(0, json.NewEncoder(os.Stdout).Encode(m))
}

func (j job) runAll(h *harness.Harness, from, to int) {
	var taken atomic.Int64
	var workers sync.WaitGroup
	began := time.Now()
	for n := range min(j.Parallel, to-from) {
		time.Sleep(time.Until(began.Add(time.Duration(n) * j.Stagger)))
		workers.Go(func() {
			for i := from + int(taken.Add(1)) - 1; i < to; i = from + int(taken.Add(1)) - 1 {
				j.runOne(h, strconv.Itoa(i))
			}
		})
	}
	workers.Wait()
}

func (j *job) runOne(h *harness.Harness, prompt string) {
	var streamed strings.Builder
	var opts []harness.RunOption
	observed := j.Notifications == 0 // the official client, too, only collects the fake's
	if observed {
		opts = append(opts, harness.WithObserver(func(u harness.Update) { streamed.WriteString(u.Text) }))
	}
	if !j.Coding {
		opts = append(opts, withEcho)
	}
	run := h.Run
	if j.Conversation {
		run = h.Session("conversation").Run
	} else if j.Stored {
		session := h.Session("")
		defer func() { must.Get(0, session.Close(context.Background())) }()
		run = session.Run
	}
	result := must.Get(run(context.Background(), prompt, opts...))
	if result.FinalResponse != j.Answer+prompt || observed && streamed.String() != j.Streamed+prompt || !observed && len(result.Notifications) != j.Notifications {
		log.Panicf("run %s answered %q in %d notifications, and streamed %q", prompt, result.FinalResponse, len(result.Notifications), &streamed)
	}
}

func (m *measurement) sample(h *harness.Harness) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	m.HeapMB = append(m.HeapMB, float64(stats.HeapAlloc)/(1<<20))
	if pid := h.Stats().Runtimes[0].PID; pid != 0 {
		m.RuntimeMB = append(m.RuntimeMB, statusMB(pid, "VmRSS"))
	}
}

func statusMB(pid int, field string) float64 {
	status := must.Get(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))
	return must.Get(strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)) / 1024
}

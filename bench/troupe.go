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
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// runTroupe is Troupe's side of the benchmark. $BENCH_PROFILE names a file for its CPU profile.
func runTroupe(encodedJob string) {
	var j job
	must.Get(0, json.Unmarshal([]byte(encodedJob), &j))
	h := must.Get(harness.New(harness.Config{
		Launch: j.Launch, Workspace: j.Workspace, MaxRunsPerRuntime: j.Config.MaxRunsPerRuntime, RecycleAfter: j.Config.RecycleAfter,
	}))
	must.Get(0, h.Start(context.Background()))
	if path := os.Getenv("BENCH_PROFILE"); path != "" {
		must.Get(0, pprof.StartCPUProfile(must.Get(os.Create(path))))
		defer pprof.StopCPUProfile()
	}

	opts := []harness.RunOption{harness.WithParallel(j.Parallel)}
	if j.NoHistory {
		opts, j.Notifications = append(opts, harness.WithoutHistory()), 0
	}
	if j.Observe {
		opts = append(opts, harness.WithObserver(func(harness.Update) {}))
	}
	prompts := func(yield func(string) bool) {
		for i := range j.Runs {
			if !yield("!say " + strconv.Itoa(i)) {
				return
			}
		}
	}

	var m measurement
	cpuBefore, began, finished := cpuSeconds(syscall.RUSAGE_SELF), time.Now(), 0
	for o := range h.FanOut(context.Background(), prompts, opts...) {
		if o.Err != nil || o.Result.FinalResponse != strconv.Itoa(o.Index) || j.Notifications > 0 && len(o.Result.Notifications) != j.Notifications {
			log.Panicf("run %d: %v", o.Index, o)
		}
		if finished++; finished%1000 == 0 {
			m.Marks = append(m.Marks, time.Since(began).Seconds())
		}
		if j.Sample && finished%(j.Runs/10) == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			m.HeapMB = append(m.HeapMB, float64(stats.HeapAlloc)/(1<<20))
			m.RuntimeMB = append(m.RuntimeMB, statusMB(h.Stats().Runtimes[0].PID, "VmRSS"))
		}
	}
	m.CPU, m.Wall, m.PeakMB = cpuSeconds(syscall.RUSAGE_SELF)-cpuBefore, time.Since(began).Seconds(), statusMB(os.Getpid(), "VmHWM")
	must.Get(0, h.Close())
	m.RuntimeCPU = cpuSeconds(syscall.RUSAGE_CHILDREN)
	must.Get(0, json.NewEncoder(os.Stdout).Encode(m))
}

func cpuSeconds(who int) float64 {
	var usage syscall.Rusage
	must.Get(0, syscall.Getrusage(who, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// statusMB returns 0 for a process that has ended.
func statusMB(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	return must.Get(strconv.ParseFloat(string(match[1]), 64)) / 1024
}

//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// runTroupe is Troupe's side of the benchmark. $BENCH_PROFILE names a file for its CPU profile.
func runTroupe(encodedJob string) {
	var j job
	must.Get(0, json.Unmarshal([]byte(encodedJob), &j))
	cfg := harness.Config{
		Launch: j.Launch, Workspace: j.Workspace,
		Runtimes: j.Config.Runtimes, MaxRunsPerRuntime: j.Config.MaxRunsPerRuntime, RecycleAfter: j.Config.RecycleAfter,
	}
	if j.Stored {
		cfg.OnApproval = func(context.Context, harness.Approval) (bool, error) { return true, nil }
	}
	h := must.Get(harness.New(cfg))
	must.Get(0, h.Start(context.Background()))
	if path := os.Getenv("BENCH_PROFILE"); path != "" {
		must.Get(0, pprof.StartCPUProfile(must.Get(os.Create(path))))
		defer pprof.StopCPUProfile()
	}

	var m measurement
	if j.Conversation {
		m.TurnMillis = converse(h, j)
	} else {
		m = fanOut(h, j)
	}
	must.Get(0, h.Close())
	must.Get(0, json.NewEncoder(os.Stdout).Encode(m))
}

func fanOut(h *harness.Harness, j job) measurement {
	opts := []harness.RunOption{harness.WithParallel(j.Parallel)}
	var streamed sync.Map // what each session's observer has got
	if j.Observe {
		opts = append(opts, harness.WithObserver(func(u harness.Update) {
			if u.Text != "" {
				text, _ := streamed.LoadOrStore(u.Notification.SessionID, new(strings.Builder))
				text.(*strings.Builder).WriteString(u.Text)
			}
		}))
	}

	outcomes := h.FanOut(context.Background(), numbers(j.Runs), opts...)
	if j.Stored {
		outcomes = inConversations(h, j, opts)
	}
	m := measurement{IdleMB: residentMB(h, "VmRSS")}
	cpuBefore, began, finished := cpuSeconds(), time.Now(), 0
	for o := range outcomes {
		if o.Err != nil || o.Result.FinalResponse != j.Answer+strconv.Itoa(o.Index) || j.Notifications > 0 && len(o.Result.Notifications) != j.Notifications {
			log.Panicf("run %d: %v", o.Index, o)
		}
		if text, _ := streamed.LoadAndDelete(o.Result.SessionID); j.Observe && fmt.Sprint(text) != j.Streamed+strconv.Itoa(o.Index) {
			log.Panicf("run %d streamed %q", o.Index, text)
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
	m.CPU, m.Wall, m.PeakMB = cpuSeconds()-cpuBefore, time.Since(began).Seconds(), statusMB(os.Getpid(), "VmHWM")
	m.AllMB = residentMB(h, "VmHWM")
	return m
}

// inConversations is like FanOut, but each run has a new conversation, which it closes.
func inConversations(h *harness.Harness, j job, opts []harness.RunOption) iter.Seq[harness.Outcome] {
	return func(yield func(harness.Outcome) bool) {
		room, outcomes := make(chan struct{}, j.Parallel), make(chan harness.Outcome, j.Runs)
		go func() {
			for i := range j.Runs {
				room <- struct{}{}
				go func() {
					session := h.Session("")
					result, err := session.Run(context.Background(), strconv.Itoa(i), opts...)
					outcomes <- harness.Outcome{Index: i, Result: result, Err: errors.Join(err, session.Close(context.Background()))}
					<-room
				}()
			}
		}()
		for range j.Runs {
			if !yield(<-outcomes) {
				return
			}
		}
	}
}

// numbers yields the prompts "0" to n-1.
func numbers(n int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range n {
			if !yield(strconv.Itoa(i)) {
				return
			}
		}
	}
}

func cpuSeconds() float64 { return cpuSecondsOf(syscall.RUSAGE_SELF) }

func cpuSecondsOf(who int) float64 {
	var usage syscall.Rusage
	must.Get(0, syscall.Getrusage(who, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// residentMB adds up a field of this process and of its runtimes.
func residentMB(h *harness.Harness, field string) float64 {
	sum := statusMB(os.Getpid(), field)
	for _, r := range h.Stats().Runtimes {
		sum += statusMB(r.PID, field)
	}
	return sum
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

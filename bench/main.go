//go:build linux

// Bench measures Troupe and the official TypeScript client on the same
// runtimes, and checks every answer. docs/performance.md describes the method.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

var (
	repeats = flag.Int("repeats", 3, "how often each comparison is run; the median is reported")
	only    = flag.String("only", "cost,wide,real,heap,bundled", "the parts to run; there are also pacing and recycle")
	plot    = flag.String("plot", "", "write the plot of cost against concurrency to this SVG file")
)

func main() {
	flag.Parse()
	switch flag.Arg(0) {
	case "fake":
		serveFake(must.Get(strconv.Atoi(flag.Arg(1))), must.Get(strconv.Atoi(flag.Arg(2))))
	case "troupe":
		runTroupe(flag.Arg(1))
	default:
		parts := map[string]func(){"cost": cost, "wide": wide, "real": realRuntime, "heap": heap, "bundled": bundledRuntime, "recycle": recycle, "pacing": pacing}
		for name := range strings.SplitSeq(*only, ",") {
			if parts[name] == nil {
				log.Fatalf("there is no part %q", name)
			}
			fmt.Printf("\n== %s\n", name)
			parts[name]()
		}
	}
}

// A job is the work for one client process.
type job struct {
	Launch         harness.Launch
	Workspace      string
	Runs, Parallel int
	Notifications  int // in each run, on the fake

	// Only Troupe reads these:
	Config                     struct{ MaxRunsPerRuntime, RecycleAfter int }
	NoHistory, Observe, Sample bool
}

// A measurement covers the client alone, from after the handshake to the last answer.
type measurement struct {
	CPU, Wall, PeakMB float64
	RuntimeCPU        float64   // of all the runtime's processes, boots included
	Marks             []float64 // seconds, at each thousandth answer
	HeapMB, RuntimeMB []float64 // at each tenth of the runs, if sampled
}

type client []string

func troupe() client   { return client{must.Get(os.Executable()), "troupe"} }
func official() client { return client{"node", filepath.Join(dshtest.Dir(), "bench", "official.js")} }

func (c client) run(j job) (m measurement) {
	cmd := exec.Command(c[0], c[1], string(must.Get(json.Marshal(j))))
	cmd.Stderr = os.Stderr
	must.Get(0, json.Unmarshal(must.Get(cmd.Output()), &m))
	return m
}

type series []measurement

func repeat(run func() measurement) (s series) {
	for range *repeats {
		s = append(s, run())
	}
	return s
}

func (s series) median(of func(measurement) float64) float64 {
	var values []float64
	for _, m := range s {
		values = append(values, of(m))
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// onFake returns a job that has all of its runs in flight on one fake process.
func onFake(runs, parallel, notifications int) job {
	j := job{Workspace: os.TempDir(), Runs: runs, Parallel: parallel, Notifications: notifications}
	j.Launch = harness.Launch{Command: must.Get(os.Executable()), Args: []string{"fake", strconv.Itoa(notifications), strconv.Itoa(parallel)}}
	j.Config.MaxRunsPerRuntime, j.Config.RecycleAfter = parallel, -1
	return j
}

// costOf returns the CPU per notification in µs, and the peak memory.
func costOf(c client, j job) (micros, peakMB float64) {
	s := repeat(func() measurement { return c.run(j) })
	return s.median(func(m measurement) float64 { return m.CPU * 1e6 / float64(j.Runs*j.Notifications) }),
		s.median(func(m measurement) float64 { return m.PeakMB })
}

func cost() {
	var ours, theirs []point
	for _, parallel := range []int{1, 10, 100, 1000} {
		j := onFake(2000, parallel, 200)
		cpu, peak := costOf(troupe(), j)
		theirCPU, theirPeak := costOf(official(), j)
		j.Observe = true
		observed, _ := costOf(troupe(), j)
		fmt.Printf("%5d at a time: %.2f µs against %.2f (%.1f times lower); %.0f MB against %.0f (%.2f of it); observed %.2f µs\n",
			parallel, cpu, theirCPU, theirCPU/cpu, peak, theirPeak, peak/theirPeak, observed)
		ours, theirs = append(ours, point{float64(parallel), cpu}), append(theirs, point{float64(parallel), theirCPU})
	}
	if *plot != "" {
		must.Get(0, os.WriteFile(*plot, drawPlot(ours, theirs), 0o644))
	}
}

func wide() {
	narrow, broad := onFake(20_000, 100, 200), onFake(20_000, 10_000, 200)
	narrow.NoHistory, broad.NoHistory = true, true
	baseCPU, basePeak := costOf(troupe(), narrow)
	cpu, peak := costOf(troupe(), broad)
	fmt.Printf("100 at a time: %.2f µs, %.0f MB\n10000 at a time: %.2f µs (%.2f times), %.0f MB (%.1f KB for each further run)\n",
		baseCPU, basePeak, cpu, cpu/baseCPU, peak, (peak-basePeak)*1024/9900)
}

func heap() {
	j := onFake(1_000_000, 64, 5)
	// With the default recycling a process may never get 64 prompts at once, so the fake waits for only 1.
	j.Launch.Args[2], j.Config.RecycleAfter, j.Sample = "1", 0, true
	m := troupe().run(j)
	fmt.Printf("%.0f runs/s; live heap in MB at each tenth: %.2f\n", float64(j.Runs)/m.Wall, m.HeapMB)
}

// onReal runs j on the scripted model, with folders of its own.
func onReal(c client, j job, launch func(model *dshtest.Model, home string) harness.Launch) measurement {
	model, dir := dshtest.NewModel(), must.Get(os.MkdirTemp("", "troupe-bench-"))
	defer func() { must.Get(0, os.RemoveAll(dir)) }()
	defer model.Close()
	j.Launch, j.Workspace, j.Parallel = launch(model, filepath.Join(dir, "home")), must.Get(os.MkdirTemp(dir, "")), 50
	return c.run(j)
}

func throughput(name string, c client, j job) float64 {
	s := repeat(func() measurement { return onReal(c, j, (*dshtest.Model).Stock) })
	rate := s.median(func(m measurement) float64 { return float64(j.Runs) / m.Wall })
	fmt.Printf("%s: %.1f runs/s; the last thousand took %.2f times as long as the first; CPU a run: client %.2f ms, runtime %.1f ms\n", name, rate,
		s.median(func(m measurement) float64 { return (m.Marks[2] - m.Marks[1]) / m.Marks[0] }),
		s.median(func(m measurement) float64 { return m.CPU * 1000 / float64(j.Runs) }),
		s.median(func(m measurement) float64 { return m.RuntimeCPU * 1000 / float64(j.Runs) }))
	return rate
}

func realRuntime() {
	j := job{Runs: 3000}
	fmt.Printf("%.2f times the throughput\n", throughput("Troupe", troupe(), j)/throughput("official", official(), j))
}

func recycle() {
	for _, after := range []int{100, 200, 300, 500, 1000} {
		j := job{Runs: 3000}
		j.Config.RecycleAfter = after
		throughput(fmt.Sprint("RecycleAfter ", after), troupe(), j)
	}
}

func bundledRuntime() {
	heaps := must.Get(os.CreateTemp("", "troupe-bench-"))
	defer func() { must.Get(0, os.Remove(heaps.Name())) }()
	m := onReal(troupe(), job{Runs: 10_000, Sample: true}, func(model *dshtest.Model, home string) harness.Launch {
		launch := must.Get(bundled.Launch(context.Background(), bundled.Options{StateDir: home, APIKey: "test", BaseURL: model.URL}))
		launch.Args = append([]string{"--expose-gc", "--import", filepath.Join(dshtest.Dir(), "bench", "heap.js")}, launch.Args...)
		launch.AddEnv = append(launch.AddEnv, "BENCH_HEAP="+heaps.Name())
		return launch
	})
	var rates []float64
	for i, mark := range m.Marks {
		rates = append(rates, 1000/(mark-append([]float64{0}, m.Marks...)[i]))
	}
	fmt.Printf("runs/s in each thousand: %.0f\nthe runtime's resident MB after each: %.0f\n", rates, m.RuntimeMB)
	fmt.Printf("its live heap in MB, every ten seconds: %s\n", must.Get(io.ReadAll(heaps)))
}

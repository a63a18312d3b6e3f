//go:build linux

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

// width measures a run on a slow model, by how many are in flight.
func width() {
	slow := script{deltas: 50, gap: time.Second / 25}
	for _, w := range []struct {
		workload
		runtimes int // zero for the default pool, which holds fewer runs on a small machine
	}{{workload{2000, 64, slow}, 0}, {workload{2000, 1000, slow}, 0}, {workload{10_000, 10_000, slow}, 1}, {workload{10_000, 10_000, slow}, 10}} {
		j := w.job()
		if w.runtimes > 0 {
			j.Config.Runtimes, j.Config.MaxRunsPerRuntime = w.runtimes, w.parallel/w.runtimes
		}
		all := repeat(func() measurement {
			return stack{client: troupe(), launch: bundledLaunch}.run(j, w.holdLastReply(w.parallel))
		})
		idle, peak := median(all, func(m measurement) float64 { return m.IdleMB }), median(all, func(m measurement) float64 { return m.AllMB })
		fmt.Printf("%s; resident %.0f MB (the client %.0f), and %.0f idle: %.0f KB for each run\n", w.describe(fmt.Sprintf("%d in flight on %d", w.parallel, max(1, w.runtimes)), all),
			peak, median(all, func(m measurement) float64 { return m.PeakMB }), idle, (peak-idle)*1024/float64(w.parallel))
	}
}

// soak shows whether one bundled process grows or slows.
func soak() {
	heaps := must.Get(os.CreateTemp("", "troupe-bench-"))
	defer func() { must.Get(0, os.Remove(heaps.Name())) }()
	m := stack{client: troupe(), launch: func(modelURL, home string) harness.Launch {
		launch := bundledLaunch(modelURL, home)
		launch.Args = append([]string{"--expose-gc", "--import", filepath.Join(dshtest.Dir(), "bench", "heap.js")}, launch.Args...)
		launch.AddEnv = append(launch.AddEnv, "BENCH_HEAP="+heaps.Name())
		return launch
	}}.run(job{Runs: 20_000, Parallel: 50, Sample: true}, script{}.serve)
	var rates []float64
	for i, mark := range m.Marks {
		rates = append(rates, 1000/(mark-append([]float64{0}, m.Marks...)[i]))
	}
	fmt.Printf("runs/s in each thousand: %.0f\nthe runtime's resident MB after each tenth: %.0f\n", rates, m.RuntimeMB)
	fmt.Printf("its live heap in MB, every five seconds: %s\n", must.Get(io.ReadAll(heaps)))
}

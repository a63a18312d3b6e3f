//go:build linux

package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/dshtest"
)

// A workload is runs of one script.
type workload struct {
	warmup, runs, parallel int
	script
}

func (w workload) job() job {
	return job{Warmup: w.warmup, Runs: w.runs, Parallel: w.parallel, Answer: w.answer(), Streamed: w.streamed(), Conversation: w.conversation, Coding: w.bash}
}

// compare prints each stack's median, and how far the first is below the best of the others.
// The stacks take turns, so that a slow minute of the machine falls on all.
func compare(unit string, repeats int, stacks []stack, measure func(stack) float64) {
	if *alone {
		stacks = stacks[:1]
	}
	figures := make([][]float64, len(stacks))
	for range repeats {
		for i, s := range stacks {
			figures[i] = append(figures[i], measure(s))
		}
	}
	var medians []float64
	for i, s := range stacks {
		medians = append(medians, median(figures[i]))
		fmt.Printf("%-14s %8.3f %s, of %.3f\n", s.name, medians[i], unit, figures[i])
	}
	if len(stacks) > 1 {
		fmt.Printf("%s is %.2f times lower than the best of the others\n", stacks[0].name, slices.Min(medians[1:])/medians[0])
	}
}

func median(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }

func (w workload) besidePeers() {
	w.runs *= *scale
	times := *repeats
	if w.gap > 0 {
		times = 1
	}
	compare("ms of CPU a run", times, goStacks(), func(s stack) float64 { return s.run(w.job(), w.script).CPU * 1000 / float64(w.runs) })
}

func (w workload) besideSDK(ours stack) func() { return func() { w.compareWhole(ours, sdkStack) } }

func (w workload) compareWhole(stacks ...stack) {
	compare("ms of CPU a run, in all processes", 1, stacks, func(s stack) float64 { return s.run(w.job(), w.script).AllCPU * 1000 / float64(w.runs) })
}

// stockRuntime compares the two clients on the same runtime, where only Troupe's recycling differs.
func stockRuntime() {
	workload{runs: 3000, parallel: 50, script: script{bash: true}}.compareWhole(
		stack{name: "Troupe", client: troupeClient, launch: dshtest.Stock}, stack{name: "TypeScript", client: officialClient, launch: dshtest.Stock})
}

// clientCost compares the clients alone, with all their runs on one fake process.
func clientCost() {
	const parallel, notifications = 100, 200
	j := job{Workspace: os.TempDir(), Runs: 1000, Parallel: parallel, Notifications: notifications, Coding: true}
	j.Launch = harness.Launch{Command: troupeClient[0], Args: []string{"fake", strconv.Itoa(notifications), strconv.Itoa(parallel)}}
	j.Config.MaxRunsPerRuntime, j.Config.RecycleAfter = parallel, -1
	compare("µs of CPU a notification", *repeats, []stack{{name: "Troupe", client: troupeClient}, {name: "TypeScript", client: officialClient}},
		func(s stack) float64 { return s.client.run(j).CPU * 1e6 / float64(j.Runs*notifications) })
}

func memory() {
	w := workload{runs: 5000, parallel: 5000, script: script{deltas: 50, gap: time.Second / 25, hold: 5000}}
	compare("KB a run in flight", 3, goStacks(), func(s stack) float64 { return s.kilobytes(w.job(), w.script) })
}

// width is on HTTP/2, where runs share connections, so that it needs no high limit on open files.
// They start one by one, since net/http dials for each request that finds no connection.
func width() {
	w := workload{runs: 50_000, parallel: 50_000, script: script{tls: true, hold: 50_000}}
	j := w.job()
	j.Stagger = 200 * time.Microsecond
	compare("KB a run, with 50,000 in flight", 1, []stack{bundledStack}, func(s stack) float64 { return s.kilobytes(j, w.script) })
}

// kilobytes returns the peak resident size above idle, for each run.
func (s stack) kilobytes(j job, script script) float64 {
	j.Config.MaxRunsPerRuntime = j.Parallel // the default depends on the limit on open files
	m := s.run(j, script)
	return (m.PeakMB - m.IdleMB) * 1024 / float64(j.Parallel)
}

// heap shows whether the host, or its runtime, grows with the runs that it has served.
func heap(s stack, runs int) func() {
	return func() {
		s.stored = false
		m := s.run(job{Runs: runs, Parallel: 50, Coding: true, Sample: true}, script{})
		fmt.Printf("after each tenth of %d runs, in MB\nthe host's live heap: %.1f\nthe runtime's resident size: %.0f\n", runs, m.HeapMB, m.RuntimeMB)
	}
}

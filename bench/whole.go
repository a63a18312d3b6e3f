//go:build linux

package main

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/dshtest"
)

// A workload is one-shot runs of one script.
type workload struct {
	runs, parallel int
	script
}

var (
	trivial = workload{3000, 50, script{}}
	unpaced = workload{192, 64, script{deltas: 2000, commands: 5}}
	paced   = workload{64, 64, script{deltas: 2000, commands: 5, gap: time.Second / 50}}
)

func (w workload) job() job { return job{Runs: w.runs, Parallel: w.parallel, Answer: w.answer()} }

// compare measures the whole cost of a run. The stacks take turns, so that a slow minute of the machine falls on all.
func (w workload) compare() {
	type row struct {
		stack
		observe bool
		all     []measurement
	}
	rows := []*row{{stack: stack{"Troupe, bundled", troupe(), bundledLaunch}}}
	if w.deltas > 0 {
		rows = append(rows, &row{stack: stack{"the same, with an observer", troupe(), bundledLaunch}, observe: true})
	}
	if !*alone {
		rows = append(rows, &row{stack: stack{"official, stock", official(), dshtest.Stock}}, &row{stack: stack{"the same, with no log", official(), stockWithoutLog}})
	}
	for range *repeats {
		for _, r := range rows {
			j := w.job()
			if r.observe {
				j.Observe, j.Streamed = true, w.streamed()
			}
			r.all = append(r.all, r.run(j, w.serve))
		}
	}
	for _, r := range rows {
		fmt.Printf("%s; %.2f times Troupe's CPU\n", w.describe(r.name, r.all), median(r.all, w.millis)/median(rows[0].all, w.millis))
	}
}

// millis returns the CPU of all processes for each run.
func (w workload) millis(m measurement) float64 { return m.AllCPU * 1000 / float64(w.runs) }

func (w workload) describe(name string, all []measurement) string {
	return fmt.Sprintf("%-28s %.2f ms a run, of %.2f; the client's own %.2f; %.1f runs/s", name+":", median(all, w.millis), sorted(all, w.millis),
		median(all, func(m measurement) float64 { return m.CPU * 1000 / float64(w.runs) }),
		median(all, func(m measurement) float64 { return float64(w.runs) / m.Wall }))
}

// stockRuntime compares the two clients on the same runtime, where only Troupe's recycling differs.
func stockRuntime() {
	for _, s := range []stack{{"Troupe, stock", troupe(), dshtest.Stock}, {"official, stock", official(), dshtest.Stock}} {
		all := repeat(func() measurement { return s.run(trivial.job(), trivial.serve) })
		fmt.Printf("%s; the last thousand took %.2f times as long as the first\n", trivial.describe(s.name, all),
			median(all, func(m measurement) float64 { return (m.Marks[2] - m.Marks[1]) / m.Marks[0] }))
	}
}

//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// onFake returns a job that has all of its runs in flight on one fake process.
func onFake(runs, parallel, notifications int) job {
	j := job{Workspace: os.TempDir(), Runs: runs, Parallel: parallel, Notifications: notifications}
	j.Launch = harness.Launch{Command: must.Get(os.Executable()), Args: []string{"fake", strconv.Itoa(notifications), strconv.Itoa(parallel)}}
	j.Config.MaxRunsPerRuntime, j.Config.RecycleAfter = parallel, -1
	return j
}

// clientCost compares the clients alone, by their CPU for each notification.
func clientCost() {
	for _, parallel := range []int{1, 100, 1000} {
		j := onFake(2000, parallel, 200)
		for _, s := range []stack{{name: "Troupe", client: troupe()}, {name: "official", client: official()}} {
			all := repeat(func() measurement { return s.client.run(j) })
			micros := sorted(all, func(m measurement) float64 { return m.CPU * 1e6 / float64(j.Runs*j.Notifications) })
			fmt.Printf("%4d at a time, %s: %.2f µs, %.0f MB\n", parallel, s.name, micros, median(all, func(m measurement) float64 { return m.PeakMB }))
			if *alone {
				break
			}
		}
	}
}

func heap() {
	j := onFake(1_000_000, 64, 5)
	// With the default recycling a process may never get 64 prompts at once, so the fake waits for only 1.
	j.Launch.Args[2], j.Config.RecycleAfter, j.Sample = "1", 0, true
	m := troupe().run(j)
	fmt.Printf("%.0f runs/s; live heap in MB at each tenth: %.2f\n", float64(j.Runs)/m.Wall, m.HeapMB)
}

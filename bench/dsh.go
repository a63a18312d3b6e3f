//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/dshtest"
	"github.com/troupe/troupe/internal/must"
)

func pythonSDK() client {
	return client{dshtest.Python(), filepath.Join(dshtest.Checkout(), "bench", "sdk.py")}
}

// dshLaunch has every URL on loopback. Troupe reads the key and the base URL from it, and the SDK passes them on.
func dshLaunch(modelURL, home string) harness.Launch {
	launch := must.Get(dsh.Launch(context.Background(), dsh.Options{Home: home, Progress: os.Stderr}))
	launch.AddEnv = append(launch.AddEnv, "DEEPSEEK_API_KEY=test", "DEEPSEEK_BASE_URL="+modelURL,
		"DEEPSEEK_SEARCH_BASE_URL="+modelURL, "DSH_TELEMETRY_OTLP_URL="+modelURL)
	return launch
}

// besideSDK compares Troupe and the official Python SDK on the same dsh. Troupe's runs are stored, as all of the SDK's are.
func besideSDK(w workload, runs int) func() {
	return func() {
		w.runs = min(runs, *maxRuns)
		j := w.job()
		j.Stored, j.Observe, j.Streamed = true, true, w.streamed()
		var ours, theirs []measurement
		for range *repeats {
			ours = append(ours, stack{client: troupe(), launch: dshLaunch}.run(j, w.serve))
			if !*alone {
				theirs = append(theirs, stack{client: pythonSDK(), launch: dshLaunch}.run(j, w.serve))
			}
		}
		fmt.Printf("%d runs, %d at a time\n%s\n", w.runs, min(w.runs, w.parallel), w.describe("Troupe", ours))
		if !*alone {
			fmt.Printf("%s\nTroupe takes %.2f times the SDK's CPU\n", w.describe("Python SDK", theirs), median(ours, w.millis)/median(theirs, w.millis))
		}
	}
}

// dshMemory shows whether dsh, or the host, grows with the runs that it has served.
func dshMemory() {
	j := job{Runs: min(5000, *maxRuns), Parallel: trivial.parallel, Sample: true, Observe: true}
	m := stack{client: troupe(), launch: dshLaunch}.run(j, trivial.serve)
	fmt.Printf("after each tenth of %d runs, in MB\ndsh's resident size: %.0f\nthe host's live heap: %.1f\n", j.Runs, m.RuntimeMB, m.HeapMB)
}

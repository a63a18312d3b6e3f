//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
)

// start measures the time from New to the first answer.
func start() {
	withModel(script{}.serve, func(modelURL, home, workspace string) {
		for _, cached := range []bool{false, true} {
			launch := bundledLaunch(modelURL, home)
			if !cached {
				launch.AddEnv = append(launch.AddEnv, "NODE_DISABLE_COMPILE_CACHE=1")
			}
			var millis []float64
			for range 5 * *repeats {
				began := time.Now()
				h := must.Get(harness.New(harness.Config{Launch: launch, Workspace: workspace}))
				if answer := must.Get(h.Run(context.Background(), "first")).FinalResponse; answer != "first" {
					log.Panicf("the first run got %q", answer)
				}
				millis = append(millis, time.Since(began).Seconds()*1000)
				must.Get(0, h.Close())
			}
			fmt.Printf("with the compile cache %v: %.0f ms\n", cached, median(millis, func(ms float64) float64 { return ms }))
		}
	})
}

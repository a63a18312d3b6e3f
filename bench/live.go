//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/must"
)

// live measures how long text takes from the model to an observer. Each delta is the time at which it was sent.
func live() {
	const runs, deltas, stallAfter = 64, 300, 150
	began := time.Now()
	now := func() string { return fmt.Sprint(time.Since(began).Microseconds(), " ") }
	millisSince := func(sent string) float64 {
		return float64(time.Since(began).Microseconds()-int64(must.Get(strconv.Atoi(sent)))) / 1000
	}
	withModel(func(call *harnesstest.ModelCall) {
		time.Sleep(time.Second + rand.N(2*time.Second)) // so that the runs neither start nor end together
		for i := range deltas {
			if call.Stream(now()); i == stallAfter {
				time.Sleep(time.Second)
			}
			time.Sleep(time.Second / 50)
		}
		call.Say(now())
	}, false, func(modelURL, home, workspace string) {
		h := must.Get(harness.New(harness.Config{Launch: bundledLaunch(modelURL, home), Workspace: workspace}))
		defer func() { must.Get(0, h.Close()) }()
		type delays struct{ first, longest, end float64 }
		measured := make(chan delays)
		for range runs {
			go func() {
				var each []float64
				res := must.Get(h.Run(context.Background(), "go", harness.WithObserver(func(u harness.Update) {
					for sent := range strings.FieldsSeq(u.Text) {
						each = append(each, millisSince(sent))
					}
				})))
				sent := strings.Fields(res.FinalResponse)
				if len(sent) != deltas+1 || len(each) != len(sent) {
					log.Panicf("the answer has %d deltas, and the observer got %d", len(sent), len(each))
				}
				measured <- delays{each[0], slices.Max(each), millisSince(sent[deltas])}
			}()
		}
		var all []delays
		for range runs {
			all = append(all, <-measured)
		}
		report := func(name string, of func(delays) float64) {
			var millis []float64
			for _, d := range all {
				millis = append(millis, of(d))
			}
			fmt.Printf("%s: median %.1f ms, at most %.1f\n", name, median(millis), slices.Max(millis))
		}
		report("the first text", func(d delays) float64 { return d.first })
		report("a run's slowest text", func(d delays) float64 { return d.longest })
		report("from the last text to the run's end", func(d delays) float64 { return d.end })
	})
}

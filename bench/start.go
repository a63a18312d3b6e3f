//go:build linux

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/must"
)

// start measures `troupe run` from its start to its exit, which is just after its answer.
func start() {
	troupe := build("cmd/troupe")
	withModel(script{}.server(), false, func(modelURL, home, workspace string) {
		var millis []float64
		for range 15 {
			cmd := exec.Command(troupe, "run", "first")
			cmd.Dir = workspace
			cmd.Env = append(os.Environ(), "DEEPSEEK_API_KEY=test", "DEEPSEEK_BASE_URL="+modelURL, "XDG_STATE_HOME="+home)
			began := time.Now()
			if answer := must.Get(cmd.Output()); string(answer) != "first\n" {
				log.Panicf("the run printed %q", answer)
			}
			millis = append(millis, time.Since(began).Seconds()*1000)
		}
		fmt.Printf("troupe run: %.1f ms, of %.1f to %.1f\n", median(millis), slices.Min(millis), slices.Max(millis))
	})
}

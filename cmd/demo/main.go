// Demo shows Troupe at work: parallel runs, a restart and the shutdown ladder.
//
//	go run ./cmd/demo                    on a fake runtime, with no Node and no key
//	go run ./cmd/demo -- COMMAND ARG...  on a real one
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

var prompts = []string{"Name a color.", "Name a river.", "Name a prime.", "Name a bird."}

func main() {
	harnesstest.Main()
	flag.Parse()
	if err := run(flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(command []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var cfg harness.Config
	if len(command) > 0 {
		cfg.Launch = harness.Launch{Command: command[0], Args: command[1:]}
	} else {
		fmt.Println("This runs on a FAKE runtime: no model is called. It refuses its first handshake, and will not shut down.")
		var cleanUp func()
		cfg, cleanUp = fakeConfig()
		defer cleanUp()
	}
	h, err := harness.New(cfg)
	if err != nil {
		return err
	}

	printed := make(chan struct{})
	go printLifecycle(h.Lifecycle(), printed)

	for outcome := range h.FanOut(ctx, slices.Values(prompts)) {
		if outcome.Err != nil {
			err = outcome.Err
			break
		}
		fmt.Printf("%-14s %q\n", prompts[outcome.Index], outcome.Result.FinalResponse)
	}

	err = errors.Join(err, h.Close())
	<-printed
	return err
}

// printLifecycle prints what the supervisor does, until the harness is closed.
func printLifecycle(events *harness.Subscription[harness.LifecycleEvent], done chan<- struct{}) {
	defer close(done)
	for event, err := range events.All(context.Background()) {
		switch {
		case err != nil:
		case event.Err != nil:
			fmt.Printf("  [pid %d] %s: %q\n", event.PID, event.Kind, event.Err)
		case event.Delay > 0:
			fmt.Printf("  [pid %d] %s %.2fs\n", event.PID, event.Kind, event.Delay.Seconds())
		default:
			fmt.Printf("  [pid %d] %s %s\n", event.PID, event.Kind, event.Rung)
		}
	}
}

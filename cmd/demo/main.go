// Demo shows Troupe at work: parallel runs, a restart and the shutdown ladder.
//
//	go run ./cmd/demo                    on a fake runtime, with no key
//	go run ./cmd/demo -dsh               on the official dsh, which it installs, with a scripted model and no key
//	go run ./cmd/demo -- COMMAND ARG...  on any other runtime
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
	onDsh := flag.Bool("dsh", false, "run on the official dsh, with a scripted model")
	flag.Parse()
	if err := run(*onDsh, flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(onDsh bool, command []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	var cfg harness.Config
	cleanUp := func() {}
	switch {
	case onDsh && len(command) > 0:
		return errors.New("give -dsh or a command, not both")
	case onDsh:
		fmt.Println("This runs on the official dsh, with a SCRIPTED model on loopback.")
		if cfg, cleanUp, err = dshConfig(ctx); err != nil {
			return err
		}
	case len(command) > 0:
		cfg.Launch = harness.Launch{Command: command[0], Args: command[1:]}
	default:
		fmt.Println("This runs on a FAKE runtime: no model is called. It refuses its first handshake, and will not shut down.")
		cfg, cleanUp = fakeConfig()
	}
	defer cleanUp()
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
		printAnswer(prompts[outcome.Index], outcome.Result)
	}
	if onDsh && err == nil {
		err = killBetweenTurns(ctx, h)
	}

	err = errors.Join(err, h.Close())
	<-printed
	return err
}

func printAnswer(prompt string, result *harness.Result) {
	fmt.Printf("%-14s %q\n", prompt, result.FinalResponse)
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

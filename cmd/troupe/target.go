package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
)

// A target is where prompts run: on this machine, or on a cluster.
type target struct {
	harness.Runner
	close    func() error
	restarts func() int // nil if they are not known
	capacity int        // how many runs to submit at a time
}

// targetFlags are what run and batch share.
type targetFlags struct {
	runtime runtimeFlags
	cluster clusterFlags
	timeout time.Duration
}

func (f *targetFlags) register(cmd *cobra.Command) {
	cmd.Flags().SortFlags = false
	cmd.Flags().DurationVar(&f.timeout, "timeout", 0, "time limit for each prompt, such as 90s or 10m (default none)")
	f.runtime.register(cmd)
	f.cluster.register(cmd)
}

// open returns the target that the flags choose. Command is what followed "--".
func (f *targetFlags) open(a *app, command []string, parallel int) (*target, error) {
	if f.timeout < 0 {
		return nil, usagef("--timeout is negative")
	}
	if !f.cluster.chosen() {
		h, err := f.runtime.start(a, command, parallel)
		if err != nil {
			return nil, err
		}
		return &target{Runner: h, close: h.Close, restarts: func() int { return h.Stats().Restarts }, capacity: min(parallel, h.Capacity())}, nil
	}

	local := f.runtime.given()
	if len(command) > 0 {
		local = "a command after --"
	}
	if local != "" {
		return nil, usagef("%s has no effect on a cluster: give it to 'troupe node'", local)
	}
	runner, closeRunner, err := f.cluster.dial(a.draining, a)
	if err != nil {
		return nil, err
	}
	return &target{Runner: runner, close: closeRunner, capacity: parallel}, nil
}

package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/store"
)

// A target is where prompts run: on this machine, or on a cluster.
type target struct {
	harness.Runner
	close    func() error
	restarts func() int // nil if they are not known
	capacity int        // how many runs to submit at a time

	// These are only for the bundled runtime on this machine.
	store  store.Store
	moveTo string // an explicit --workspace, which moves the conversations that get a turn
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
		return f.openLocal(a, command, parallel)
	}

	local := cmp.Or(f.runtime.given(), f.runtime.store.given())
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

func (f *targetFlags) openLocal(a *app, command []string, parallel int) (*target, error) {
	closeStore, err := f.runtime.openStore(a.draining, command)
	if err != nil {
		return nil, err
	}
	h, err := f.runtime.start(a, command, parallel)
	if err != nil {
		return nil, errors.Join(err, closeStore())
	}
	t := &target{
		Runner:   h,
		close:    func() error { return errors.Join(h.Close(), closeStore()) },
		restarts: func() int { return h.Stats().Restarts },
		capacity: min(parallel, h.Capacity()),
	}
	if f.runtime.usesBundled(command) {
		t.store, t.moveTo = f.runtime.config.Store, f.runtime.config.Workspace
	}
	return t, nil
}

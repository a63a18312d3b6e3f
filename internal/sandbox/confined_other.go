//go:build !linux

package sandbox

// On these systems, a confined command comes wrapped in upstream's sandbox.

func checkSystem() error { return nil }

func newProcesses(opts Options) processes { return &unconfined{keep: opts.KeepDaemons} }

package actors

import (
	"context"
	"io"
	"time"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// A process is a [proc.Process], or a test's fake.
type process interface {
	PID() int
	Stdin() io.WriteCloser
	Stdout() io.ReadCloser
	Stderr() string
	Terminate()
	Kill()
	Done() <-chan struct{}
	Exit() proc.Exit
}

func startOSProcess(spec proc.Spec) (process, error) { return proc.Start(spec) }

// What runProcess tells the Runtime.
type (
	processStarted struct {
		process process // nil for a runtime in the host's own
		driver  driver.Runtime
	}
	launchFailed  struct{ err error }
	processExited struct{ exit proc.Exit }
)

// runProcess starts a Runtime's process and waits for it. When ctx ends it kills
// the process, so that none is left behind however the actor stops.
func runProcess(ctx context.Context, cfg *settings, runtime address) {
	started, err := launch(cfg)
	if err != nil {
		runtime.post(launchFailed{&messages.LaunchError{Command: cfg.Launch.Command, Err: err}})
		return
	}
	runtime.post(started)

	p := started.process
	if p == nil {
		<-ctx.Done()
		started.driver.Close()
		runtime.post(processExited{})
		return
	}
	defer func() { _, _ = p.Stdin().Close(), p.Stdout().Close() }()
	select {
	case <-p.Done():
	case <-ctx.Done():
		p.Kill()
		select {
		case <-p.Done():
		case <-time.After(supervisor.KillGrace):
			go func() { <-p.Done(); started.driver.Close() }() // it is stuck in the kernel, and keeps its claims until it ends
			return
		}
	}
	started.driver.Close()
	runtime.post(processExited{p.Exit()})
	<-ctx.Done() // stdout stays open until the Reader has read all of it
}

func launch(cfg *settings) (started processStarted, err error) {
	if started.driver, err = cfg.Drivers.New(cfg.noHandshake); err != nil {
		return started, err
	}
	spec := started.driver.Command()
	if spec == nil {
		return started, nil
	}
	spec.StderrLines, spec.StderrBytes = cfg.Limits.StderrLines, cfg.Limits.StderrBytes
	if started.process, err = cfg.start(*spec); err != nil {
		started.driver.Close()
	}
	return started, err
}

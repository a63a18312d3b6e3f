package actors

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/troupe/troupe/internal/claim"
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
		process process
		tools   *toolService
		logs    *logService
		holder  *claim.Holder // nil unless the process writes logs of its own in a StateDir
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
	started.tools, started.logs = newToolService(cfg), newLogService(cfg.Store)
	runtime.post(started)

	p := started.process
	defer func() { _, _ = p.Stdin().Close(), p.Stdout().Close() }()
	select {
	case <-p.Done():
	case <-ctx.Done():
		p.Kill()
		select {
		case <-p.Done():
		case <-time.After(supervisor.KillGrace):
			started.tools.closeAll()
			started.logs.closeAll()
			return // it is stuck in the kernel, so it keeps its claims
		}
	}
	started.tools.closeAll()
	started.logs.closeAll() // after the tools, so that none runs beside the conversation's next turn
	if started.holder != nil {
		started.holder.Close()
	}
	runtime.post(processExited{p.Exit()})
	<-ctx.Done() // stdout stays open until the Reader has read all of it
}

func launch(cfg *settings) (started processStarted, err error) {
	l := cfg.Launch
	if _, err := existingDir(cfg.Workspace); err != nil {
		return started, fmt.Errorf("workspace: %w", err)
	}
	spec := proc.Spec{
		Command: l.Command, Args: l.Args, Dir: l.Dir, Env: l.Env, DropEnv: l.hostOnly(),
		AddEnv:          append([]string{"DSH_CWD=" + cfg.Workspace}, l.AddEnv...), // upstream's compositions read it
		KeepDescendants: cfg.KeepDaemons, StderrLines: cfg.Limits.StderrLines, StderrBytes: cfg.Limits.StderrBytes,
	}
	if !l.Hosted && l.StateDir != "" {
		if started.holder, err = claim.NewHolder(l.StateDir); err != nil {
			return started, fmt.Errorf("state folder: %w", err)
		}
		spec.Inherit = started.holder.File()
	}
	if started.process, err = cfg.start(spec); err != nil && started.holder != nil {
		started.holder.Close()
	}
	return started, err
}

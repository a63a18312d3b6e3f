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

// A process is a [proc.Process], or a test's stand-in.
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

type starter func(proc.Spec) (process, error)

func startProcess(spec proc.Spec) (process, error) { return proc.Start(spec) }

type (
	spawned struct {
		process process
		holder  *claim.Holder // nil without a StateDir
	}
	spawnFailed struct{ err error }
	exited      struct{ proc.Exit }
)

// keep does a Runtime's blocking work on its process: the exec, and the wait.
// When life ends it kills what is left, so no way out of the actor leaks one.
func keep(life context.Context, cfg *Config, runtime address) {
	s, err := spawn(cfg)
	if err != nil {
		runtime.post(spawnFailed{&messages.LaunchError{Command: cfg.Launch.Command, Err: err}})
		return
	}
	runtime.post(s)

	p := s.process
	defer func() { _, _ = p.Stdin().Close(), p.Stdout().Close() }()
	select {
	case <-p.Done():
	case <-life.Done():
		p.Kill()
		select {
		case <-p.Done():
		case <-time.After(supervisor.KillGrace):
			return // stuck in the kernel: its claims stand
		}
	}
	if s.holder != nil {
		s.holder.Close()
	}
	runtime.post(exited{p.Exit()})
	<-life.Done() // the Reader has yet to drain stdout
}

func spawn(cfg *Config) (s spawned, err error) {
	launch := cfg.Launch
	if _, err := directory(cfg.Workspace); err != nil {
		return s, fmt.Errorf("workspace: %w", err)
	}
	spec := proc.Spec{
		Command: launch.Command, Args: launch.Args, Dir: launch.Dir, Env: launch.Env, AddEnv: launch.AddEnv,
		KeepDescendants: cfg.KeepDaemons, StderrLines: cfg.Limits.StderrLines, StderrBytes: cfg.Limits.StderrBytes,
	}
	if launch.StateDir != "" {
		if s.holder, err = claim.NewHolder(launch.StateDir); err != nil {
			return s, fmt.Errorf("state folder: %w", err)
		}
		spec.Inherit = s.holder.File()
	}
	if s.process, err = cfg.start(spec); err != nil && s.holder != nil {
		s.holder.Close()
	}
	return s, err
}

package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

const keyVariable = environ.APIKey

var fake = harnesstest.Register("troupe", harnesstest.Runtime{
	Turn: func(t *harnesstest.Turn) { t.Say("[fake] ", t.Prompt) },
})

// runtimeFlags describe the runtimes on this machine.
type runtimeFlags struct {
	set    *pflag.FlagSet
	store  storeFlag
	choice runtimeChoice

	config        harness.Config
	stateDir      string
	fake, verbose bool

	usesStateDir bool // the command itself keeps files there, whatever the runtime
}

func (f *runtimeFlags) register(cmd *cobra.Command) {
	c, set := &f.config, pflag.NewFlagSet("runtime", pflag.ContinueOnError)
	set.SortFlags = false
	f.choice.register(set)
	set.StringVar(&c.Model, "model", "", "the model's `name` (default "+host.DefaultModel+")")
	set.StringVar(&c.Provider, "provider", "", "the provider's `name`, for dsh or a command after -- (default "+wire.HostedProvider+")")
	set.StringVar(&c.ReasoningEffort, "reasoning-effort", "", "how hard the model thinks: a `level` that the provider knows")
	set.IntVar(&c.MaxTokens, "max-tokens", 0, "cap each reply at `N` tokens")
	set.IntVar(&c.Endpoint.ContextWindow, "context-window", 0, "the model's context window, in `tokens` (default what the server tells, or 1000000)")
	set.StringVar(&c.Workspace, "workspace", "", "the `folder` that the agent works in (default the current one)")
	registerSandbox(set, c)
	set.IntVar(&c.Runtimes, "runtimes", 0, "use `N` runtimes (default as many as the work needs); the bundled one has no process, so one uses all the cores")
	set.IntVar(&c.MaxRunsPerRuntime, "runs-per-runtime", 0, "allow at most `N` runs at a time on one runtime (default up to 50000; 64 on a node, or with another runtime than the bundled)")
	set.DurationVar(&c.InitializeTimeout, "start-timeout", 0, "time limit for a runtime's process to start (default 30s)")
	set.DurationVar(&c.RequestTimeout, "request-timeout", 0, "time limit for a runtime to accept a prompt (default 1m)")
	set.StringVar(&f.stateDir, "state-dir", "", stateDirUsage)
	f.store.register(set)
	set.BoolVar(&f.fake, "fake", false, "use a fake runtime that repeats the prompt: no model or key")
	set.BoolVarP(&f.verbose, "verbose", "v", false, "log each runtime's starts, failures and exits")
	f.set = set
	cmd.Flags().AddFlagSet(set)
}

// given returns the name of a runtime flag that is set on the command line and is not in except, or "" if none is.
func (f *runtimeFlags) given(except ...string) string {
	if f.usesStateDir {
		except = append(except, "state-dir")
	}
	return givenFlag(f.set, except...)
}

// start returns a Harness whose runtimes are ready, so that a failure to start is reported once
// and not for every job. Unless --runtimes is given, it has enough runtimes for parallel runs at a time.
func (f *runtimeFlags) start(a *app, command []string, parallel int) (*harness.Harness, error) {
	cfg := f.config
	if f.set.Changed("runs-per-runtime") && cfg.MaxRunsPerRuntime < 1 {
		return nil, usagef("--runs-per-runtime must be at least 1")
	}
	cfg.Logger = f.logger(a)
	var err error
	if cfg.Launch, err = f.launch(a, command); err != nil {
		return nil, a.inputError(err)
	}
	// The size is always set, so that only parallel bounds the agents' commands. New reports what Actors refuses.
	if sized, err := cfg.Actors(); err == nil {
		cfg.MaxRunsPerRuntime = sized.MaxRunsPerRuntime
		cfg.Runtimes = cmp.Or(cfg.Runtimes, 1+(parallel-1)/cfg.MaxRunsPerRuntime)
	}
	h, err := harness.New(cfg)
	if err != nil {
		return nil, usageError{err}
	}
	a.harness.Store(h)
	if err := h.Start(a.draining); err != nil {
		if _, ok := errors.AsType[*harness.LaunchError](err); ok {
			err = usageError{err}
		}
		return nil, errors.Join(cmp.Or(context.Cause(a.draining), err), h.Close())
	}
	return h, nil
}

// check refuses the flags that the chosen runtime cannot serve. Command is what followed "--".
func (f *runtimeFlags) check(command []string) error {
	switch stock := f.usesStock(command); {
	case f.fake && len(command) > 0:
		return usagef("give --fake or a command after --, not both")
	case stock && f.choice.name != "":
		return usagef("give only one of --runtime, --fake and a command after --")
	case stock && f.stateDir != "" && !f.usesStateDir:
		return usagef("--state-dir is for the bundled runtime and dsh only")
	case f.config.Endpoint.ContextWindow < 0:
		return usagef("--context-window is negative")
	case !f.usesBundled(command) && f.config.Endpoint.ContextWindow > 0:
		return usagef("--context-window is for the bundled runtime only")
	case !f.usesBundled(command) && f.store.given() != "":
		return usagef("%s is for the bundled runtime only", f.store.given())
	}
	return f.choice.check()
}

// writable returns the folders that sandboxed agents can write to, if they work in workspaces.
func (f *runtimeFlags) writable(workspaces ...string) []string {
	switch c := &f.config; {
	case c.NoSandbox:
		return nil
	case c.Sandbox.ReadOnly:
		return c.Sandbox.WritePaths
	default:
		return append(workspaces, c.Sandbox.WritePaths...)
	}
}

func (f *runtimeFlags) workspace() string { return cmp.Or(f.config.Workspace, ".") }

func (f *runtimeFlags) launch(a *app, command []string) (harness.Launch, error) {
	switch {
	case f.fake:
		a.stderr.notef("this runtime is a fake: it repeats each prompt, and calls no model")
		return fake.Launch(), nil
	case len(command) > 0:
		return harness.Launch{Command: command[0], Args: command[1:]}, nil
	case strings.TrimSpace(os.Getenv(keyVariable)) == "" && !model.IsLoopback(os.Getenv(environ.BaseURL)):
		return harness.Launch{}, errors.New(keyVariable + " is not set: export it, or try --fake, which needs no key")
	case f.choice.isDsh():
		return f.choice.launchDsh(a, f.stateDir)
	}
	return bundled.Launch(a.draining, bundled.Options{StateDir: f.stateDir})
}

// usesStock reports whether the runtime is neither the bundled one nor dsh, so that Troupe can ask little of it.
func (f *runtimeFlags) usesStock(command []string) bool { return f.fake || len(command) > 0 }

func (f *runtimeFlags) usesBundled(command []string) bool {
	return !f.usesStock(command) && !f.choice.isDsh()
}

// logger writes to stderr with --verbose, and is otherwise silent.
func (f *runtimeFlags) logger(a *app) *zap.Logger {
	if !f.verbose {
		return zap.NewNop()
	}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(a.stderr), zap.DebugLevel))
}

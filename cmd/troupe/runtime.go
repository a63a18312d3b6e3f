package main

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

var fake = harnesstest.Register("troupe", harnesstest.Runtime{
	Turn: func(t *harnesstest.Turn) { t.Say("[fake] ", t.Prompt) },
})

// runtimeFlags describe the runtimes on this machine.
type runtimeFlags struct {
	storeFlags
	set           *pflag.FlagSet
	choice        runtimeChoice
	config        harness.Config
	fake, verbose bool
	command       []string // what follows "--"
}

func (f *runtimeFlags) register(cmd *cobra.Command) {
	c, set := &f.config, pflag.NewFlagSet("runtime", pflag.ContinueOnError)
	f.choice.register(set)
	set.StringVar(&c.Model, "model", "", "the model's `NAME` (default "+host.DefaultModel+")")
	set.StringVar(&c.Provider, "provider", "", "the provider's `NAME`, for dsh or a command after -- (default "+wire.HostedProvider+")")
	set.StringVar(&c.ReasoningEffort, "reasoning-effort", "", "how hard the model thinks: a `LEVEL` that the provider knows")
	set.IntVar(&c.MaxTokens, "max-tokens", 0, "cap each reply at `N` tokens")
	set.IntVar(&c.Endpoint.ContextWindow, "context-window", 0, "the model's context window, in `TOKENS` (default what the server reports, or 1000000)")
	set.StringVar(&c.Workspace, "workspace", "", "the `FOLDER` that the agent works in (default the current one)")
	registerSandbox(set, c)
	set.IntVar(&c.Runtimes, "runtimes", 0, "use `N` runtimes (default as many as the work needs; one bundled runtime uses all the cores)")
	set.IntVar(&c.MaxRunsPerRuntime, "runs-per-runtime", 0, "allow at most `N` runs at a time on one runtime (default up to 50000 on the bundled runtime; 64 on any other, and on a node)")
	set.DurationVar(&c.InitializeTimeout, "start-timeout", 0, "time limit for a runtime's process to start (default 30s)")
	set.DurationVar(&c.RequestTimeout, "request-timeout", 0, "time limit for a runtime to accept a prompt (default 1m)")
	f.storeFlags.register(set)
	set.BoolVar(&f.fake, "fake", false, "use a fake runtime that repeats the prompt: no model or key")
	set.BoolVarP(&f.verbose, "verbose", "v", false, "log each runtime's starts, failures and exits")
	f.set = set
	cmd.Flags().AddFlagSet(set)
}

// takeCommand keeps what follows "--" as the runtime's command, and returns the arguments before it.
func (f *runtimeFlags) takeCommand(cmd *cobra.Command, args []string) []string {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		args, f.command = args[:dash], args[dash:]
	}
	return args
}

// check refuses the flags that the chosen runtime cannot serve.
func (f *runtimeFlags) check() error {
	if !f.usesStock() {
		return f.choice.check(f.set)
	}
	if f.fake && len(f.command) > 0 {
		return usagef("give --fake or a command after --, not both")
	}
	return refuseFlags(f.set, "is not for --fake or a command after --", append([]string{"runtime", "state-dir", "store", "context-window"}, dshFlags...)...)
}

// start returns a Harness whose runtimes are ready, so that a failure to start is reported once
// and not for every job. Unless --runtimes is given, it has enough runtimes for parallel runs at a time.
func (f *runtimeFlags) start(a *app, parallel int) (_ *harness.Harness, err error) {
	if f.usesBundled() && f.config.Store == nil {
		if f.config.Store, err = f.openStore(a); err != nil {
			return nil, err
		}
	}
	cfg := f.config
	if f.verbose {
		cfg.Logger = a.stderr.logger(zap.DebugLevel)
	}
	if cfg.Launch, err = f.launch(a); err != nil {
		return nil, usageError{err}
	}
	// With MaxRunsPerRuntime set, the library no longer limits commands, so only parallel does. New reports an error of Actors.
	if sized, err := cfg.Actors(); err == nil {
		cfg.MaxRunsPerRuntime = sized.MaxRunsPerRuntime
		cfg.Runtimes = cmp.Or(cfg.Runtimes, 1+(parallel-1)/cfg.MaxRunsPerRuntime)
	}
	h, err := harness.New(cfg)
	if err != nil {
		return nil, usageError{err}
	}
	a.onExit(h.Close)
	if err = h.Start(a.draining); errors.As(err, new(*harness.LaunchError)) {
		return nil, usageError{err}
	}
	return h, err
}

func (f *runtimeFlags) workspace() string { return cmp.Or(f.config.Workspace, ".") }

func (f *runtimeFlags) launch(a *app) (harness.Launch, error) {
	switch {
	case f.fake:
		a.stderr.notef("this runtime is a fake: it repeats each prompt, and calls no model")
		return fake.Launch(), nil
	case len(f.command) > 0:
		return harness.Launch{Command: f.command[0], Args: f.command[1:]}, nil
	case strings.TrimSpace(os.Getenv(environ.APIKey)) == "" && !model.IsLoopback(os.Getenv(environ.BaseURL)):
		return harness.Launch{}, errors.New(environ.APIKey + " is not set: export it, or try --fake, which needs no key")
	case f.choice.dsh:
		return f.choice.launchDsh(a, f.stateDir)
	}
	return bundled.Launch(a.draining, bundled.Options{StateDir: f.stateDir})
}

// usesStock reports whether the runtime is the fake or a command after "--". Those take no agent, sandbox or store.
func (f *runtimeFlags) usesStock() bool { return f.fake || len(f.command) > 0 }

func (f *runtimeFlags) usesBundled() bool { return !f.usesStock() && !f.choice.dsh }

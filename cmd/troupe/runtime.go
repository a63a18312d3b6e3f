package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/disk"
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
	storeFlags
	set           *pflag.FlagSet
	choice        runtimeChoice
	config        harness.Config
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
	f.storeFlags.register(set)
	set.BoolVar(&f.fake, "fake", false, "use a fake runtime that repeats the prompt: no model or key")
	set.BoolVarP(&f.verbose, "verbose", "v", false, "log each runtime's starts, failures and exits")
	f.set = set
	cmd.Flags().AddFlagSet(set)
}

// registerSandbox adds the flags that say what the agent's tools may do.
// Each names its setting, since that is the name in a refusal.
// The lists are arrays, not slices, which pflag would split at commas.
func registerSandbox(set *pflag.FlagSet, c *harness.Config) {
	s := &c.Sandbox
	set.BoolVar(&s.Network, "network", false, "let commands use the network, this machine's loopback included (Sandbox.Network)")
	set.StringArrayVar(&s.AllowHosts, "allow-host", nil, "let commands reach `HOST[:PORT]`, such as *.example.com, through a proxy (repeatable; Sandbox.AllowHosts)")
	set.BoolVar(&s.PackageCaches, "package-caches", false, "let commands use the packages in your Go, Maven, Cargo, npm and pip caches (Sandbox.PackageCaches)")
	set.BoolVar(&s.ReadOnly, "read-only", false, "forbid tools to write to the workspace (Sandbox.ReadOnly)")
	set.StringArrayVar(&s.ReadPaths, "allow-read", nil, "let tools read the file or folder at `PATH` (repeatable; Sandbox.ReadPaths)")
	set.StringArrayVar(&s.WritePaths, "allow-write", nil, "let tools read and write the file or folder at `PATH` (repeatable; Sandbox.WritePaths)")
	set.StringArrayVar(&s.Env, "env", nil, "give commands the variable `NAME[=VALUE]`, by default with your value (repeatable; Sandbox.Env)")
	set.Var((*byteSize)(&s.MaxMemory), "max-memory", "bound a session's memory at `SIZE`, such as 4G (default half of the machine's; Sandbox.MaxMemory)")
	set.IntVar(&s.MaxProcesses, "max-processes", 0, "bound a session's processes and threads at `N` (default 1024 or more; Sandbox.MaxProcesses)")
	set.Var((*byteSize)(&s.MaxTemp), "max-temp", "bound a session's home and temporary folder at `SIZE` (default 10G; Sandbox.MaxTemp)")
	set.BoolVar(&c.NoSandbox, "no-sandbox", false, "do not confine tools: for a machine or container that is itself the sandbox (Config.NoSandbox)")
}

// check refuses the flags that the chosen runtime cannot serve. Command is what followed "--".
func (f *runtimeFlags) check(command []string) error {
	if !f.usesStock(command) {
		return f.choice.check(f.set)
	}
	if f.fake && len(command) > 0 {
		return usagef("give --fake or a command after --, not both")
	}
	refused := append([]string{"runtime", "store", "context-window"}, dshFlags...)
	if !f.usesStateDir {
		refused = append(refused, "state-dir")
	}
	return refuseFlags(f.set, notForStock, refused...)
}

const notForStock = "is not for --fake or a command after --"

// start returns a Harness whose runtimes are ready, so that a failure to start is reported once
// and not for every job. Unless --runtimes is given, it has enough runtimes for parallel runs at a time.
func (f *runtimeFlags) start(a *app, command []string, parallel int) (_ *harness.Harness, err error) {
	if f.usesBundled(command) && f.config.Store == nil {
		if f.config.Store, err = f.openStore(a); err != nil {
			return nil, err
		}
	}
	cfg := f.config
	if f.verbose {
		cfg.Logger = a.stderr.logger(zap.DebugLevel)
	}
	if cfg.Launch, err = f.launch(a, command); err != nil {
		return nil, usageError{err}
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
	a.onExit(h.Close)
	if err = h.Start(a.draining); errors.As(err, new(*harness.LaunchError)) {
		return nil, usageError{err}
	}
	return h, err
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

// liesIn reports whether path is one of the folders or lies in one, once symlinks are followed. It need not exist yet.
func liesIn(path string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return disk.Within(realPath(path), realPath(folder)) })
}

func realPath(path string) string {
	absolute, _ := filepath.Abs(path) // without a current folder, the runtime does not start
	return disk.Resolve(absolute)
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

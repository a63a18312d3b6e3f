package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/bundled"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/internal/sandbox"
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

	usesStateDir bool // the command itself keeps files there, whatever the runtime
}

func (f *runtimeFlags) register(cmd *cobra.Command) {
	c, set := &f.config, pflag.NewFlagSet("runtime", pflag.ContinueOnError)
	f.choice.register(set)
	set.StringVar(&c.Model, "model", "", "the model's `name` (default "+host.DefaultModel+")")
	set.StringVar(&c.Provider, "provider", "", "the provider's `name`, for dsh or a command after -- (default "+wire.HostedProvider+")")
	set.StringVar(&c.ReasoningEffort, "reasoning-effort", "", "how hard the model thinks: a `level` that the provider knows")
	set.IntVar(&c.MaxTokens, "max-tokens", 0, "cap each reply at `N` tokens")
	set.IntVar(&c.Endpoint.ContextWindow, "context-window", 0, "the model's context window, in `tokens` (default what the server reports, or 1000000)")
	set.StringVar(&c.Workspace, "workspace", "", "the `folder` that the agent works in (default the current one)")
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
	set.Func("max-memory", "bound a session's memory at `SIZE`, such as 4G (default half of the machine's; Sandbox.MaxMemory)", setSize(&s.MaxMemory))
	set.IntVar(&s.MaxProcesses, "max-processes", 0, "bound a session's processes and threads at `N` (default 1024 or more; Sandbox.MaxProcesses)")
	set.Func("max-temp", "bound a session's home and temporary folder at `SIZE` (default 10G; Sandbox.MaxTemp)", setSize(&s.MaxTemp))
	set.BoolVar(&c.NoSandbox, "no-sandbox", false, "do not confine tools: for a machine or container that is itself the sandbox (Config.NoSandbox)")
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
	return f.refuse("is not for --fake or a command after --", append([]string{"runtime", "state-dir", "store", "context-window"}, dshFlags...))
}

// refuse is [refuseFlags] for flags that the runtime cannot serve. It allows --state-dir if the command itself uses that.
func (f *runtimeFlags) refuse(why string, names []string) error {
	return refuseFlags(f.set, why, slices.DeleteFunc(names, func(name string) bool { return name == "state-dir" && f.usesStateDir })...)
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
	// Setting MaxRunsPerRuntime lifts the library's bound on commands, so that only parallel bounds them. If Actors fails, so does New.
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

// checkPatches refuses a dsh patch that is in a writable folder, or is a symlink in one.
// The Harness refuses it too, but only run by run, which would fail all of a batch's or a node's work.
func (f *runtimeFlags) checkPatches(writable []string) error {
	for _, patch := range f.choice.options.Patches {
		if disk.LiesIn(patch, writable...) || disk.LiesIn(filepath.Dir(patch), writable...) {
			return usagef("agents could change the patch %s, and so run code outside the sandbox: move it out of the workspace and --allow-write", patch)
		}
	}
	return nil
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

// usesStock reports whether the runtime is neither the bundled one nor dsh, so that Troupe can ask little of it.
func (f *runtimeFlags) usesStock() bool { return f.fake || len(f.command) > 0 }

func (f *runtimeFlags) usesBundled() bool { return !f.usesStock() && !f.choice.dsh }

// A runtimeChoice holds the flags that choose between the bundled runtime and dsh.
type runtimeChoice struct {
	dsh     bool
	options dsh.Options
}

// registerInstall adds the flags that installing needs.
func (c *runtimeChoice) registerInstall(set *pflag.FlagSet) {
	set.Func("runtime", "the runtime's `name`: bundled, or dsh for the official one (default bundled)", func(name string) error {
		if c.dsh = name == "dsh"; !c.dsh && name != "bundled" {
			return errors.New("give bundled or dsh")
		}
		return nil
	})
	set.StringVar(&c.options.CacheDir, "cache-dir", "", "the `folder` where dsh is installed (default $TROUPE_CACHE_DIR, or one in your cache folder)")
	set.StringVar(&c.options.Wheel, "wheel", "", "install dsh "+dsh.Version+" from this `file`, and not with pip")
}

func (c *runtimeChoice) register(set *pflag.FlagSet) {
	c.registerInstall(set)
	set.StringVar(&c.options.Profile, "profile", "", "dsh's profile: a `name` such as sdk-minimal (default sdk)")
	set.StringArrayVar(&c.options.Patches, "patch", nil, "apply the patch in `FILE` to dsh's profile (repeatable)")
}

var dshFlags = []string{"cache-dir", "wheel", "profile", "patch"}

// check refuses the flags that only the other runtime takes.
func (c *runtimeChoice) check(set *pflag.FlagSet) error {
	if c.dsh {
		return refuseFlags(set, "is for the bundled runtime only", "store", "context-window")
	}
	return refuseFlags(set, "is for --runtime dsh only", dshFlags...)
}

// launchDsh installs dsh if need be, and returns its launch. Its home is in the state folder.
func (c *runtimeChoice) launchDsh(a *app, stateDir string) (harness.Launch, error) {
	opts := c.options
	opts.Progress = a.stderr
	if stateDir != "" {
		opts.Home = filepath.Join(stateDir, "dsh")
	}
	launch, err := dsh.Launch(a.draining, opts)
	if err == nil && stateDir != "" {
		launch.Private = append(launch.Private, filepath.Dir(launch.StateDir)) // it also has the bundled runtime's conversations, and batches' results
	}
	return launch, err
}

func installCommand(a *app) *cobra.Command {
	var choice runtimeChoice
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or repair dsh, and print its folder",
		Long: `Install or repair dsh, and print its folder. It needs pip and a network, or --wheel,
but no key. The bundled runtime needs no installation.

Other commands install dsh on first use. Use this one to prepare an image: the
result works for any user, read-only, and without pip or a network.`,
		Example: `  TROUPE_CACHE_DIR=/opt/troupe troupe install --runtime dsh`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !choice.dsh {
				if err := choice.check(cmd.Flags()); err != nil {
					return err
				}
				a.stderr.notef("nothing to install: the bundled runtime is part of this program. For dsh, add --runtime dsh")
				return nil
			}
			choice.options.Progress = a.stderr
			dir, err := dsh.Install(a.draining, choice.options)
			if err != nil {
				return err
			}
			// This is no failure, since an image is often built where bubblewrap cannot work.
			if err := sandbox.CheckExternal(sandbox.Options{Environ: os.Environ()}); err != nil {
				a.stderr.notef("dsh is installed, but would not start here: %v", err)
			}
			_, err = fmt.Fprintln(a.stdout, dir)
			return err
		},
	}
	choice.registerInstall(cmd.Flags())
	return cmd
}

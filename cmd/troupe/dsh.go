package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/sandbox"
)

// A runtimeChoice holds the flags that choose between the bundled runtime and dsh.
type runtimeChoice struct {
	dsh     bool
	options dsh.Options
}

// registerInstall adds the flags that installing needs.
func (c *runtimeChoice) registerInstall(set *pflag.FlagSet) {
	set.Func("runtime", "the runtime's `NAME`: bundled, which is built in, or dsh for DeepSeek Harness (default bundled)", func(name string) error {
		if c.dsh = name == "dsh"; !c.dsh && name != "bundled" {
			return errors.New("give bundled or dsh")
		}
		return nil
	})
	set.StringVar(&c.options.CacheDir, "cache-dir", "", "the `FOLDER` where dsh is installed (default $TROUPE_CACHE_DIR, or one in your cache folder)")
	set.StringVar(&c.options.Wheel, "wheel", "", "install dsh "+dsh.Version+" from this `FILE`, and not with pip")
}

func (c *runtimeChoice) register(set *pflag.FlagSet) {
	c.registerInstall(set)
	set.StringVar(&c.options.Profile, "profile", "", "dsh's profile: a `NAME` such as sdk-minimal (default sdk)")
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
		Short: "Install or repair dsh, the DeepSeek Harness runtime, and print its folder",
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

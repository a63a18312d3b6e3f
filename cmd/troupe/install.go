package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness/dsh"
	"github.com/troupe/troupe/internal/sandbox"
)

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
		RunE: func(*cobra.Command, []string) error {
			if err := choice.check(); err != nil {
				return err
			}
			if !choice.isDsh() {
				a.stderr.notef("nothing to install: the bundled runtime is part of this program. For dsh, add --runtime dsh")
				return nil
			}
			dir, err := install(a, &choice)
			if err != nil {
				return cmp.Or(context.Cause(a.draining), err)
			}
			_, err = fmt.Fprintln(a.stdout, dir)
			return err
		},
	}
	cmd.Flags().SortFlags = false
	choice.registerInstall(cmd.Flags())
	return cmd
}

func install(a *app, choice *runtimeChoice) (dir string, err error) {
	if dir, err = dsh.Install(a.draining, dsh.Options{CacheDir: choice.cacheDir, Wheel: choice.wheel, Progress: a.stderr}); err != nil {
		return "", err
	}
	// This is no failure, since an image is often built where bubblewrap cannot work.
	if err := sandbox.CheckExternal(sandbox.Options{Environ: os.Environ()}); err != nil {
		a.stderr.notef("dsh is installed, but would not start here: %v", err)
	}
	return dir, nil
}

package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness/bundled"
)

func installCommand(a *app) *cobra.Command {
	opts := bundled.Options{Progress: a.stderr}
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or repair the bundled runtime, and print its folder",
		Long: `Install or repair the bundled runtime, and print its folder. It needs Node, npm
and a network, but no key.

Other commands install it on first use. Use this one to prepare an image: the
result works for any user, read-only, and without npm or a network.`,
		Example: `  TROUPE_CACHE_DIR=/opt/troupe troupe install`,
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			dir, err := bundled.Install(a.draining, opts)
			if err != nil {
				return cmp.Or(context.Cause(a.draining), err)
			}
			_, err = fmt.Fprintln(a.stdout, dir)
			return err
		},
	}
	cmd.Flags().StringVar(&opts.CacheDir, "cache-dir", "", cacheDirUsage)
	return cmd
}

// Package dsh installs and launches the official DeepSeek Harness runtime, unedited, in the one version
// that Troupe's plugin is tested with.
//
// Installing needs pip, or the wheel as a file. After that the runtime needs no Python, Node or network.
// On Linux its sandbox needs bubblewrap. Nothing is installed until [Launch] or [Install] is called.
package dsh

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/userdir"
)

// Version is the version of PyPI's deepseek-harness-runtime-bin that this release runs.
const Version = "0.2.1rc2"

// Options configures dsh. The zero value works.
type Options struct {
	// Home is dsh's home, which holds the session logs. The default is "troupe/dsh" in the
	// user's state folder, such as ~/.local/state. It must lie outside the workspace.
	Home string
	// Profile is "sdk", the default, which has all of dsh's tools, or "sdk-minimal", which has a shell.
	Profile string
	// Patches are the paths of patch files, which dsh applies to the profile in order.
	Patches []string
	// CacheDir holds the installation. The default is $TROUPE_CACHE_DIR, or else "troupe"
	// in the user's cache folder.
	CacheDir string
	// Wheel is the path of this platform's wheel of [Version], to use in place of a download.
	// It is read only if dsh has to be installed.
	Wheel string
	// Progress gets a few lines of text while dsh is installed.
	Progress io.Writer
}

// Launch returns how to start dsh with Troupe's plugin, and installs dsh first if it is
// missing or damaged. Any number of programs may call it at once.
func Launch(ctx context.Context, opts Options) (harness.Launch, error) {
	if strings.HasPrefix(opts.Profile, "-") {
		return harness.Launch{}, fmt.Errorf("%w: %q is not the name of a dsh profile", harness.ErrInvalid, opts.Profile)
	}
	state, stateErr := userdir.State()
	if opts.Home == "" && stateErr != nil {
		return harness.Launch{}, fmt.Errorf("dsh home: %w", stateErr)
	}
	launch, err := harness.ProfileLaunch(cmp.Or(opts.Home, filepath.Join(state, "dsh")), opts.Patches...)
	if err != nil {
		return harness.Launch{}, err
	}
	dir, err := Install(ctx, opts)
	if err != nil {
		return harness.Launch{}, err
	}
	if opts.Profile != "" {
		launch.Args[slices.Index(launch.Args, "--profile")+1] = opts.Profile
	}
	launch.Command = native.executable(dir)
	launch.AddEnv = append(launch.AddEnv, addonsIn(dir))
	// dsh's code runs outside the sandbox, and the default folder may hold other conversations and the cluster's key.
	launch.Private = append(launch.Private, dir)
	if stateErr == nil {
		launch.Private = append(launch.Private, state)
	}
	return launch, nil
}

package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/dsh"
)

const stateDirUsage = "the `folder` where the runtime keeps its sessions"

// A runtimeName is the value of --runtime.
type runtimeName string

const (
	runtimeBundled runtimeName = "bundled"
	runtimeDsh     runtimeName = "dsh"
)

func (n *runtimeName) String() string { return string(*n) }
func (n *runtimeName) Type() string   { return "string" }

func (n *runtimeName) Set(text string) error {
	if *n = runtimeName(text); *n != runtimeBundled && *n != runtimeDsh {
		return errors.New("give bundled or dsh")
	}
	return nil
}

// A runtimeChoice holds the flags that choose between the bundled runtime and dsh.
type runtimeChoice struct {
	name runtimeName // empty unless it is given

	// These are for dsh.
	cacheDir, wheel, profile string
	patches                  []string
}

// registerInstall adds the flags that installing needs.
func (c *runtimeChoice) registerInstall(set *pflag.FlagSet) {
	set.Var(&c.name, "runtime", "the runtime's `name`: bundled, or dsh for the official one (default bundled)")
	set.StringVar(&c.cacheDir, "cache-dir", "", "the `folder` where dsh is installed (default $TROUPE_CACHE_DIR, or one in your cache folder)")
	set.StringVar(&c.wheel, "wheel", "", "install dsh "+dsh.Version+" from this `file`, and not with pip")
}

func (c *runtimeChoice) register(set *pflag.FlagSet) {
	c.registerInstall(set)
	set.StringVar(&c.profile, "profile", "", "dsh's profile: a `name` such as sdk-minimal (default sdk)")
	set.StringArrayVar(&c.patches, "patch", nil, "apply the patch in `FILE` to dsh's profile (repeatable)")
}

func (c *runtimeChoice) isDsh() bool { return c.name == runtimeDsh }

const dshFlags = "--cache-dir, --wheel, --profile and --patch"

func (c *runtimeChoice) hasDshFlags() bool {
	return c.cacheDir != "" || c.wheel != "" || c.profile != "" || c.patches != nil
}

func (c *runtimeChoice) check() error {
	if !c.isDsh() && c.hasDshFlags() {
		return usagef("%s are for --runtime dsh only", dshFlags)
	}
	return nil
}

// launchDsh installs dsh if need be, and returns its launch. Its home is in the state folder.
func (c *runtimeChoice) launchDsh(a *app, stateDir string) (harness.Launch, error) {
	opts := dsh.Options{Profile: c.profile, Patches: c.patches, CacheDir: c.cacheDir, Wheel: c.wheel, Progress: a.stderr}
	if stateDir != "" {
		opts.Home = filepath.Join(stateDir, "dsh")
	}
	launch, err := dsh.Launch(a.draining, opts)
	if err == nil && stateDir != "" {
		launch.Private = append(launch.Private, filepath.Dir(launch.StateDir)) // it also has the bundled runtime's conversations, and batches' results
	}
	return launch, err
}

// checkPatches refuses a patch in one of the folders that agents can write to. Each new
// process reads it again, and runs the code that it names outside the sandbox.
// The library refuses such runs one by one, which is too late for a node or a batch: it would fail all its work.
func (c *runtimeChoice) checkPatches(writable []string) error {
	for _, patch := range c.patches {
		for _, folder := range writable {
			if liesIn(patch, folder) || liesIn(filepath.Dir(patch), folder) { // the second is for a symlink, which can be replaced
				return usageError{fmt.Errorf("agents could change the patch %s, and so run code outside the sandbox: move it, and its plugins, out of %s", patch, folder)}
			}
		}
	}
	return nil
}

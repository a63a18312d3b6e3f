package sandbox

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/messages"
)

// Options say what a session may do.
type Options struct {
	// Policy's paths are absolute.
	Policy messages.Sandbox
	// Unconfined runs commands with the host's rights and all of Environ.
	// They still end with the session, and their output is still bounded.
	Unconfined bool
	// KeepDaemons lets the processes that commands leave running outlive the session and the host.
	KeepDaemons bool
	// Private holds folders that are never reached, even if they lie under an allowed one.
	Private []string
	// WorkRoots, unless it is nil, holds the folders that the working directory must lie in. They have no symlinks.
	WorkRoots []string
	// Home, if set, is the home of confined commands, in place of one that ends with the session.
	Home string
	// Environ holds the host's variables.
	Environ []string
}

// Check reports a policy's bad entries. It also reports, with an error that matches
// [errors.ErrUnsupported], a system that cannot confine commands. It is cheap after the first call.
func Check(opts Options) error {
	if err := CheckSettings(opts); err != nil || opts.Unconfined {
		return err
	}
	if _, _, err := policyPaths(opts, nil); err != nil {
		return err
	}
	return checkSystem(opts.Policy)
}

// CheckSettings is the part of [Check] that does not depend on the system.
func CheckSettings(opts Options) error {
	policy := opts.Policy
	if policy.Network && len(policy.AllowHosts) > 0 {
		return errors.New("Sandbox.AllowHosts cannot hold with Sandbox.Network, which allows every host")
	}
	if opts.Unconfined {
		return errors.Join(checkVariables(policy.Env), refuseLinuxSettings(policy, "with NoSandbox"))
	}
	_, err := newAllowList(policy.AllowHosts)
	return errors.Join(err, checkVariables(policy.Env), checkLimits(policy))
}

func checkVariables(entries []string) error {
	bad := slices.IndexFunc(entries, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == "" || strings.ContainsAny(name, " \t\r\n") || strings.Contains(entry, "\x00")
	})
	if bad >= 0 { // not quoted, since it may hold a secret
		return fmt.Errorf("sandbox: entry %d of Sandbox.Env is not NAME or NAME=value", bad+1)
	}
	return nil
}

// ErrCannotConfine means that this system has no sandbox that works.
var ErrCannotConfine = errors.New("commands cannot be confined here")

func unsupported(cause error) error {
	return fmt.Errorf("%w: %w; Config.NoSandbox runs them unconfined: %w", ErrCannotConfine, cause, errors.ErrUnsupported)
}

package sandbox

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/troupe/troupe/messages"
)

// Absolute returns a copy of policy whose paths are absolute. They need not exist on this machine.
func Absolute(policy messages.Sandbox) (_ messages.Sandbox, err error) {
	policy.ReadPaths, policy.WritePaths, policy.Env = slices.Clone(policy.ReadPaths), slices.Clone(policy.WritePaths), slices.Clone(policy.Env)
	policy.AllowHosts = slices.Clone(policy.AllowHosts)
	for _, paths := range [][]string{policy.ReadPaths, policy.WritePaths} {
		for i, path := range paths {
			if path == "" { // which Abs takes for the current directory
				return policy, errors.New("a path in Sandbox is empty")
			} else if paths[i], err = filepath.Abs(path); err != nil {
				return policy, err
			}
		}
	}
	return policy, nil
}

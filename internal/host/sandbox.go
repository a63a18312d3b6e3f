package host

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/sandbox"
	"github.com/troupe/troupe/messages"
)

// NewSandbox returns a sandbox like that of prompt's run, with env and perhaps the network added. It keeps no daemons.
func (h *Host) NewSandbox(prompt *messages.Prompt, env []string, network bool) (*sandbox.Sandbox, error) {
	dir, err := h.WorkingDir(cmp.Or(prompt.Dir, h.Cwd))
	if err != nil {
		return nil, fmt.Errorf("working directory: %w", err)
	}
	opts := h.Agent(prompt).Sandbox
	opts.Policy.Env, opts.KeepDaemons = slices.Concat(opts.Policy.Env, env), false
	if network {
		opts.Policy.Network, opts.Policy.AllowHosts = true, nil
	}
	h.LogSandbox(opts)
	return sandbox.New(opts, dir), nil
}

// LogSandbox says, the first time that a confined session needs to know, how this system confines commands.
func (h *Host) LogSandbox(opts sandbox.Options) {
	if !opts.Unconfined && h.Logger != nil {
		h.logged.Do(func() { sandbox.LogMode(h.Logger) })
	}
}

// workRoots must be called before any run, since it follows symlinks, which agents can make.
func (h *Host) workRoots() []string {
	if h.Sandbox.Unconfined {
		return nil
	}
	policy := h.Sandbox.Policy
	roots := append([]string{h.Cwd}, policy.WritePaths...)
	if policy.ReadOnly {
		roots = append(roots, policy.ReadPaths...)
	}
	for i, root := range roots {
		roots[i] = disk.Resolve(root)
	}
	return roots
}

// withPolicy returns the Config's options for an agent that has a policy of its own.
// A policy that says more than its variables is enforced even with NoSandbox.
func withPolicy(opts sandbox.Options, policy messages.Sandbox) sandbox.Options {
	access := policy
	access.Env = nil
	opts.Unconfined = opts.Unconfined && reflect.ValueOf(access).IsZero()
	policy.ReadOnly = policy.ReadOnly || opts.Policy.ReadOnly
	opts.Policy = sandbox.InheritLimits(policy, opts.Policy)
	return opts
}

// excessOf names something that an agent's sandbox allows and the Config's does not, or returns "".
func (h *Host) excessOf(a *messages.Agent) string {
	own, asked := h.Sandbox.Policy, a.Sandbox
	if asked.Network && !own.Network {
		return "the network"
	}
	for _, entry := range asked.AllowHosts {
		if !sandbox.AllowsHost(own, entry) {
			return "the host " + entry
		}
	}
	if most := sandbox.WithDefaultLimits(own); asked.MaxMemory > most.MaxMemory || asked.MaxProcesses > most.MaxProcesses || asked.MaxTemp > most.MaxTemp {
		return "a higher MaxMemory, MaxProcesses or MaxTemp"
	}
	if asked.PackageCaches && !own.PackageCaches {
		return "the package caches"
	}
	if own.ReadOnly && !asked.ReadOnly {
		return "writing, since it is not ReadOnly"
	}
	for _, path := range asked.ReadPaths {
		if !filepath.IsAbs(path) || !disk.LiesIn(path, slices.Concat(own.ReadPaths, own.WritePaths)...) {
			return "reading " + path
		}
	}
	for _, path := range asked.WritePaths {
		if !filepath.IsAbs(path) || !disk.LiesIn(path, own.WritePaths...) {
			return "writing " + path
		}
	}
	for _, entry := range asked.Env {
		// A value of the caller's own gives nothing away, but what is on PATH becomes readable.
		if name, _, hasValue := strings.Cut(entry, "="); (!hasValue || strings.EqualFold(name, "PATH")) && !slices.Contains(own.Env, entry) {
			return "the variable " + name
		}
	}
	return ""
}

package main

import (
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
)

// registerSandbox adds the flags that say what the agent's tools may do.
// Each names its setting, since that is the name in a refusal.
// The lists are arrays, not slices, which pflag would split at commas.
func registerSandbox(set *pflag.FlagSet, c *harness.Config) {
	s := &c.Sandbox
	set.BoolVar(&s.Network, "network", false, "let commands use the network, this machine's loopback included (Sandbox.Network)")
	set.BoolVar(&s.ReadOnly, "read-only", false, "forbid tools to write to the workspace (Sandbox.ReadOnly)")
	set.StringArrayVar(&s.ReadPaths, "allow-read", nil, "let tools read the file or folder at `PATH` (repeatable; Sandbox.ReadPaths)")
	set.StringArrayVar(&s.WritePaths, "allow-write", nil, "let tools read and write the file or folder at `PATH` (repeatable; Sandbox.WritePaths)")
	set.StringArrayVar(&s.Env, "env", nil, "give commands the variable `NAME[=VALUE]`, by default with your value (repeatable; Sandbox.Env)")
	set.BoolVar(&c.NoSandbox, "no-sandbox", false, "do not confine tools: for a machine or container that is itself the sandbox (Config.NoSandbox)")
}

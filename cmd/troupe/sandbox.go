package main

import (
	"errors"
	"math"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/disk"
)

// registerSandbox adds the flags that say what the agent's tools may do.
// Each names the library's setting, since the sandbox's errors name that.
// The lists use StringArrayVar, since StringSliceVar would split a value at its commas.
func registerSandbox(set *pflag.FlagSet, c *harness.Config) {
	s := &c.Sandbox
	set.BoolVar(&s.Network, "network", false, "let commands use the network, this machine's loopback included (Sandbox.Network)")
	set.StringArrayVar(&s.AllowHosts, "allow-host", nil, "let commands reach `HOST[:PORT]`, such as *.example.com, through a proxy (repeatable; Sandbox.AllowHosts)")
	set.BoolVar(&s.PackageCaches, "package-caches", false, "let commands use the packages in your Go, Maven, Cargo, npm and pip caches (Sandbox.PackageCaches)")
	set.BoolVar(&s.ReadOnly, "read-only", false, "forbid tools to write to the workspace (Sandbox.ReadOnly)")
	set.StringArrayVar(&s.ReadPaths, "allow-read", nil, "let tools read the file or folder at `PATH` (repeatable; Sandbox.ReadPaths)")
	set.StringArrayVar(&s.WritePaths, "allow-write", nil, "let tools read and write the file or folder at `PATH` (repeatable; Sandbox.WritePaths)")
	set.StringArrayVar(&s.Env, "env", nil, "give commands the variable `NAME[=VALUE]`, by default with your value (repeatable; Sandbox.Env)")
	set.Func("max-memory", "limit the memory of a session's commands to `SIZE`, such as 4G (default half of the machine's; Sandbox.MaxMemory)", setSize(&s.MaxMemory))
	set.IntVar(&s.MaxProcesses, "max-processes", 0, "limit a session's processes and threads to `N` (default 1024 or more; Sandbox.MaxProcesses)")
	set.Func("max-temp", "limit a session's home and temporary files to `SIZE` (default 10G; Sandbox.MaxTemp)", setSize(&s.MaxTemp))
	set.BoolVar(&c.NoSandbox, "no-sandbox", false, "do not confine tools: for a machine or container that is itself the sandbox (Config.NoSandbox)")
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

var sizeSyntax = regexp.MustCompile(`^(\d{1,6}(?:\.\d+)?) ?([KMGT])(?:I?B)?$`)

// setSize parses a flag's number of bytes. It needs a unit, since a bare 512 is hardly ever meant as bytes.
func setSize(bytes *int64) func(string) error {
	return func(text string) error {
		match := sizeSyntax.FindStringSubmatch(strings.ToUpper(text))
		if match == nil || strings.Trim(match[1], "0.") == "" { // zero would mean the default
			return errors.New("give a size such as 512M or 1.5G")
		}
		n, err := strconv.ParseFloat(match[1], 64)
		*bytes = int64(math.Ldexp(n, 10*(1+strings.Index("KMGT", match[2]))))
		return err
	}
}

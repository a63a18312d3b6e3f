package main

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/troupe/troupe/harness"
)

// registerSandbox adds the flags that say what the agent's tools may do.
// Each names its setting, since that is the name in a refusal.
// The lists are arrays, not slices, which pflag would split at commas.
func registerSandbox(set *pflag.FlagSet, c *harness.Config) {
	s := &c.Sandbox
	set.BoolVar(&s.Network, "network", false, "let commands use the network, this machine's loopback included (Sandbox.Network)")
	set.StringArrayVar(&s.AllowHosts, "allow-host", nil, "let commands reach `HOST[:PORT]`, such as *.example.com, through a proxy (repeatable; Sandbox.AllowHosts)")
	set.BoolVar(&s.PackageCaches, "package-caches", false, "let commands use the packages in your Go, Maven, Cargo, npm and pip caches (Sandbox.PackageCaches)")
	set.BoolVar(&s.ReadOnly, "read-only", false, "forbid tools to write to the workspace (Sandbox.ReadOnly)")
	set.StringArrayVar(&s.ReadPaths, "allow-read", nil, "let tools read the file or folder at `PATH` (repeatable; Sandbox.ReadPaths)")
	set.StringArrayVar(&s.WritePaths, "allow-write", nil, "let tools read and write the file or folder at `PATH` (repeatable; Sandbox.WritePaths)")
	set.StringArrayVar(&s.Env, "env", nil, "give commands the variable `NAME[=VALUE]`, by default with your value (repeatable; Sandbox.Env)")
	set.Var((*byteSize)(&s.MaxMemory), "max-memory", "bound a session's memory at `SIZE`, such as 4G (default half of the machine's; Sandbox.MaxMemory)")
	set.IntVar(&s.MaxProcesses, "max-processes", 0, "bound a session's processes and threads at `N` (default 1024 or more; Sandbox.MaxProcesses)")
	set.Var((*byteSize)(&s.MaxTemp), "max-temp", "bound a session's home and temporary folder at `SIZE` (default 10G; Sandbox.MaxTemp)")
	set.BoolVar(&c.NoSandbox, "no-sandbox", false, "do not confine tools: for a machine or container that is itself the sandbox (Config.NoSandbox)")
}

// A byteSize is a flag's number of bytes. It needs a unit, since a bare 512 is hardly ever meant as bytes.
type byteSize int64

var sizeSyntax = regexp.MustCompile(`^(\d{1,6}(?:\.\d+)?) ?([KMGT])(?:I?B)?$`)

func (b *byteSize) Set(text string) error {
	match := sizeSyntax.FindStringSubmatch(strings.ToUpper(text))
	if match == nil {
		return errors.New("give a size such as 512M or 1.5G")
	}
	n, err := strconv.ParseFloat(match[1], 64)
	*b = byteSize(math.Ldexp(n, 10*(1+strings.Index("KMGT", match[2]))))
	return err
}

func (b *byteSize) String() string { return strconv.FormatInt(int64(*b), 10) }
func (*byteSize) Type() string     { return "size" }

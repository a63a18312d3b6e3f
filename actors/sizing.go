package actors

import (
	"cmp"
	"errors"
	"runtime"

	"github.com/troupe/troupe/internal/sandbox"
)

const (
	// The defaults of Config.MaxRunsPerRuntime. A thousand realistic runs take about a core of the bundled runtime.
	runsPerStock   = 64
	runsPerBundled = 1000
	// maxGrowth bounds the runtimes of a Pool that grows by itself, whatever the number of cores.
	maxGrowth = 10
	// descriptorsPerRun covers a run's connection and its log, and leaves most for commands and for the host's own use.
	descriptorsPerRun = 8
	// commandsPerCore is well above one, since many commands only wait.
	commandsPerCore = 16
)

// machine is read once, so that a Pool's capacity does not change.
var machine = struct{ cores, descriptors int }{runtime.GOMAXPROCS(0), sandbox.DescriptorLimit()}

// resolveSize leaves the settings at zero where the bundled runtime's Pool chooses by itself.
func (c *Config) resolveSize() error {
	if c.Launch.Hosted && c.MaxRunsPerRuntime == 0 {
		return withDefault("Runtimes", &c.Runtimes, 0)
	}
	return errors.Join(withDefault("Runtimes", &c.Runtimes, 1), withDefault("MaxRunsPerRuntime", &c.MaxRunsPerRuntime, runsPerStock))
}

// Capacity returns how many runs a Pool with a resolved c keeps in flight.
func (c Config) Capacity() int { return c.maxRuntimes() * c.runsPerRuntime() }

func (c *Config) runsPerRuntime() int {
	affordable := machine.descriptors / descriptorsPerRun / max(1, c.Runtimes)
	return cmp.Or(c.MaxRunsPerRuntime, max(runsPerStock, min(runsPerBundled, affordable)))
}

func (c *Config) maxRuntimes() int {
	affordable := machine.descriptors / descriptorsPerRun / runsPerBundled
	return cmp.Or(c.Runtimes, max(1, min(machine.cores, maxGrowth, affordable)))
}

// maxCommands is zero, for no bound, if the user has said how many runs the machine can take.
func (c *Config) maxCommands() int {
	if c.MaxRunsPerRuntime > 0 {
		return 0
	}
	return max(runsPerStock*max(1, c.Runtimes), commandsPerCore*machine.cores)
}

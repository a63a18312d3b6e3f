package actors

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func onMachine(t *testing.T, cores, descriptors int) {
	actual := machine
	t.Cleanup(func() { machine = actual })
	machine.cores, machine.descriptors = cores, descriptors
}

func TestDefaultCapacity(t *testing.T) {
	bundled := Launch{Hosted: true}
	for _, c := range []struct {
		cores, descriptors int
		cfg                Config
		runs, commands     int
	}{
		{4, 1 << 20, Config{}, 64, 0},
		{4, 1 << 20, Config{Launch: bundled}, 4000, 64},
		{64, 1 << 20, Config{Launch: bundled}, 10_000, 1024},
		{4, 1 << 20, Config{Launch: bundled, Runtimes: 3}, 3000, 192},
		{4, 1 << 20, Config{Launch: bundled, MaxRunsPerRuntime: 1000}, 1000, 0},
		{4, 20_000, Config{Launch: bundled}, 2000, 64},
		{4, 4096, Config{Launch: bundled}, 512, 64},
		{4, 4096, Config{Launch: bundled, Runtimes: 4}, 512, 256},
		{4, 256, Config{Launch: bundled}, 64, 64},
	} {
		onMachine(t, c.cores, c.descriptors)
		for range 2 { // a Harness resolves its Config, and its Pool does so again
			must.OK(t, c.cfg.resolveSize())
			must.Equal(t, c.cfg.Capacity(), c.runs)
			must.Equal(t, c.cfg.maxCommands(), c.commands)
		}
	}
}

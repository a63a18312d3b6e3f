package harness

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestDefaultSize(t *testing.T) {
	bundled := Launch{Hosted: true}
	for _, c := range []struct {
		cores, descriptors int
		cfg                Config
		runs, commands     int
	}{
		{4, 1 << 20, Config{}, 0, 0},
		{4, 1 << 20, Config{Launch: bundled}, 50_000, 64},
		{64, 1 << 20, Config{Launch: bundled}, 50_000, 1024},
		{4, 1 << 20, Config{Launch: bundled, MaxRunsPerRuntime: 1000}, 1000, 0},
		{4, 4096, Config{Launch: bundled}, 512, 64},
		{4, 4096, Config{Launch: bundled, Runtimes: 4}, 128, 256},
		{4, 256, Config{Launch: bundled}, 64, 64},
	} {
		runs, commands := c.cfg.size(c.cores, c.descriptors)
		must.Equal(t, runs, c.runs)
		must.Equal(t, commands, c.commands)
	}
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestLeastPIDMax(t *testing.T) {
	for _, c := range []struct {
		release, cpus string
		least         int64
		ok            bool
	}{
		{"6.14.0-15-generic", "0-127\n", 1024, true},
		{"7.0.1", "0\n", 8, true},
		{"7.0.1", "", 0, false},
		{"6.13.12", "0-127\n", 0, false},
		{"5.19.0", "0-127\n", 0, false},
	} {
		t.Run(c.release, func(t *testing.T) {
			least, ok := leastPIDMax(c.release, c.cpus)
			must.Equal(t, least, c.least)
			must.Equal(t, ok, c.ok)
		})
	}
}

package durable

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestChangedInputs(t *testing.T) {
	for _, killed := range []bool{false, true} {
		s := newSite(t)
		s.sh("echo safe >mcp")
		opts := s.options(false)
		opts.MCPFile = filepath.Join(s.dir, "mcp")
		r := must.Get(Open(s.out, opts))
		s.sh("echo changed | tee jobs mcp")
		if killed {
			kill(r)
			must.OK(t, Recover(s.out, opts))
		} else {
			must.OK(t, r.Close())
		}
		must.Equal(t, s.sh("cat jobs mcp mcp.old-1"), "changed\nsafe\nchanged\n")
		must.Contain(t, strings.Join(s.notes, "\n"), "jobs has changed", "is now mcp.old-1")
	}
}

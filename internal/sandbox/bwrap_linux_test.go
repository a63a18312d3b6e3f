package sandbox

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/disk"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/messages"
)

func TestPathChangesWhileBubblewrapStarts(t *testing.T) {
	if os.Getenv("TROUPE_REAL") == "" || testing.Short() { // as on the lesser systems, some of which cannot run it
		t.Skip("set TROUPE_REAL, without -short, to run bubblewrap")
	}
	opts := Options{Environ: os.Environ()}
	system := findDefaults(opts)
	run := func(removed, linkTo string, allowed ...string) (string, error) {
		args := must.Get(newBwrapArgs(must.Get(findBubblewrap(opts)), messages.Sandbox{}, symlinks(slices.Clone(system.links), system.paths)))
		for _, path := range slices.Concat(system.paths, allowed) {
			args.bind(path, false)
		}
		must.OK(t, os.Mkdir(removed, 0o700))
		line := args.command("echo", "started")
		if must.OK(t, os.Remove(removed)); linkTo != "" {
			must.OK(t, os.Symlink(linkTo, removed))
		}
		output, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput()
		return string(output), err
	}
	outer := disk.Resolve(t.TempDir())
	inner := outer + "/inner"

	output, err := run(inner, "", inner)
	must.OK(t, err)
	must.Contain(t, output, "started")

	output, _ = run(inner, "", outer, inner)
	must.Contain(t, output, inner+": No such file")
	must.NotContain(t, output, "started")

	output, err = run(inner, t.TempDir(), inner)
	must.True(t, err != nil, "the command fails")
	must.Equal(t, output, "sandbox: an allowed path was replaced while the command started\n")
}

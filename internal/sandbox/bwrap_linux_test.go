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

func needsBubblewrap(t *testing.T) {
	if os.Getenv("TROUPE_REAL") == "" || testing.Short() { // as on the lesser systems, some of which cannot run it
		t.Skip("set TROUPE_REAL, without -short, to run bubblewrap")
	}
}

func TestNoBubblewrapMountLiesInAnother(t *testing.T) {
	needsBubblewrap(t)
	top := disk.Resolve(t.TempDir())
	run := func(line ...string) string {
		cmd := exec.CommandContext(t.Context(), line[0], line[1:]...)
		cmd.Dir, cmd.Env = top, append(os.Environ(), "EMAIL=u@u", "GIT_AUTHOR_NAME=u", "GIT_COMMITTER_NAME=u")
		output, err := cmd.CombinedOutput()
		must.True(t, err == nil, "%q succeeds, but: %v: %s", line[len(line)-1], err, output)
		return string(output)
	}
	run("sh", "-ec", `git init -q main; cd main; git commit -q --allow-empty -m first; git worktree add -q ../tree
		cd ..; mkdir -p data/deep/work data/other; echo a >data/file; echo b >data/other/file; ln -s other data/link`)

	for dir, c := range map[string]struct{ read, meanwhile, script, want string }{
		"main":           {"", "", "git log --format=%s", "first\n"},
		"tree":           {"", "git -C main gc -q", "git commit -q --allow-empty -m next; git log --format=%s; git stash list", "next\nfirst\n"},
		"data/deep/work": {"data", "echo c >new; mv new data/file", "echo d >own; cd ../..; test ! -L file; cat file link/file; ! touch file other/new new deep/new 2>/dev/null", "c\nb\n"},
	} {
		opts := Options{Environ: os.Environ()}
		if c.read != "" {
			opts.Policy.ReadPaths = []string{top + "/" + c.read}
		}
		s := New(opts, top+"/"+dir)
		t.Cleanup(s.Close)
		args := must.Get(s.External(t.TempDir())).Bwrap
		for _, inner := range args.Binds {
			for _, outer := range args.Binds {
				must.True(t, inner == outer || !disk.Within(inner.Target, outer.Target), "%s is not in %s", inner.Target, outer.Target)
			}
		}
		run("sh", "-ec", c.meanwhile)
		must.Equal(t, run(args.command("sh", "-ec", "cd "+top+"/"+dir+"; "+c.script)...), c.want)
	}
}

func TestPathChangesWhileBubblewrapStarts(t *testing.T) {
	needsBubblewrap(t)
	opts := Options{Environ: os.Environ()}
	system := findDefaults(opts)
	run := func(removed, linkTo string) (string, error) {
		args := must.Get(newBwrapArgs(must.Get(findBubblewrap(opts)), messages.Sandbox{}, symlinks(slices.Clone(system.links), system.paths)))
		args.allow(append(slices.Clone(system.paths), removed), nil)
		must.OK(t, os.Mkdir(removed, 0o700))
		line := args.command("echo", "started")
		if must.OK(t, os.Remove(removed)); linkTo != "" {
			must.OK(t, os.Symlink(linkTo, removed))
		}
		output, err := exec.CommandContext(t.Context(), line[0], line[1:]...).CombinedOutput()
		return string(output), err
	}
	dir := disk.Resolve(t.TempDir()) + "/allowed"

	output, err := run(dir, "")
	must.OK(t, err)
	must.Contain(t, output, "started")

	output, err = run(dir, t.TempDir())
	must.True(t, err != nil, "the command fails")
	must.Equal(t, output, "sandbox: an allowed path was replaced while the command started\n")
}

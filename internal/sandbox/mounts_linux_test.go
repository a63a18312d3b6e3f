package sandbox_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox/confine"
)

func TestMounts(t *testing.T) {
	needsNamespaces(t)
	dir := t.TempDir()
	write(t, "old", 0o644, dir, "point", "fixed")
	system := []string{"/bin", "/lib", "/lib64", "/usr"}
	paths := confine.Paths{System: system, Links: system, Write: []string{dir}, Mounts: []confine.Mount{
		{Source: dir + "/point/fixed", Target: dir + "/point/fixed", ReadOnly: true},
		{Source: dir + "/point", Target: dir + "/point"},
		{Source: dir + "/missing", Target: dir + "/missing"},
	}}
	var s confine.Session
	defer s.Close()
	null := must.Get(os.OpenFile(os.DevNull, os.O_RDWR, 0))
	defer func() { must.OK(t, null.Close()) }()
	for script, want := range map[string]bool{
		"echo a >point/new": true, "mv point other": false, "echo a >point/fixed": false, "rm point/fixed": false,
		"test -e missing": false,
	} {
		cmd := &exec.Cmd{Path: "/bin/bash", Args: []string{"bash", "-c", script}, Dir: dir, Stdin: null, Stdout: null, Stderr: null}
		tree := must.Get(s.Start(cmd, paths))
		must.True(t, tree.Wait().Success() == want, "the success of %q is %t", script, want)
		s.Passed(tree)
	}
}

//go:build linux && (amd64 || arm64)

package confine

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/must"
)

// A folder of plain files stands in for a cgroup, whose one process has the id 20.
func TestOnlyAUnitsOwnCgroupIsChanged(t *testing.T) {
	for _, c := range []struct {
		name      string
		delegated bool
		parent    int
		files     map[string]string
		refusal   string
	}{
		{name: "delegated", delegated: true, parent: 1},
		{name: "not delegated", parent: 1, refusal: "not delegated"},
		{"other controllers", true, 1, map[string]string{"cgroup.controllers": "cpu pids\n"}, "not delegated"},
		{"first process of a container", true, 0, nil, "main process"},
		{"started by a shell in the group", true, 20, nil, "main process"},
		{"CPU quota", true, 1, map[string]string{"cpu.max": "200000 100000\n"}, "CPU quota"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			files := map[string]string{
				"cgroup.controllers": "cpu memory pids\n", "cgroup.subtree_control": "", "cgroup.procs": "20\n", "cpu.max": "max 100000\n",
			}
			maps.Copy(files, c.files)
			for name, content := range files {
				must.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
			}
			if c.delegated {
				if err := unix.Setxattr(dir, "user.delegate", []byte("1"), 0); err != nil {
					t.Skip(err)
				}
			}
			err := enableMemory(dir, c.parent)
			moved, _ := os.ReadFile(dir + "/host/cgroup.procs")
			enabled := string(must.Get(os.ReadFile(dir + "/cgroup.subtree_control")))
			if c.refusal == "" {
				must.OK(t, err)
				must.Equal(t, string(moved), "20")
				must.Equal(t, enabled, "+memory")
				return
			}
			must.Contain(t, fmt.Sprint(err), c.refusal)
			must.Equal(t, string(moved), "")
			must.Equal(t, enabled, "")
		})
	}
}

func TestCommandThatCannotJoinItsCgroupPrintsNothingOfIt(t *testing.T) {
	members := must.Get(os.Open(os.DevNull)) // which cannot be written
	defer func() { must.OK(t, members.Close()) }()
	bash := exec.Command("bash", "-c", "echo out; echo err >&2")
	bash.ExtraFiles = append(make([]*os.File, members.Fd()-3), members)
	new(child).join(&cgroup{members: members}, bash)
	must.Equal(t, string(must.Get(bash.CombinedOutput())), "out\nerr\n")
}

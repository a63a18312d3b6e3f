package proc_test

import (
	"bufio"
	"os/exec"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/proc"
)

// killShell kills the tree of a shell whose child runs script, once that has printed a line. It returns how the shell ended.
func killShell(t *testing.T, script string) syscall.WaitStatus {
	t.Helper()
	cmd := exec.Command("sh", "-c", "read -r _; ("+script+"; echo ready; exec sleep 100); exit 7")
	in, out := must.Get(cmd.StdinPipe()), must.Get(cmd.StdoutPipe())
	defer func() { must.OK(t, out.Close()) }()
	tree := must.Get(proc.StartTree(cmd, false))
	tree.SpareParent()
	must.OK(t, in.Close()) // it may fork from now on
	must.Get(bufio.NewReader(out).ReadString('\n'))
	proc.Kill(tree)
	return tree.Wait().Sys().(syscall.WaitStatus)
}

func TestASparedParentReapsItsChild(t *testing.T) {
	must.Equal(t, killShell(t, "true").ExitStatus(), 7)
}

func TestASparedParentThatDoesNotExitIsKilled(t *testing.T) {
	must.Equal(t, killShell(t, "kill -STOP $$").Signal(), syscall.SIGKILL)
}

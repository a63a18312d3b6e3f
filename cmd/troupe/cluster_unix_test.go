//go:build unix

package main

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestNodeDrainsOnSIGTERM(t *testing.T) {
	becomeNewUser(t)
	var stderr transcript
	node := exec.CommandContext(t.Context(), must.Get(os.Executable()), onObedient("node", "--listen", "127.0.0.1:0")...)
	node.Env, node.Stderr = append(os.Environ(), asCommand+"=1"), &stderr
	must.OK(t, node.Start())
	stderr.await(t, "node joined")
	url := listeningAt.FindString(stderr.String())

	hold := newHold(t)
	running := invoke(t, "run", "--nats", url, hold.prompt)
	runtime := must.Get(strconv.Atoi(must.Receive(t, hold.reached)))
	must.OK(t, node.Process.Signal(syscall.SIGTERM))
	stderr.await(t, "finishing what is running")
	hold.release()
	must.Contain(t, running.exits(exitOK).stdout.String(), "after")
	must.OK(t, node.Wait())
	must.Is(t, syscall.Kill(runtime, 0), syscall.ESRCH)
}

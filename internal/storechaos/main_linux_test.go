package storechaos

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/pgtest"
)

// Each of these variables makes the test binary a child, and has its settings as JSON.
const (
	asHost = "TEST_AS_HOST"
	asNATS = "TEST_AS_NATS"
)

func TestMain(m *testing.M) {
	runAs(asHost, serveHost)
	runAs(asNATS, serveNATS)
	goleak.VerifyTestMain(pgtest.Main(m))
}

// runAs calls serve and exits, if the variable is set.
func runAs[Settings any](variable string, serve func(Settings) error) {
	encoded := os.Getenv(variable)
	if encoded == "" {
		return
	}
	var settings Settings
	err := json.Unmarshal([]byte(encoded), &settings)
	if err == nil {
		err = serve(settings)
	}
	if err != nil {
		panic(err)
	}
	os.Exit(0)
}

// stdio joins two pipes into one connection.
type stdio struct {
	io.Reader
	io.WriteCloser
}

// A child is a copy of the test binary. It ends when its stdin does.
type child struct {
	stdio
	cmd *exec.Cmd
}

func startChild(variable string, settings any) (*child, error) {
	cmd := exec.Command(must.Get(os.Executable()))
	cmd.Env = append(os.Environ(), variable+"="+string(must.Get(json.Marshal(settings))), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	cmd.Stderr = os.Stderr
	// If the tests die while it is paused, the kernel ends a process group of its own.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return &child{stdio{must.Get(cmd.StdoutPipe()), must.Get(cmd.StdinPipe())}, cmd}, cmd.Start()
}

func (c *child) Pause() error  { return c.cmd.Process.Signal(syscall.SIGSTOP) }
func (c *child) Resume() error { return c.cmd.Process.Signal(syscall.SIGCONT) }

// Kill returns an error if the child had ended by itself, as it does for a panic or a data race.
func (c *child) Kill() error {
	_ = c.cmd.Process.Kill()
	if err := c.cmd.Wait(); c.cmd.ProcessState.Exited() {
		return err
	}
	return nil
}

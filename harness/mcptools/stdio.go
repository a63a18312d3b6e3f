package mcptools

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/troupe/troupe/internal/environ"
	"github.com/troupe/troupe/internal/proc"
)

// exitGrace is how long a server has to exit after its input ends, and again after SIGTERM.
const exitGrace = 2 * time.Second

// A stdioLink is a server's process. Unlike the SDK's, it is detached
// from the terminal, and it ends with its descendants even if the program is killed.
type stdioLink struct {
	mcp.Transport
	process *proc.Process
}

func startStdioLink(c Config) (link, error) {
	if _, err := os.Stat(cmp.Or(c.Dir, ".")); err != nil { // Start would blame the command
		return nil, fmt.Errorf("its working directory: %w", err)
	}
	env := environ.Without(os.Environ(), environ.Secrets())
	for name, value := range c.Env {
		env = append(env, name+"="+value)
	}
	p, err := proc.Start(proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Dir, Env: env, StderrLines: 20, StderrBytes: 4096})
	if err != nil {
		return nil, err
	}
	return &stdioLink{newPipes(p.Stdin(), p.Stdout()), p}, nil
}

func (l *stdioLink) exitsInTime() bool {
	select {
	case <-l.process.Done():
		return true
	case <-time.After(exitGrace):
		return false
	}
}

func (l *stdioLink) explain(err error) error {
	if l.exitsInTime() {
		if exit := l.process.Exit(); exit.Signal != "" {
			err = fmt.Errorf("%w (signal: %s)", err, exit.Signal)
		} else {
			err = fmt.Errorf("%w (exit code %d)", err, exit.Code)
		}
	}
	if stderr := l.process.Stderr(); stderr != "" {
		return fmt.Errorf("%w; its stderr ends:\n%s", err, stderr)
	}
	return err
}

func (*stdioLink) redact(err error) error { return err }

func (l *stdioLink) close(session *mcp.ClientSession) {
	// End the process first, because closing the session waits for a write that the server may never read.
	_ = l.process.Stdin().Close()
	if !l.exitsInTime() {
		if l.process.Terminate(); !l.exitsInTime() {
			l.process.Kill()
		}
	}
	<-l.process.Done()
	if session != nil {
		_ = session.Close()
	}
	_ = l.process.Stdout().Close()
}

// isClosed tells a connection's end from a reply that cannot be decoded.
func isClosed(err error) bool {
	return errors.Is(err, mcp.ErrConnectionClosed) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, os.ErrClosed) || errors.Is(err, syscall.EPIPE)
}

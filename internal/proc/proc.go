// Package proc starts runtimes and commands, and makes sure that they end, with their descendants.
package proc

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"github.com/troupe/troupe/internal/environ"
)

// A Spec describes a process. Env is as in os/exec, and AddEnv adds to it.
type Spec struct {
	Command     string
	Args        []string
	Dir         string
	Env, AddEnv []string
	// DropEnv names variables that the process must not get from either.
	DropEnv []string
	// Inherit, if set, stays open in the process, where the system allows that.
	Inherit *os.File
	// KeepDescendants lets the process's descendants keep running after it exits.
	KeepDescendants bool
	// StderrLines and StderrBytes limit how much of the end of stderr is kept.
	StderrLines, StderrBytes int
}

// An Exit is how a process ended.
type Exit struct {
	Code   int // -1 after a signal
	Signal string
}

// A Process is a running or ended child. It is safe for concurrent use.
type Process struct {
	tree   *Tree
	stdin  *os.File
	stdout *Pipe
	tail   *tail

	done chan struct{}
	exit Exit // set before done closes
}

// Start starts the process. It is detached from the host's terminal, so that Ctrl-C reaches only the host.
func Start(spec Spec) (*Process, error) {
	cmd := exec.Command(spec.Command, spec.Args...)
	cmd.Dir, cmd.Env = spec.Dir, spec.Env
	cmd.Env = environ.Without(append(cmd.Environ(), spec.AddEnv...), spec.DropEnv)
	if spec.Inherit != nil && runtime.GOOS != "windows" {
		cmd.ExtraFiles = []*os.File{spec.Inherit}
	}

	// With the pipes of os/exec, Wait blocks until EOF, which never comes while a descendant holds them open.
	inR, inW, err1 := os.Pipe()
	outR, outW, err2 := os.Pipe()
	errR, errW, err3 := os.Pipe()
	defer closeAll(inR, outW, errW)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, errW
	p := &Process{
		stdin: inW, stdout: NewPipe(outR),
		tail: &tail{maxLines: spec.StderrLines, maxBytes: spec.StderrBytes},
		done: make(chan struct{}),
	}
	err := errors.Join(err1, err2, err3)
	if err == nil {
		started := make(chan error)
		go p.run(cmd, spec.KeepDescendants, NewPipe(errR), started)
		err = <-started
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, err
	}
	return p, nil
}

// run starts the process, reports that on started, and stays until the process has ended.
func (p *Process) run(cmd *exec.Cmd, keep bool, stderr *Pipe, started chan<- error) {
	tree, release, err := startRuntime(cmd, keep)
	p.tree = tree
	started <- err
	if err != nil {
		return
	}
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(p.tail, stderr) })

	state := tree.wait(!keep)
	if !keep {
		Kill(tree)
	}
	release()
	p.exit.Code = state.ExitCode()
	if state != nil { // nil if the host reaps its children itself
		if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			p.exit.Signal = status.Signal().String()
		}
	}

	p.stdout.EndAfterBuffered()
	stderr.EndAfterBuffered()
	copying.Wait()
	closeAll(p.stdin, stderr.file)
	close(p.done)
}

// PID returns the process id.
func (p *Process) PID() int { return p.tree.process.Pid }

// Stdin returns the process's input. Closing it ends a blocked write.
func (p *Process) Stdin() io.WriteCloser { return p.stdin }

// Stdout returns the process's output, which the caller must close. It ends
// after the last byte that the process wrote, even if a descendant holds it open.
func (p *Process) Stdout() io.ReadCloser { return p.stdout }

// Stderr returns the last lines of the process's stderr.
func (p *Process) Stderr() string { return p.tail.String() }

// Terminate sends SIGTERM, unless the process has been reaped.
func (p *Process) Terminate() { _ = p.tree.process.Signal(syscall.SIGTERM) }

// Kill sends SIGKILL, unless the process has been reaped.
func (p *Process) Kill() { _ = p.tree.process.Kill() }

// Done closes once the process is reaped and its descendants are ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit is valid once Done has closed.
func (p *Process) Exit() Exit { return p.exit }

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // safe on nil, and on a closed file
	}
}

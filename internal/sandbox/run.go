package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/proc"
)

// A Command is a script to run.
type Command struct {
	// Script is for bash.
	Script string
	// Dir is where it starts. If it is empty or relative, it is taken from the working directory.
	Dir string
	// Timeout, if it is positive, ends the command's processes.
	Timeout time.Duration
}

// A Result is how a command ended.
type Result struct {
	Stdout, Stderr Output
	ExitCode       int    // -1 after a signal
	Signal         string // such as "SIGKILL"
	TimedOut       bool
	// Hint is set if the output looks like a refusal by the sandbox. It names the setting that would allow it.
	// It is also set if processes had to be ended, as for passing a limit, or if a change in .git was undone.
	Hint string
}

// slots limits the commands that run at once, so that they leave most of the host's descriptors to others.
var slots = sync.OnceValue(func() chan struct{} { return make(chan struct{}, max(1, DescriptorLimit()/32)) })

// Run runs a command, and returns when its shell exits. It fails if the
// command cannot be started, or if ctx ends, which ends the command's processes.
func (s *Sandbox) Run(ctx context.Context, c Command) (Result, error) {
	if err := ctx.Err(); err != nil {
		return Result{}, err
	}
	if err := s.FillCaches(ctx, "cd "+c.Dir+"\n"+c.Script); err != nil {
		return Result{}, err
	}
	end, err := s.BeginWrite()
	if err != nil {
		return Result{}, err
	}
	result, err := s.run(ctx, c)
	result.Hint = strings.TrimSpace(end() + " " + result.Hint)
	return result, err
}

func (s *Sandbox) run(ctx context.Context, c Command) (Result, error) {
	select {
	case slots() <- struct{}{}:
		defer func() { <-slots() }()
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case <-s.closed.Done():
		return Result{}, ErrClosed
	}
	run, err := s.start(c)
	if err != nil {
		return Result{}, err
	}
	defer s.running.Done()

	var timeout <-chan time.Time
	if c.Timeout > 0 {
		timeout = time.After(c.Timeout)
	}
	done, timedOut := make(chan Result, 1), false
	go func() { done <- run.wait(s) }()
	select {
	case result := <-done:
		result.Hint = cmp.Or(result.Hint, hint(s.opts, run.access, result))
		return result, nil
	case <-timeout:
		timedOut = true
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.closed.Done():
		err = ErrClosed
	}
	proc.Kill(run.tree)
	result := <-done
	result.TimedOut, result.Hint = timedOut, cmp.Or(result.Hint, hint(s.opts, run.access, result))
	return result, err
}

// A started command is one whose shell is running.
type started struct {
	tree           *proc.Tree
	access         *access
	tempDir        string
	input          string
	stdin          *os.File
	stdout, stderr *proc.Pipe
}

func (s *Sandbox) start(c Command) (*started, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.prepare(); err != nil {
		return nil, err
	}
	cmd, err := s.shell(c)
	if err != nil {
		return nil, err
	}
	inR, inW, err1 := os.Pipe()
	outR, outW, err2 := os.Pipe()
	errR, errW, err3 := os.Pipe()
	defer closeAll(inR, outW, errW)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, errW
	run := &started{
		access: s.access, tempDir: s.folder.temp(),
		input: c.Script, stdin: inW, stdout: proc.NewPipe(outR), stderr: proc.NewPipe(errR),
	}
	if err = errors.Join(err1, err2, err3); err == nil {
		run.tree, err = s.processes.start(cmd, s.access, s.folder)
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, fmt.Errorf("sandbox: cannot start the command: %w", err)
	}
	s.running.Add(1)
	return run, nil
}

// wait gives the shell its script, and collects its output until it exits.
func (r *started) wait(s *Sandbox) (result Result) {
	var streams sync.WaitGroup
	streams.Go(func() {
		_, _ = r.stdin.WriteString(r.input)
		closeAll(r.stdin)
	})
	streams.Go(func() { result.Stdout = s.collect(r.stdout, r.tempDir, "stdout") })
	streams.Go(func() { result.Stderr = s.collect(r.stderr, r.tempDir, "stderr") })

	state := r.tree.Wait()
	result.ExitCode, result.Signal = state.ExitCode(), signalName(state)
	result.Hint = s.processes.limitHint(r.tree)
	closeAll(r.stdin)
	r.stdout.EndAfterBuffered()
	r.stderr.EndAfterBuffered()
	streams.Wait()
	if !s.linger(r) {
		result.Hint = cmp.Or(result.Hint, tooManyLinger)
	}
	return result
}

func (s *Sandbox) collect(stream io.Reader, dir, name string) Output {
	c := capture{store: &s.outputs, dir: dir, name: name}
	// Most commands print little, and CopyN's buffer is no larger than it needs.
	if _, err := io.CopyN(&c, stream, 2<<10); err == nil {
		_, _ = io.Copy(&c, stream)
	}
	return c.finish()
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // safe on nil, and on a closed file
	}
}

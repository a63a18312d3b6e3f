// Troupe runs prompts on DeepSeek Harness runtimes, one at a time or by the file.
// Run "troupe help", or see docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
)

// The exit codes.
const (
	exitOK     = 0
	exitFailed = 1 // a job failed, or was not run
	exitUsage  = 2 // wrong usage or input: nothing was run
)

func main() {
	harnesstest.Main()
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr, notifySignals()))
}

// An app is what every command works with.
type app struct {
	stdin  io.Reader
	stdout io.Writer // made safe if it is a terminal, and otherwise exact
	stderr *console

	// draining ends at the first signal: start nothing more. A command's own
	// context ends at the second: cancel what is running.
	draining context.Context
	harness  atomic.Pointer[harness.Harness] // the local one, once there is one
}

// execute runs one command line, and returns its exit code.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer, signals <-chan os.Signal) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: newConsole(stderr)}
	if isTerminal(stdout) {
		a.stdout = newConsole(stdout)
	}
	ctx, stop := a.watch(signals)
	return a.unlessStalled(ctx, func() int {
		defer stop()
		return a.dispatch(ctx, args)
	})
}

func (a *app) dispatch(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:           "troupe",
		Short:         "Run prompts on supervised DeepSeek Harness runtimes",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(a), batchCommand(a), sessionsCommand(a))
	root.AddCommand(clusterCommands(a)...)
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	began := false
	onRun(root, func() { began = true })

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	a.stderr.notef("%v", err)
	if !began {
		a.stderr.printf("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	}
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailed
}

// onRun calls began once cobra has accepted the command line: its own errors have no type.
func onRun(cmd *cobra.Command, began func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			began()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		onRun(sub, began)
	}
}

// A usageError is the user's to fix, and gives exit code 2. Any other error gives 1.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// refusal blames err on the user's input, unless a signal cut the work short.
func (a *app) refusal(err error) error {
	if a.draining.Err() != nil {
		return errInterrupted
	}
	return usageError{err}
}

// splitAtDash separates a command's own arguments from the runtime's command after "--".
func splitAtDash(cmd *cobra.Command, args []string) (own, command []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// Troupe runs prompts on agents, one at a time or from a file.
// Run "troupe help", or see docs/runtimes.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/host"
	"github.com/troupe/troupe/internal/sandbox"
)

// The exit codes.
const (
	exitOK     = 0
	exitFailed = 1 // a job failed, or was not run
	exitUsage  = 2 // wrong usage or input: nothing was run
	exitChecks = 3 // every job ran, and some failed their check
)

func main() {
	harnesstest.Main()
	os.Exit(execute(os.Args[1:], os.Stdin, os.Stdout, os.Stderr, notifySignals()))
}

// An app holds the streams and state that all commands share.
type app struct {
	stdin  io.Reader
	stdout io.Writer // escapes control characters only if it is a terminal
	stderr *console

	// draining is cancelled by the first signal, after which no new run starts. A command's
	// own context is cancelled by the second signal, which cancels the runs in flight.
	draining context.Context
	harness  atomic.Pointer[harness.Harness] // nil until a local Harness is created
}

// execute runs one command line, and returns its exit code.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer, signals <-chan os.Signal) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: newConsole(stderr)}
	if isTerminal(stdout) {
		a.stdout = newConsole(stdout)
	}
	ctx, stop := a.watchSignals(signals)
	return a.runWithStallLimit(ctx, func() int {
		defer stop()
		return a.dispatch(ctx, args)
	})
}

func (a *app) dispatch(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:           "troupe",
		Short:         "Run prompts on Troupe's own agent loop, or on DeepSeek Harness",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(a), batchCommand(a), showResultsCommand(a), checkCommand(a), reportCommand(a), sessionsCommand(a), installCommand(a))
	root.AddCommand(clusterCommands(a)...)
	root.SetUsageTemplate(withGroupedFlags(root.UsageTemplate()))
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	began := false
	notifyOnRun(root, func() { began = true })

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	a.stderr.notef("%v", err)
	if advice := adviceFor(err); advice != "" {
		a.stderr.printf("%s", advice)
	}
	if !began {
		a.stderr.printf("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	}
	switch {
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, errChecksFailed):
		return exitChecks
	}
	return exitFailed
}

// adviceFor names the flag that mends an error of the library, which knows only its own settings.
func adviceFor(err error) string {
	switch {
	case errors.Is(err, sandbox.ErrCannotConfine):
		return "--no-sandbox runs commands unconfined."
	case errors.Is(err, host.ErrWorkingDir):
		return "--workspace moves the conversation."
	case errors.Is(err, host.ErrNeedsAgent):
		return "A flag such as --tools gives the turn an agent."
	}
	return ""
}

// version is the module's, which the go command takes from its tag or commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// notifyOnRun calls began once cobra has accepted the command line.
// Cobra's usage errors have no type, so this is the only way to tell them from a command's errors.
func notifyOnRun(cmd *cobra.Command, began func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			began()
			return run(cmd, args)
		}
	}
	for _, sub := range cmd.Commands() {
		notifyOnRun(sub, began)
	}
}

// A usageError is a mistake in the command line or the input, and gives exit code 2. Any other error gives 1.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// inputError returns err as a usage error, or errInterrupted if a signal has arrived.
func (a *app) inputError(err error) error {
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

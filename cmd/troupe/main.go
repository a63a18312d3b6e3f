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
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/harness/harnesstest"
	"github.com/troupe/troupe/internal/disk"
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
	// The heap starts so small that the collector would run twice before the first answer, and delay it by a tenth.
	usual := debug.SetGCPercent(400)
	time.AfterFunc(100*time.Millisecond, func() { debug.SetGCPercent(usual) })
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

	mu      sync.Mutex
	closers []func() error
}

// onExit has closeAll call closer, before it closes what was opened earlier.
func (a *app) onExit(closer func() error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closers = append(a.closers, closer)
}

// neverFails adapts a closer that has no result.
func neverFails(closer func()) func() error {
	return func() error {
		closer()
		return nil
	}
}

// closeAll closes what the command has opened. It runs when the command returns, and a command may call it sooner.
func (a *app) closeAll() (err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, closer := range slices.Backward(a.closers) {
		err = errors.Join(err, closer())
	}
	a.closers = nil
	return err
}

// execute runs one command line, and returns its exit code.
func execute(args []string, stdin io.Reader, stdout, stderr io.Writer, signals <-chan os.Signal) int {
	// If $PWD names a symlink, filepath.Abs takes ".." to another folder than the system does.
	_ = os.Setenv("PWD", disk.Real("."))
	a := &app{stdin: stdin, stdout: stdout, stderr: newConsole(stderr)}
	if isTerminal(stdout) {
		a.stdout = newConsole(stdout)
	}
	return a.runWithSignals(signals, func(ctx context.Context) int { return a.dispatch(ctx, args) })
}

func (a *app) dispatch(ctx context.Context, args []string) int {
	accepted := false // whether cobra accepted the command line; its errors have no type to tell them by
	root := &cobra.Command{
		Use:           "troupe",
		Short:         "Run AI agents on a prompt or a file of jobs, and score their work",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), checkValues(cmd.Flags()))
			accepted = err == nil
			return err
		},
	}
	root.AddCommand(runCommand(a), batchCommand(a), showCommand(a), checkCommand(a), reportCommand(a))
	root.AddCommand(sessionsCommand(a), installCommand(a), nodeCommand(a), statusCommand(a))
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Flags:\n{{.LocalFlags.FlagUsages", "{{groupFlags .LocalFlags", 1))
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if a.draining.Err() != nil && (errors.Is(err, context.Canceled) || errors.As(err, new(usageError))) {
		err = errInterrupted
	}
	if err = errors.Join(err, a.closeAll()); err == nil {
		return exitOK
	}
	a.stderr.notef("%v%s", err, adviceFor(err))
	switch {
	case !accepted:
		a.stderr.printf("See '%s --help'.", cmd.CommandPath())
		return exitUsage
	case errors.As(err, new(usageError)):
		return exitUsage
	case errors.Is(err, errChecksFailed):
		return exitChecks
	}
	return exitFailed
}

// adviceFor returns a further line for an error of the library, which cannot name the flag that fixes it.
func adviceFor(err error) string {
	switch {
	case errors.Is(err, sandbox.ErrCannotConfine):
		return "\n--no-sandbox runs commands unconfined."
	case errors.Is(err, host.ErrWorkingDir):
		return "\n--workspace moves the conversation."
	case errors.Is(err, host.ErrNeedsAgent):
		return "\nA flag such as --tools gives the turn an agent."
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

// A usageError is a mistake in the command line or the input, and gives exit code 2. Any other error gives 1.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

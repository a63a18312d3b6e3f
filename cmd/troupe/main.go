// Troupe runs prompts on agents, one at a time or from a file.
// Run "troupe help", or see docs/runtimes.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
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
		Short:         "Run prompts on Troupe's own agent loop, or on DeepSeek Harness",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), checkValues(cmd.Flags()))
			accepted = err == nil
			return err
		},
	}
	root.AddCommand(runCommand(a), batchCommand(a), showResultsCommand(a), checkCommand(a), reportCommand(a))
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

var errInterrupted = errors.New("interrupted")

// notifySignals catches the signals that would otherwise end the program before it has stopped its runtimes.
func notifySignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe becomes a write error
	return signals
}

// repeatWindow is how long further signals count as the first one. One act often sends several: timeout
// signals the process and then its group, and a wrapper script passes on a Ctrl-C that arrives anyway.
func repeatWindow(first os.Signal) time.Duration {
	if first == os.Interrupt {
		return 100 * time.Millisecond // shorter than a person takes to press Ctrl-C twice
	}
	return 250 * time.Millisecond
}

// stallGrace is longer than it takes to shut the runtimes down and to leave a cluster.
var stallGrace = 15 * time.Second

// runWithSignals returns command's exit code. The first signal cancels a.draining, and the second
// the command's context. Later ones do nothing, because the shutdown ladder is bounded and must finish.
func (a *app) runWithSignals(signals <-chan os.Signal, command func(context.Context) int) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	draining, drain := context.WithCancelCause(ctx)
	defer drain(nil)
	a.draining = draining
	done := make(chan int, 1)
	go func() { done <- command(ctx) }()

	var repeatsEnd, stalled <-chan time.Time
	for {
		select {
		case code := <-done:
			return code
		case received := <-signals:
			switch {
			case draining.Err() == nil:
				drain(errInterrupted)
				repeatsEnd = time.After(repeatWindow(received))
			case received == syscall.SIGHUP: // a terminal that closes sends one, and its shell another at any time
			case repeatsEnd == nil && ctx.Err() == nil:
				cancel(errInterrupted)
				stalled = time.After(stallGrace)
				go a.stderr.notef("cancelling") // on a goroutine, since stderr may be blocked
			}
		case <-repeatsEnd:
			repeatsEnd = nil
			go a.stderr.notef("finishing what is running; Ctrl-C again cancels it")
		case <-stalled: // the command must be blocked on output that nobody reads
			closing, stop := context.WithTimeout(context.Background(), time.Minute) // closing may block on logging too
			_, _ = interruptibly(closing, func() (any, error) { return nil, a.closeAll() })
			stop()
			return exitFailed
		}
	}
}

// interruptibly calls blocking, a read or write that cannot be cancelled, on another goroutine.
// If ctx ends first, it returns without waiting for that goroutine.
func interruptibly[T any](ctx context.Context, blocking func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = blocking()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

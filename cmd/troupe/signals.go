package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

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
// the command's context. Later ones do nothing, because stopping the runtimes takes a bounded time and must finish.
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

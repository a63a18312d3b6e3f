package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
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

// watchSignals cancels a.draining at the first signal, and ctx at the second. Later ones
// do nothing, because the shutdown ladder is bounded and must finish.
func (a *app) watchSignals(signals <-chan os.Signal) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	draining, drain := context.WithCancelCause(ctx)
	a.draining = draining

	var watcher sync.WaitGroup
	note := func(text string) { watcher.Go(func() { a.stderr.notef("%s", text) }) } // stderr may be stalled
	watcher.Go(func() {
		first := nextSignal(ctx, signals)
		if first == nil {
			return
		}
		drain(errInterrupted)
		window, closeWindow := context.WithTimeout(ctx, repeatWindow(first))
		defer closeWindow()
		for nextSignal(window, signals) != nil {
			continue
		}
		if ctx.Err() != nil {
			return
		}
		note("finishing what is running; Ctrl-C again cancels it") // only now, so that it is true

		second := nextSignal(ctx, signals)
		for second == syscall.SIGHUP { // a terminal that closes sends one, and its shell another at any time
			second = nextSignal(ctx, signals)
		}
		if second != nil {
			cancel(errInterrupted)
			note("cancelling")
		}
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
	}
}

// nextSignal returns nil if ctx ends first.
func nextSignal(ctx context.Context, signals <-chan os.Signal) os.Signal {
	select {
	case received := <-signals:
		return received
	case <-ctx.Done():
		return nil
	}
}

// stallGrace is longer than it takes to shut the runtimes down and to leave a cluster.
var stallGrace = 15 * time.Second

// runWithStallLimit returns command's exit code. If command is still running stallGrace after ctx
// ends, it must be blocked on output that nobody reads, so this closes the runtimes and returns without it.
func (a *app) runWithStallLimit(ctx context.Context, command func() int) int {
	code := make(chan int, 1)
	go func() { code <- command() }()
	select {
	case c := <-code:
		return c
	case <-ctx.Done():
	}
	select {
	case c := <-code:
		return c
	case <-time.After(stallGrace):
	}
	closing, cancel := context.WithTimeout(context.Background(), time.Minute) // closing may block on logging to stderr
	defer cancel()
	_, _ = interruptibly(closing, func() (any, error) { return nil, a.closeAll() })
	return exitFailed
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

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

// notifySignals catches what would end the program before it has ended its runtimes.
func notifySignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe becomes a write error
	return signals
}

// watch ends a.draining at the first signal, and ctx at the second. Later ones
// do nothing, because the shutdown ladder is bounded and must finish.
func (a *app) watch(signals <-chan os.Signal) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	draining, drain := context.WithCancelCause(ctx)
	a.draining = draining

	var watcher sync.WaitGroup
	watcher.Go(func() {
		for _, step := range []struct {
			end  context.CancelCauseFunc
			note string
		}{
			{drain, "finishing what is running; Ctrl-C again cancels it"},
			{cancel, "cancelling"},
		} {
			select {
			case <-signals:
				step.end(errInterrupted)
				watcher.Go(func() { a.stderr.notef("%s", step.note) }) // stderr may be stalled
			case <-ctx.Done():
				return
			}
		}
	})
	return ctx, func() {
		cancel(nil)
		watcher.Wait()
	}
}

// stallGrace outlasts the shutdown ladder, and a node's leaving.
var stallGrace = 15 * time.Second

// unlessStalled returns command's exit code. If that is long in coming after ctx
// has ended, its output is not being read: the runtimes are then ended without it.
func (a *app) unlessStalled(ctx context.Context, command func() int) int {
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
	if h := a.harness.Load(); h != nil {
		patience, cancel := context.WithTimeout(context.Background(), time.Minute) // its log may be stalled too
		defer cancel()
		_, _ = interruptibly(patience, func() (any, error) { return nil, h.Close() })
	}
	return exitFailed
}

// interruptibly waits for a read or write that nothing can interrupt, and leaves it behind if ctx ends.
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

package main

import (
	"context"
	"io"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/internal/must"
)

func TestOneActThatSendsSeveralSignalsOnlyDrains(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		first, second os.Signal
		gap           time.Duration
		cancels       bool
	}{
		"timeout":                         {syscall.SIGTERM, syscall.SIGTERM, 0, false},
		"timeout on a busy machine":       {syscall.SIGTERM, syscall.SIGTERM, 200 * ms, false},
		"a wrapper that passes on Ctrl-C": {os.Interrupt, os.Interrupt, 20 * ms, false},
		"a wrapper that traps Ctrl-C":     {os.Interrupt, syscall.SIGTERM, 20 * ms, false},
		"the end of a login session":      {syscall.SIGHUP, syscall.SIGTERM, ms, false},
		"a terminal, and later its shell": {syscall.SIGHUP, syscall.SIGHUP, time.Minute, false},
		"a quick second Ctrl-C":           {os.Interrupt, os.Interrupt, 150 * ms, true},
		"a second kill":                   {syscall.SIGTERM, syscall.SIGTERM, 300 * ms, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, signals := &app{stderr: newConsole(io.Discard)}, make(chan os.Signal)
				started, finish := make(chan context.Context), make(chan int)
				go a.runWithSignals(signals, func(ctx context.Context) int {
					started <- ctx
					return <-finish
				})
				defer close(finish)
				ctx := <-started
				signals <- c.first
				synctest.Wait()
				must.True(t, a.draining.Err() != nil, "the first signal drains at once")
				time.Sleep(c.gap)
				signals <- c.second
				synctest.Wait()
				must.Equal(t, ctx.Err() != nil, c.cancels)
			})
		})
	}
}

package supervisor

import "time"

// A Rung is one way to end a process.
type Rung string

// The rungs, gentlest first.
const (
	Shutdown Rung = "shutdown" // the protocol's request
	EOF      Rung = "eof"      // closing stdin
	Term     Rung = "sigterm"
	Kill     Rung = "sigkill"
)

// KillGrace bounds the wait after [Kill]. Only a process stuck in the kernel outlasts it.
const KillGrace = 10 * time.Second

// A Step is a rung, and how long it is given to work.
type Step struct {
	Rung  Rung
	Grace time.Duration
}

// Ladder returns the steps for the operating system goos. Windows has no SIGTERM.
func Ladder(goos string, shutdown, eof, term time.Duration) []Step {
	steps := []Step{{Shutdown, shutdown}, {EOF, eof}}
	if goos != "windows" {
		steps = append(steps, Step{Term, term})
	}
	return append(steps, Step{Kill, KillGrace})
}

package supervisor

import "time"

// A Rung is one way to end a process.
type Rung string

// The rungs, gentlest first.
const (
	Shutdown Rung = "shutdown" // send the protocol's shutdown request
	EOF      Rung = "eof"      // close stdin
	Term     Rung = "sigterm"
	Kill     Rung = "sigkill"
)

// KillGrace bounds the wait after [Kill]. Only a process stuck in the kernel outlasts it.
const KillGrace = 10 * time.Second

// An Event is something that a [Ladder] reacts to.
type Event int

// The events.
const (
	// StopWanted means that the process should be ended.
	StopWanted Event = iota
	// PipeClosed means that the process closed its stdin or its stdout.
	PipeClosed
	// GraceOver means that the last step's Grace has passed.
	GraceOver
	// ShutdownRefused means that the process answered the shutdown request with an error.
	ShutdownRefused
	// Exited means that the process has exited.
	Exited
)

// A Step is what to do after an event. The zero Step means nothing.
type Step struct {
	// Rung, if set, is to be applied now.
	Rung Rung
	// Grace, if set, is when to report [GraceOver]. It replaces any earlier Grace.
	Grace time.Duration
	// Stuck means that the process has outlived SIGKILL, and waiting longer is useless.
	Stuck bool
}

// A Ladder is the state machine that ends one process.
type Ladder struct {
	state ladderState
	steps []Step // those not taken yet
	rung  Rung
}

type ladderState int

const (
	ladderUnused ladderState = iota
	ladderInUse
	ladderFinished
)

// NewLadder returns a Ladder that gives the first three rungs these graces.
// The operating system goos matters because Windows has no SIGTERM.
func NewLadder(goos string, shutdown, eof, term time.Duration) *Ladder {
	steps := []Step{{Rung: Shutdown, Grace: shutdown}, {Rung: EOF, Grace: eof}}
	if goos != "windows" {
		steps = append(steps, Step{Rung: Term, Grace: term})
	}
	return &Ladder{steps: append(steps, Step{Rung: Kill, Grace: KillGrace})}
}

// Rung returns the last rung that was applied, or "" if there was none.
func (l *Ladder) Rung() Rung { return l.rung }

// Next returns what to do after event. Events may come in any order, and more than once.
func (l *Ladder) Next(event Event) Step {
	switch {
	case event == Exited:
		l.state = ladderFinished
	case l.state == ladderUnused && event == PipeClosed:
		// A closed pipe is usually the first sign of a crash. Waiting a moment
		// keeps that exit from being reported as the work of the first rung.
		l.state = ladderInUse
		return Step{Grace: max(l.steps[0].Grace/4, time.Nanosecond)}
	case l.state == ladderUnused && event == StopWanted,
		l.state == ladderInUse && event == GraceOver,
		l.state == ladderInUse && event == ShutdownRefused && l.rung == Shutdown:
		return l.escalate()
	}
	return Step{}
}

func (l *Ladder) escalate() Step {
	if len(l.steps) == 0 {
		l.state = ladderFinished
		return Step{Stuck: true}
	}
	step := l.steps[0]
	l.state, l.steps, l.rung = ladderInUse, l.steps[1:], step.Rung
	return step
}

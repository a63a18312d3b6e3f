package actors

type sessionState int

const (
	// Without a run:
	sessionIdle sessionState = iota
	sessionClosing
	sessionDone

	// With a run:
	sessionOpening
	sessionRunning
	sessionFlushing // the answer waits until its turn is stored
	sessionStopping // the run has its answer, and the runtime is stopping the turn
)

// sessionTransitions lists the states that can follow each state.
var sessionTransitions = [...][]sessionState{
	sessionIdle:     {sessionOpening, sessionClosing},
	sessionClosing:  {sessionDone, sessionIdle},
	sessionOpening:  {sessionRunning, sessionStopping, sessionIdle},
	sessionRunning:  {sessionFlushing, sessionStopping, sessionIdle},
	sessionFlushing: {sessionStopping, sessionIdle},
	sessionStopping: {sessionIdle},
}

package actors

type sessionState int

const (
	// Without a run:
	sessionNew       sessionState = iota // this process has not claimed it
	sessionUnopened                      // claimed, but the process is not known to have it
	sessionIdle                          // the process has it, with its history
	sessionCancelled                     // the process has it, but must load its history again
	sessionClosing
	sessionDone

	// With a run:
	sessionOpening
	sessionRunning
	sessionFlushing // the answer waits until its turn is stored
	sessionStopping // the run has its answer, and the process is stopping the turn
)

// sessionTransitions lists the states that can follow each state.
var sessionTransitions = map[sessionState][]sessionState{
	sessionNew:       {sessionOpening, sessionRunning, sessionClosing},
	sessionUnopened:  {sessionOpening, sessionClosing},
	sessionIdle:      {sessionOpening, sessionRunning, sessionClosing},
	sessionCancelled: {sessionOpening, sessionClosing},
	sessionClosing:   {sessionDone, sessionUnopened},
	sessionOpening:   {sessionRunning, sessionStopping, sessionIdle, sessionUnopened, sessionNew},
	sessionRunning:   {sessionFlushing, sessionStopping, sessionIdle},
	sessionFlushing:  {sessionIdle},
	sessionStopping:  {sessionCancelled, sessionIdle},
}

package harness

import "github.com/troupe/troupe/messages"

// Errors for errors.Is. A feature that the runtime lacks gives errors.ErrUnsupported.
var (
	// ErrClosed means that Close or Shutdown was called.
	ErrClosed = messages.ErrClosed
	// ErrSessionLost means that a session's history is gone, or cannot be resumed on this runtime.
	ErrSessionLost = messages.ErrSessionLost
	// ErrSessionLocked means that another live runtime writes the session's log.
	ErrSessionLocked = messages.ErrSessionLocked
	// ErrTryAgain means that the store failed, a session could not be opened just now,
	// or a cluster's node is unwell. A session's earlier turns are not lost.
	ErrTryAgain = messages.ErrTryAgain
	// ErrNoRun means that no run was under way to read a steering message.
	ErrNoRun = messages.ErrNoRun
	// ErrSuspend is what OnApproval or OnQuestion returns to have a submitted run wait
	// for a person: see [RunHandle.Decide]. In any other run it is a refusal, as any error is.
	ErrSuspend = messages.ErrSuspend
	// ErrUnknownRun means that a conversation has no submitted run with that id.
	ErrUnknownRun = messages.ErrUnknownRun
	// ErrOverloaded means that the queue of waiting runs is full.
	ErrOverloaded = messages.ErrOverloaded
	// ErrInvalid means that no runtime could serve the input.
	ErrInvalid = messages.ErrInvalid
	// ErrUnresponsive means that a runtime froze, and was ended.
	ErrUnresponsive = messages.ErrUnresponsive
	// ErrNotSent comes with a run's error when its prompt certainly reached no
	// runtime. Without it, the prompt may have run.
	ErrNotSent = messages.ErrNotSent

	// These say why a model call failed. Each comes as a [*TurnError].

	// ErrAuth means that the model's server refused the key, or that there is none.
	ErrAuth = messages.ErrAuth
	// ErrNoBalance means that the account at the model's server has run out of money or quota.
	ErrNoBalance = messages.ErrNoBalance
	// ErrRateLimited means that the model's server answered 429 for longer than Endpoint.MaxWait.
	ErrRateLimited = messages.ErrRateLimited
	// ErrContextOverflow means that the prompt does not fit the model's context window.
	ErrContextOverflow = messages.ErrContextOverflow
	// ErrContentFiltered means that the provider's filter refused the input, or stopped the reply.
	ErrContentFiltered = messages.ErrContentFiltered
	// ErrInvalidAnswer means that the model kept failing to give a value that passes the run's schema.
	ErrInvalidAnswer = messages.ErrInvalidAnswer
)

// ErrorKind names err's kind with a stable word, for labels and reports, such as
// "deadline", "session_lost" or "turn". It is "ok" for nil, and "other" for an
// error that is not Troupe's. docs/operations.md lists them all.
func ErrorKind(err error) string { return messages.ErrorKind(err) }

// A LaunchError means that the runtime's command could not be executed. It is [messages.LaunchError].
//
//	Command string
//	Err     error // the operating system's reason, which Unwrap returns
type LaunchError = messages.LaunchError

// A TransportClosedError means that the runtime's process has ended. It is [messages.TransportClosedError].
//
//	ExitCode int    // -1 if a signal ended it
//	Signal   string // such as "killed"
//	Stderr   string // its last lines, which LogValue leaves out
//	Cause    error  // why Troupe ended it, if it did; Unwrap returns this
type TransportClosedError = messages.TransportClosedError

// A RequestTimeoutError means that a response, or a prompt's receipt, did not
// come in time. It is [messages.RequestTimeoutError].
//
//	Method  string
//	Timeout time.Duration
//	Stderr  string // its last lines, which LogValue leaves out
type RequestTimeoutError = messages.RequestTimeoutError

// A ProtocolError means that the runtime sent something that the protocol forbids. It is [messages.ProtocolError].
//
//	Reason  string
//	Payload json.RawMessage // what it sent, if that helps
type ProtocolError = messages.ProtocolError

// An RPCError is an error response. A handler may return one to choose the code. It is [messages.RPCError].
//
//	Code    int
//	Message string
//	Data    json.RawMessage
type RPCError = messages.RPCError

// A TurnError means that a run's last turn did not complete. It is [messages.TurnError].
//
//	Kind          string // "error", "max-tokens", "aborted", "blocked" or "interrupted"
//	Code, Message string // for the Kind "error"
//	Status        int    // the model's HTTP status, if there was one
//
// By its Is method it may also match [ErrAuth], [ErrNoBalance], [ErrRateLimited], [ErrContextOverflow], [ErrContentFiltered] or [ErrInvalidAnswer].
type TurnError = messages.TurnError

// A LimitError means that one of the [Limits], or a token budget, was passed. It is [messages.LimitError].
//
//	Limit string // the setting's name, such as "Limits.FrameBytes" or "TokenBudget"
//	Max   int
type LimitError = messages.LimitError

// A PanicError is a recovered panic: of an observer, a filter or an actor. It is [messages.PanicError].
//
//	Value any
//	Stack string
type PanicError = messages.PanicError

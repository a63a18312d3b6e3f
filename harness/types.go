package harness

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

type (
	// Usage counts tokens.
	Usage = wire.Usage
	// Notification is a message from the runtime.
	Notification = wire.Notification
	// Event is one entry of a session's log, with accessors for the common types.
	Event = wire.Event
	// Block is one part of a prompt: see [Text], [Image] and [RawBlock].
	Block = wire.Block
	// ServerInfo is a runtime's name, version and announced capabilities.
	ServerInfo = wire.InitializeResult

	// Approval asks whether a tool may run.
	Approval = wire.Approval
	// Question is one thing that the agent asks its user.
	Question = wire.Question
	// Answer replies to a Question.
	Answer = wire.Answer

	// Stats is a snapshot of a pool.
	Stats = messages.Stats
	// RuntimeStats is a snapshot of one runtime.
	RuntimeStats = messages.RuntimeStats
	// LifecycleEvent is one step in a runtime's life.
	LifecycleEvent = messages.LifecycleEvent
)

// Errors for errors.As.
type (
	// LaunchError means that the runtime's command could not be executed.
	LaunchError = messages.LaunchError
	// TransportClosedError means that the process ended. It has ExitCode, Signal and Stderr.
	TransportClosedError = messages.TransportClosedError
	// RequestTimeoutError means that a response or a receipt did not come in time.
	RequestTimeoutError = messages.RequestTimeoutError
	// ProtocolError means that the runtime sent something that the protocol forbids.
	ProtocolError = messages.ProtocolError
	// RPCError is an error response, with its Code, Message and Data.
	RPCError = messages.RPCError
	// TurnError means that the last turn did not complete. It has Kind, Code, Status and Message.
	TurnError = messages.TurnError
	// LimitError means that one of the [Limits], or a token budget, was passed.
	LimitError = messages.LimitError
	// PanicError is a recovered panic.
	PanicError = messages.PanicError
)

// Errors for errors.Is. A feature that the runtime lacks gives errors.ErrUnsupported.
var (
	// ErrClosed means that Close or Shutdown was called.
	ErrClosed = messages.ErrClosed
	// ErrSessionLost means that a session's history is out of reach.
	ErrSessionLost = messages.ErrSessionLost
	// ErrSessionLocked means that another live runtime writes the session's log.
	ErrSessionLocked = messages.ErrSessionLocked
	// ErrTryAgain means that a session could not be opened just now. Its history is not lost.
	ErrTryAgain = messages.ErrTryAgain
	// ErrOverloaded means that the queue of waiting runs is full.
	ErrOverloaded = messages.ErrOverloaded
	// ErrInvalid means that no runtime could serve the input.
	ErrInvalid = messages.ErrInvalid
	// ErrUnresponsive means that a runtime froze, and was ended.
	ErrUnresponsive = messages.ErrUnresponsive
	// ErrNotSent comes with a run's error when its prompt certainly reached no
	// runtime. Without it, the prompt may have run.
	ErrNotSent = messages.ErrNotSent
)

// Text returns a text block.
func Text(text string) Block { return wire.Text(text) }

// Image returns a block that holds a PNG, JPEG, WebP or GIF file.
func Image(mimeType string, data []byte) Block { return wire.Image(mimeType, data) }

// RawBlock returns a block given as JSON: an object with a "type".
func RawBlock(raw []byte) Block { return wire.RawBlock(raw) }

// ErrorKind names err's kind with a stable word, for labels and reports.
func ErrorKind(err error) string { return messages.ErrorKind(err) }

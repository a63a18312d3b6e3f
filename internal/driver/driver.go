// Package driver is the interface between the actors and a runtime. The actors decide when
// things happen, and supervise. A driver knows what its kind of runtime needs for each.
//
// A runtime's events come back to the actors as notifications.
package driver

import (
	"context"
	"time"

	"github.com/troupe/troupe/internal/proc"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A Factory makes the drivers of one Pool's runtimes, and has what they share. It is safe for concurrent use.
type Factory interface {
	// New returns the driver for one life of a runtime. With noHandshake, a harness.Client sends the requests.
	New(noHandshake bool) (Runtime, error)
	// Handler returns what answers a process's request when its run has no handler for it, or nil.
	Handler(method string) messages.Handler
	ModelStats() messages.ModelStats
	CloseIdleConnections()
}

// A Runtime is one life of a runtime. It is safe for concurrent use.
type Runtime interface {
	// Command returns the process to start, or nil if the runtime is in the host's own.
	Command() *proc.Spec
	// Start does the handshake, and checks that the runtime can serve the Config.
	Start(ctx context.Context, conn Conn) error
	// Capabilities returns what the runtime has said or shown that it can do.
	Capabilities() wire.Capabilities
	// Session returns a session that has yet to be opened. It does not wait.
	Session(id string) Session
	// Stored answers a request about the conversations that the runtime stores itself.
	Stored(ctx context.Context, query messages.StoreQuery) (messages.StoreReply, error)
	// Close frees what is held for the runtime, once its process has ended. It ends one that has no process.
	Close()
}

// A Session is a conversation, or the session of a one-shot run. Its methods are called one at a time.
type Session interface {
	// Open readies the session for a run: it locks, resumes or moves it, as the run needs.
	// It may raise run.History, whether it succeeds or not.
	Open(ctx context.Context, run *Run) (Turn, error)
	// IsOpen reports whether the runtime has the session.
	IsOpen() bool
	// Close ends the session's work and frees it. After an error the runtime may still have it.
	Close(ctx context.Context) error
	// Abort stops a turn that nobody follows any more. It does not wait.
	Abort()
}

// A Turn is one run on an open session. Only the methods with a context wait, and Prompt does not.
type Turn interface {
	// Prompt sends the prompt, and later calls accepted once, from any goroutine.
	Prompt(ctx context.Context, accepted func(messageID string, err error))
	// Withdraw reports whether the runtime never got the prompt. If so, it never will.
	Withdraw() bool
	// Steer adds a message to the turn. It may overlap with the other methods.
	Steer(ctx context.Context, text string) error

	// Spend counts a model call that the runtime reports. An error fails the run.
	Spend(provider string, usage wire.Usage) error
	// Usage returns what the run has used so far.
	Usage() wire.Usage
	// Err returns the error that the end of the root's last turn stands for, or nil.
	Err(end wire.TurnEnd) error

	// Flush waits until the finished turn is stored.
	Flush(ctx context.Context) error
	// Cancel stops the turn's work.
	Cancel(ctx context.Context) error
	// Release frees what the run held. It is the last call.
	Release()
}

// A Run is what a Session is opened for.
type Run struct {
	*messages.Run
	// Context is the caller's, and is never nil.
	Context context.Context
	// Work has the caller's values, and ends when the run has failed or its session is closed.
	Work    context.Context
	History History
}

// A History says how much a conversation has to lose.
type History int

// The histories, from least to most.
const (
	HistoryNone     History = iota
	HistoryPrompted         // a prompt may have reached a runtime
	HistoryAnswered         // a turn has ended, so a log must exist
)

// A Conn reaches a runtime's process, if it has one, and the actors that follow it. It is safe for concurrent use.
type Conn interface {
	// Call sends a request and waits for its result.
	Call(ctx context.Context, method string, params any) ([]byte, error)
	// Send sends a request, and later calls done once, from any goroutine.
	Send(ctx context.Context, method string, params any, done func([]byte, error)) Request
	// Timeout returns how long a request may take.
	Timeout(method string) time.Duration
	// Notify hands the actors notifications, as if the process had sent them. It does not wait.
	Notify(notifications ...wire.Frame)
	// Subscribed reports whether anybody has subscribed to the runtime's notifications.
	Subscribed() bool
	// Context ends when the process is no longer served. Its cause says why.
	Context() context.Context
}

// A Request is one that was given to [Conn.Send].
type Request interface {
	// Withdraw reports whether no byte of the request was written. If so, none will be.
	Withdraw() bool
	// Forget stops waiting for the response.
	Forget()
}

// A Writer is a [Turn] whose tools can write files. If they may have, even a one-shot run is flushed
// before it is answered, so that the runtime can undo what they left in .git. The method does not block.
type Writer interface{ MayHaveWritten() bool }

// A TryCloser is a [Session] that can often be closed without waiting. TryClose reports whether it was, and otherwise does nothing.
type TryCloser interface{ TryClose() bool }

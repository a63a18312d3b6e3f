package messages

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"
)

// Errors for errors.Is.
var (
	// ErrClosed means that Close or Shutdown was called.
	ErrClosed = errors.New("closed")
	// ErrSessionLost means that a session's history is gone, or cannot be resumed on this runtime.
	ErrSessionLost = errors.New("session lost")
	// ErrSessionLocked means that another live runtime writes the session's log.
	ErrSessionLocked = errors.New("session is open in another runtime")
	// ErrTryAgain means that the store failed, a session could not be opened just now,
	// or a cluster's node is unwell. A session's earlier turns are not lost.
	ErrTryAgain = errors.New("try again")
	// ErrOverloaded means that the queue of waiting runs is full.
	ErrOverloaded = errors.New("overloaded")
	// ErrInvalid means that no runtime could serve the input.
	ErrInvalid = errors.New("invalid input")
	// ErrUnresponsive means that a runtime did not answer the liveness probe.
	ErrUnresponsive = errors.New("runtime did not answer the liveness probe")
	// ErrNotSent comes with a run's error when its prompt certainly reached no
	// runtime. Without it, the prompt may have run.
	ErrNotSent = errors.New("prompt not sent")

	// ErrAuth means that the model's server refused the key, or that there is none.
	ErrAuth = errors.New("the API key is missing or refused")
	// ErrNoBalance means that the account at the model's server has run out of money or quota.
	ErrNoBalance = errors.New("the account has no balance")
	// ErrRateLimited means that the model's server answered 429 for longer than Endpoint.MaxWait.
	ErrRateLimited = errors.New("rate limited")
	// ErrContextOverflow means that the prompt does not fit the model's context window.
	ErrContextOverflow = errors.New("the context window is exceeded")
	// ErrContentFiltered means that the provider's filter refused the input, or stopped the reply.
	ErrContentFiltered = errors.New("refused by a content filter")
	// ErrInvalidAnswer means that the model kept failing to give a value that passes the run's schema.
	ErrInvalidAnswer = errors.New("no valid answer")
	// ErrNoRun means that a steering message came too late, or too early: no run will read it.
	ErrNoRun = errors.New("no run is under way")

	// ErrNodeLost is cluster.ErrNodeLost.
	ErrNodeLost = errors.New("node lost")
	// ErrClusterUnavailable is cluster.ErrUnavailable.
	ErrClusterUnavailable = errors.New("cluster unavailable")
)

// NotSent marks err with [ErrNotSent].
func NotSent(err error) error { return notSentError{err} }

// WithoutNotSent returns the error that [NotSent] has marked, or else err.
func WithoutNotSent(err error) error {
	if marked, ok := errors.AsType[notSentError](err); ok {
		return marked.cause
	}
	return err
}

type notSentError struct{ cause error }

func (e notSentError) Error() string   { return fmt.Sprintf("%v (%v)", e.cause, ErrNotSent) }
func (e notSentError) Unwrap() []error { return []error{e.cause, ErrNotSent} }

// A LaunchError means that the runtime's command could not be executed.
type LaunchError struct {
	Command string
	Err     error `json:"-"`
}

func (e *LaunchError) Error() string {
	return fmt.Sprintf("cannot launch runtime %q: %v", e.Command, e.Err)
}

// Unwrap returns the operating system's reason.
func (e *LaunchError) Unwrap() error { return e.Err }

// A TransportClosedError means that the runtime's process has ended.
type TransportClosedError struct {
	ExitCode int    // -1 if a signal ended it
	Signal   string // such as "killed"; empty if it exited
	Stderr   string // the last lines
	// Cause is why Troupe ended the process, or nil if it ended by itself.
	Cause error `json:"-"`
}

func (e *TransportClosedError) Error() string { return withStderr(e.summary(), e.Stderr) }

// Unwrap returns Cause.
func (e *TransportClosedError) Unwrap() error { return e.Cause }

// LogValue leaves out stderr, which may quote a prompt.
func (e *TransportClosedError) LogValue() slog.Value { return slog.StringValue(e.summary()) }

func (e *TransportClosedError) summary() string {
	end := fmt.Sprintf("runtime exited with code %d", e.ExitCode)
	if e.Signal != "" {
		end = "runtime ended by signal: " + e.Signal
	}
	if e.Cause != nil {
		return fmt.Sprintf("%v; %s", e.Cause, end)
	}
	return end
}

// A RequestTimeoutError means that a response, or a prompt's receipt, did not come in time.
type RequestTimeoutError struct {
	Method  string
	Timeout time.Duration
	Stderr  string // the last lines
}

func (e *RequestTimeoutError) Error() string { return withStderr(e.summary(), e.Stderr) }

// LogValue leaves out stderr, which may quote a prompt.
func (e *RequestTimeoutError) LogValue() slog.Value { return slog.StringValue(e.summary()) }

func (e *RequestTimeoutError) summary() string {
	return fmt.Sprintf("%s timed out after %v", e.Method, e.Timeout)
}

func withStderr(summary, stderr string) string {
	if stderr = strings.TrimSpace(stderr); stderr == "" {
		return summary
	}
	return summary + "; stderr:\n" + stderr
}

// A ProtocolError means that the runtime sent something that the protocol forbids.
type ProtocolError struct {
	Reason  string
	Payload json.RawMessage `json:",omitempty"` // what it sent, if that helps
}

func (e *ProtocolError) Error() string { return "protocol error: " + e.Reason }

// An RPCError is an error response. A request handler may return one to choose the code.
type RPCError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *RPCError) Error() string { return fmt.Sprintf("runtime error %d: %s", e.Code, e.Message) }

// A TurnError means that a run's last turn did not complete.
type TurnError struct {
	// Kind is "error", "max-tokens", "aborted", "blocked" or "interrupted".
	Kind string
	// Code, Status (HTTP) and Message describe a Kind of "error".
	Code    string
	Status  int
	Message string
}

// The values of TurnError.Code for a model call that failed. They are the same on every runtime.
const (
	CodeAuth            = "AUTH"
	CodeNoKey           = "MISSING_CREDENTIAL"
	CodeNoBalance       = "QUOTA"
	CodeRateLimit       = "RATE_LIMIT"
	CodeContextOverflow = "CONTEXT_WINDOW_EXCEEDED"
	CodeContentFilter   = "CONTENT_FILTER"
	CodeInvalidRequest  = "INVALID_REQUEST"
	CodeServer          = "SERVER"
	CodeTransport       = "TRANSPORT"
	CodeTimeout         = "TIMEOUT"
	CodeStreamClosed    = "STREAM_CLOSED"
	CodeMalformed       = "MALFORMED_RESPONSE"
	CodeEmpty           = "EMPTY_RESPONSE"
)

// CodeLoop is the TurnError.Code of a run whose model kept repeating a call that fails.
const CodeLoop = "LOOP"

// CodeRejected is the TurnError.Code of a run whose [ModelHook] has returned an error of its own.
const CodeRejected = "REJECTED"

// CodeInvalidAnswer is the TurnError.Code of [ErrInvalidAnswer].
const CodeInvalidAnswer = "INVALID_ANSWER"

// Is makes e match [ErrAuth], [ErrNoBalance], [ErrRateLimited], [ErrContextOverflow], [ErrContentFiltered] or [ErrInvalidAnswer], by its Code.
func (e *TurnError) Is(target error) bool {
	switch {
	case e.Code == CodeNoBalance || e.Status == http.StatusPaymentRequired:
		return target == ErrNoBalance
	case e.Code == CodeAuth || e.Code == CodeNoKey:
		return target == ErrAuth
	case e.Code == CodeInvalidAnswer:
		return target == ErrInvalidAnswer
	case e.Code == CodeContentFilter:
		return target == ErrContentFiltered
	case e.Code == CodeRateLimit:
		return target == ErrRateLimited
	}
	return e.Code == CodeContextOverflow && target == ErrContextOverflow
}

func (e *TurnError) Error() string {
	text := "turn ended with " + e.Kind
	if e.Code != "" {
		text += " " + e.Code
	}
	if e.Status != 0 {
		text += fmt.Sprintf(" (HTTP %d)", e.Status)
	}
	if e.Message != "" {
		text += ": " + e.Message
	}
	return text
}

// A LimitError means that a configured limit was passed.
type LimitError struct {
	Limit string // the setting's name, such as "Limits.FrameBytes" or "TokenBudget"
	Max   int
}

func (e *LimitError) Error() string { return fmt.Sprintf("over the limit: %s is %d", e.Limit, e.Max) }

// A PanicError is a recovered panic: of an observer, a filter or an actor.
type PanicError struct {
	Value any `json:"-"`
	Stack string
}

func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

package actors

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// Runtimes give every error the same code, so Troupe has to match their text.
// All such matching is in this file.

// A dialect is what one process can do. It is safe for concurrent use.
type dialect struct {
	canCancel, canClose, canFlush bool
	hosted                        bool // it leaves its model calls to the host
	// resume is supportUnknown, supportPresent or supportAbsent. Stock runtimes announce nothing, so it is learned from the first attempt.
	resume atomic.Int32
}

const (
	supportUnknown = iota
	supportPresent
	supportAbsent
)

func newDialect(announced wire.Capabilities) *dialect {
	d := &dialect{canCancel: announced.Cancel, canClose: announced.Close, canFlush: announced.Flush, hosted: announced.Hosted}
	if announced.Resume {
		d.resume.Store(supportPresent)
	}
	return d
}

func (d *dialect) canResume() bool    { return d.resume.Load() == supportPresent }
func (d *dialect) cannotResume() bool { return d.resume.Load() == supportAbsent }

// check reports why this process could not serve a prompt as it asks.
func (d *dialect) check(prompt *messages.Prompt) error {
	if prompt.TokenBudget != nil && !d.canCancel {
		return unsupported("a token budget, as it cannot cancel a run")
	}
	if (prompt.Agent != nil || prompt.Answer != nil) && !d.hosted {
		return unsupported("an Agent or a typed answer")
	}
	for _, block := range prompt.Content {
		if d.hosted && block.Type() != "text" {
			return unsupported(fmt.Sprintf("a block of type %q", block.Type()))
		}
	}
	return nil
}

// A resumeOutcome is what a response to session/resume means.
type resumeOutcome int

const (
	resumed           resumeOutcome = iota
	resumeUnsupported               // the runtime has no such method
	resumeNoLog                     // it has no log of that session
	resumeImpossible                // it has a log that it will never resume
	resumeFailed                    // it may succeed later
	resumeUnanswered                // the request timed out, or the process ended
)

// unusableLog matches the messages that mean resumeImpossible. It is anchored
// because other messages quote a path, and so the session's id.
var unusableLog = regexp.MustCompile(`^(corrupt |empty or header-less |stored session |session ".*" (belongs to a subagent|contains |uses log format))`)

// readResume interprets the error, or nil, that session/resume gave, and learns from it.
func (d *dialect) readResume(err error) resumeOutcome {
	refusal, refused := errors.AsType[*messages.RPCError](err)
	switch {
	case isUnknownMethod(err):
		d.resume.Store(supportAbsent)
		return resumeUnsupported
	case err != nil && !refused:
		return resumeUnanswered
	}
	d.resume.Store(supportPresent)
	switch {
	case err == nil:
		return resumed
	case strings.HasSuffix(refusal.Message, "already open"): // by an earlier request that timed out
		return resumed
	case isNoLog(err):
		return resumeNoLog
	case unusableLog.MatchString(refusal.Message):
		return resumeImpossible
	}
	return resumeFailed
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*messages.RPCError](err)
	return ok
}

// isUnknownMethod reports whether err is how a runtime refuses a method that it lacks.
func isUnknownMethod(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && (refusal.Code == wire.CodeMethodNotFound ||
		strings.HasPrefix(refusal.Message, "unknown") && strings.Contains(refusal.Message, "method"))
}

// isNoLog reports whether err is how a runtime refuses a session that it cannot find.
func isNoLog(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && strings.Contains(refusal.Message, `session "`) && strings.Contains(refusal.Message, `" not found`)
}

// lacksTool reports whether err is how the bundled runtime refuses an agent that lists a tool which it does not have.
func lacksTool(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && strings.HasPrefix(refusal.Message, "unsupported: ")
}

// turnError returns the error that the end of a turn stands for, or nil if the turn completed.
func turnError(end wire.TurnEnd) error {
	if end.Kind == "completed" {
		return nil
	}
	err := &messages.TurnError{Kind: end.Kind, Code: end.Error.Code, Status: end.Error.Status, Message: end.Error.Message}
	if strings.Contains(err.Message, "id collision") { // a stock runtime found the log of an earlier process
		return fmt.Errorf("%w: %w", messages.ErrSessionLost, err)
	}
	return err
}

// blamesRuntime reports whether a run's error is the runtime's own fault, and not the model's or the caller's.
func blamesRuntime(err error) bool {
	if turn, ok := errors.AsType[*messages.TurnError](err); ok {
		return turn.Code == "UNKNOWN" // upstream's code for an exception that is not a model's
	}
	return isRefusal(err) || messages.ErrorKind(err) == "timeout"
}

func unsupported(what string) error {
	return fmt.Errorf("%w: this runtime cannot serve %s", errors.ErrUnsupported, what)
}

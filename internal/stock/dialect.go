package stock

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// Runtimes give every error the same code, so Troupe has to match their text.
// All such matching is in this file.

// A resumeOutcome is what a response to session/resume means.
type resumeOutcome int

const (
	resumed           resumeOutcome = iota
	resumeUnsupported               // the runtime has no such method
	resumeNoLog                     // it has no log of that session
	resumeBegun                     // an earlier request, which timed out, has opened the session or is still opening it
	resumeLocked                    // another process writes the log
	resumeImpossible                // it has a log that it will never resume
	resumeFailed                    // it may succeed later
	resumeUnanswered                // the request timed out, or the process ended
)

// unusableLog matches the messages that mean resumeImpossible. It is anchored
// because other messages quote a path, and so the session's id.
var unusableLog = regexp.MustCompile(`^(corrupt |empty or header-less |stored session |session ".*"(: stored log is corrupt| belongs to a subagent| contains | uses log format))`)

// takenSession matches how a runtime refuses a session that another process has created, or writes.
var takenSession = regexp.MustCompile(`^session ".*" (already exists|is already owned by an active write handle)$`)

// readResume interprets the error, or nil, that session/resume gave, and learns from it.
func (r *Runtime) readResume(err error) resumeOutcome {
	refusal, refused := errors.AsType[*messages.RPCError](err)
	switch {
	case isUnknownMethod(err):
		r.resume.Store(supportAbsent)
		return resumeUnsupported
	case err != nil && !refused:
		return resumeUnanswered
	}
	r.resume.Store(supportPresent)
	switch {
	case err == nil:
		return resumed
	case strings.HasPrefix(refusal.Message, "SDK session is already open or opening: "):
		return resumeBegun
	case takenSession.MatchString(refusal.Message):
		return resumeLocked
	case isNoLog(err):
		return resumeNoLog
	case unusableLog.MatchString(refusal.Message):
		return resumeImpossible
	}
	return resumeFailed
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

// refusesEffort reports whether err is how a runtime refuses the handshake's reasoning effort.
func refusesEffort(err error) bool {
	refusal, ok := errors.AsType[*messages.RPCError](err)
	return ok && strings.Contains(refusal.Message, "reasoningEffort")
}

// promptError returns the error that a failed session/prompt stands for.
func promptError(err error) error {
	switch refusal, refused := errors.AsType[*messages.RPCError](err); {
	case isNoLog(err): // the log of a cancelled session was deleted
		return fmt.Errorf("%w: %w", messages.ErrSessionLost, err)
	case refused && takenSession.MatchString(refusal.Message): // since this process found no log of it
		return messages.NotSent(fmt.Errorf("%w: %w", messages.ErrSessionLocked, err))
	}
	return err
}

// turnError returns the error that the end of a turn stands for, or nil if the turn completed.
func turnError(end wire.TurnEnd) error {
	err := driver.TurnError(end)
	if err != nil && strings.Contains(end.Error.Message, "id collision") { // a stock runtime found the log of an earlier process
		return fmt.Errorf("%w: %w", messages.ErrSessionLost, err)
	}
	return err
}

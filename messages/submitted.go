package messages

import (
	"errors"
	"fmt"

	"github.com/troupe/troupe/wire"
)

var (
	// ErrSuspend is what a handler returns to have a submitted run wait for a person.
	ErrSuspend = errors.New("suspended")
	// ErrUnknownRun means that a conversation has no submitted run with that id.
	ErrUnknownRun = errors.New("no such run")
)

// RunInfo says which submitted run it is, and whose.
type RunInfo struct {
	SessionID, RunID, Tenant string
	// Metadata is what it was submitted with.
	Metadata map[string]string
}

// A SuspendedError means that a submitted run waits for a person.
type SuspendedError struct {
	RunInfo
	Approvals []wire.Approval
	Questions []Questions
}

func (e *SuspendedError) Error() string {
	return fmt.Sprintf("the run %q of %s is suspended until a person has decided", e.RunID, e.SessionID)
}

// Questions are what an agent asks in one call.
type Questions struct {
	SessionID string          `json:"sessionId"`
	CallID    string          `json:"callId,omitempty"`
	Questions []wire.Question `json:"questions"`
}

package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
)

// Methods of the runtime's notifications.
const (
	SessionEvent     = "session.event"
	SessionStatus    = "session.status"
	SubagentStarted  = "subagent.started"
	SubagentFinished = "subagent.finished"
	ModelWaiting     = "model.waiting"
)

// A Notification is a message from the runtime that expects no answer. Its
// raw fields are shared between readers and must not be changed.
type Notification struct {
	Method string `json:"method"`
	// SessionID is the session that the notification is about. For a subagent's
	// start or finish, that is the parent session.
	SessionID string          `json:"-"`
	Params    json.RawMessage `json:"params,omitempty"`
	// Event is set when Method is [SessionEvent].
	Event Event `json:"-"`
}

// UnmarshalJSON reads a notification in its wire format.
func (n *Notification) UnmarshalJSON(data []byte) error {
	frame, ok := new(scanner).scan(data)
	if !ok || frame.Method == "" {
		return errors.New("not a notification")
	}
	*n = frame.Notification
	return nil
}

// Size estimates how many bytes of memory n takes.
func (n Notification) Size() int {
	const header = 128
	return header + len(n.Params)
}

// Status returns "running" or "idle" for a [SessionStatus], and otherwise "".
func (n Notification) Status() string {
	switch {
	case n.Method != SessionStatus:
		return ""
	case bytes.HasSuffix(n.Params, []byte(`,"status":"running"}`)): // as every runtime writes it
		return "running"
	case bytes.HasSuffix(n.Params, []byte(`,"status":"idle"}`)):
		return "idle"
	}
	var params struct {
		Status string `json:"status"`
	}
	if Decode(n.Params, &params) != nil {
		return ""
	}
	return params.Status
}

// A Subagent describes a child session. Name is set when a named subagent starts.
// Status ("ok" or "error") and StopReason are set once it has finished.
type Subagent struct {
	ParentSessionID string `json:"parentSessionId"`
	ChildSessionID  string `json:"childSessionId"`
	Name            string `json:"agentName,omitempty"`
	Status          string `json:"status,omitempty"`
	StopReason      string `json:"stopReason,omitempty"`
}

// Subagent decodes a [SubagentStarted] or a [SubagentFinished].
func (n Notification) Subagent() (s Subagent, ok bool) {
	if n.Method != SubagentStarted && n.Method != SubagentFinished {
		return s, false
	}
	var decoded Subagent // a separate variable, so that another method causes no allocation
	ok = Decode(n.Params, &decoded) == nil && decoded.ChildSessionID != ""
	return decoded, ok
}

// A ModelWait says that a model call is waiting, on the bundled runtime or dsh.
type ModelWait struct {
	// Code and Status (HTTP) say why the last attempt failed. They are zero if the call is only being paced.
	Code   string
	Status int
	// Attempt counts the call's failed attempts so far.
	Attempt int
	// Delay is how long it expects to wait, or zero if that is not known.
	Delay time.Duration
	// Usage is what the failed attempt cost. No other notification counts it.
	Usage Usage
}

// ModelWait decodes a [ModelWaiting].
func (n Notification) ModelWait() (ModelWait, bool) {
	if n.Method != ModelWaiting {
		return ModelWait{}, false
	}
	var params struct {
		Failure struct {
			Code   string `json:"code"`
			Status int    `json:"status"`
		} `json:"failure"`
		Attempt int   `json:"attempt"`
		DelayMS int64 `json:"delayMs"`
		Usage   Usage `json:"usage"`
	}
	ok := Decode(n.Params, &params) == nil
	return ModelWait{params.Failure.Code, params.Failure.Status, params.Attempt, time.Duration(params.DelayMS) * time.Millisecond, params.Usage}, ok
}

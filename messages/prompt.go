package messages

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/troupe/troupe/wire"
)

// A Prompt is what to run, and how.
type Prompt struct {
	// SessionID names a conversation. Empty means a one-shot run on a fresh session.
	SessionID string       `json:"session,omitempty"`
	Content   []wire.Block `json:"content"`
	// Agent, if set, answers in place of the runtime's own.
	Agent *Agent `json:"agent,omitempty"`
	// Answer, if set, is the schema of an object, which the run must end by giving to [wire.MethodCallerAnswer].
	Answer json.RawMessage `json:"answer,omitempty"`
	// ValueSchema is the schema of the value itself, which Answer wraps unless it is an object.
	ValueSchema json.RawMessage `json:"valueSchema,omitempty"`
	// Tenant names whose run it is. Tenants' waiting runs are served in turn.
	Tenant string `json:"tenant,omitempty"`
	// Nested means that another run's tool waits for this one, which therefore needs no room of its own.
	Nested bool `json:"nested,omitempty"`
	// Remote means that the caller is on another machine, so its Agent's sandbox may be no wider than the Config's.
	Remote bool `json:"-"`
	// Attempt is set only by package harness, for a submitted run.
	Attempt any `json:"-"`
	// Dir, if set, becomes the session's working directory. It is absolute.
	Dir string `json:"dir,omitempty"`
	// Home, if set, is the home of the run's confined commands. It is absolute.
	Home string `json:"home,omitempty"`
	// TokenBudget, if set, cancels the run once it has used more tokens. Zero allows nothing.
	TokenBudget *int `json:"tokenBudget,omitempty"`
	// FirstIdle ends the run at the root's first idle, whatever its subagents do.
	FirstIdle bool `json:"firstIdle,omitempty"`
	// NoHistory leaves the Result's Events and Notifications empty.
	NoHistory bool `json:"noHistory,omitempty"`
	// MustResume gives [ErrSessionLost] rather than start the conversation from nothing.
	MustResume bool `json:"mustResume,omitempty"`
	// WaitForRoom has the run wait even if the queue is full. A fan-out sets it,
	// because it already bounds how many runs it has waiting.
	WaitForRoom bool `json:"waitForRoom,omitempty"`
}

// Check reports why no runtime could serve p, and otherwise its content's size on the wire.
func (p *Prompt) Check() (size int, err error) {
	if p.Attempt == nil { // which may have no prompt
		size, err = wire.CheckContent(p.Content)
	}
	if err == nil && p.SessionID != "" {
		err = wire.CheckSessionID(p.SessionID)
	}
	if err == nil && p.Agent != nil {
		err = p.Agent.check()
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("%w: %w", ErrInvalid, err)
	case p.Answer != nil && p.Agent != nil && p.Agent.ToolChoice == ToolChoiceNone:
		return 0, fmt.Errorf("%w: a typed answer may need its tool, which the agent's ToolChoice forbids", ErrInvalid)
	case p.TokenBudget != nil && *p.TokenBudget < 0:
		return 0, fmt.Errorf("%w: token budget is negative", ErrInvalid)
	case p.TokenBudget != nil && *p.TokenBudget == 0:
		return 0, &LimitError{Limit: "TokenBudget"}
	case p.Dir != "" && !filepath.IsAbs(p.Dir):
		return 0, fmt.Errorf("%w: working directory %q is not absolute", ErrInvalid, p.Dir)
	case p.MustResume && p.SessionID == "":
		return 0, fmt.Errorf("%w: a one-shot run has no session to resume", ErrInvalid)
	case IsOneShot(p.SessionID):
		return 0, fmt.Errorf("%w: %s belonged to a one-shot run", ErrSessionLost, p.SessionID)
	}
	return size, nil
}

// CheckWithin is Check for a runtime whose Limits.FrameBytes is frameBytes.
func (p *Prompt) CheckWithin(frameBytes int) error {
	const receiptOverhead = 1 << 10 // what the runtime adds when it echoes the prompt
	size, err := p.Check()
	if err == nil && size+receiptOverhead > frameBytes {
		return fmt.Errorf("%w: prompt of %d bytes is %w", ErrInvalid, size, &LimitError{Limit: "Limits.FrameBytes", Max: frameBytes})
	}
	return err
}

// The id itself shows that a session was one-shot, so nobody has to remember finished ones.
const (
	oneShotPrefix = "oneshot-"
	oneShotDigits = 26
)

// NewOneShotID makes the session id of a one-shot run.
func NewOneShotID() string { return oneShotPrefix + rand.Text()[:oneShotDigits] }

// IsOneShot reports whether [NewOneShotID] made id.
func IsOneShot(id string) bool {
	random, ok := strings.CutPrefix(id, oneShotPrefix)
	return ok && len(random) == oneShotDigits && strings.Trim(random, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
}

// A Result is what a run collected, from its receipt through its last idle.
// harness.Result has the same fields, so that its own documentation shows them.
type Result struct {
	SessionID string `json:"sessionId"`
	// FinalResponse is the text of the root session's last assistant message.
	FinalResponse string `json:"finalResponse"`
	// Value is the typed answer, if the run asked for one.
	Value json.RawMessage `json:"value,omitempty"`
	// FinishReason is how the root's last turn ended: "completed" on success.
	FinishReason string `json:"finishReason"`
	// Usage covers the root and its subagents.
	Usage wire.Usage `json:"usage"`
	// Model is the model that answered.
	Model string `json:"model,omitempty"`
	// Node is the id of the cluster's node that had the run.
	Node string `json:"node,omitempty"`
	// Events are the root session's, in wire order.
	Events []wire.Event `json:"events,omitempty"`
	// Notifications are those of the root and its descendants, in wire order.
	Notifications []wire.Notification `json:"notifications,omitempty"`
}

// SetHistory sets Notifications, and the Events that follow from them.
func (r *Result) SetHistory(history []wire.Notification) {
	r.Notifications, r.Events = history, nil
	for i := range history {
		if n := &history[i]; n.Event.Type != "" && n.SessionID == r.SessionID {
			if r.Events == nil {
				r.Events = make([]wire.Event, 0, len(history)-i)
			}
			r.Events = append(r.Events, n.Event)
		}
	}
}

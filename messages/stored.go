package messages

import (
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// A StoreRequest reads or changes stored conversations.
type StoreRequest struct {
	Op StoreOp `json:"op"`
	// ForkID names the new conversation, for [OpFork] and [OpForkBefore]. MessageID is for the second.
	ForkID    string `json:"forkId,omitempty"`
	MessageID string `json:"messageId,omitempty"`
	// History is for [OpImport].
	History []Message `json:"history,omitempty"`
	// Prefix, Cursor and Limit choose the page, for [OpList].
	Prefix string `json:"prefix,omitempty"`
	Cursor string `json:"cursor,omitempty"`
	Limit  int    `json:"limit,omitempty"`
	// Idle is for [OpDeleteIdle].
	Idle time.Duration `json:"idle,omitempty"`
}

// A StoreQuery is a [StoreRequest] for a runtime that stores its conversations itself.
type StoreQuery struct {
	StoreRequest
	// SessionID and MustResume are as in a [Prompt].
	SessionID  string
	MustResume bool
	// Before, if set, has [OpDelete] spare a conversation that has been updated since.
	Before time.Time
}

// A StoreOp says what a [StoreRequest] does. The first five are about the conversation Prompt.SessionID.
type StoreOp string

// The operations. Each is documented with the method of harness.Session or harness.Runner that asks for it.
const (
	OpHistory    StoreOp = "history"
	OpFork       StoreOp = "fork"
	OpForkBefore StoreOp = "fork-before"
	OpImport     StoreOp = "import"
	OpDelete     StoreOp = "delete"
	OpList       StoreOp = "list"
	OpDeleteIdle StoreOp = "delete-idle"
)

// A StoreReply has what a [StoreRequest] asked for.
type StoreReply struct {
	History []Message    `json:"history,omitempty"`
	Page    []store.Info `json:"page,omitempty"`
	Next    string       `json:"next,omitempty"` // the cursor of the next page
	Deleted int          `json:"deleted,omitempty"`
}

// A Message is one entry of a conversation's history.
type Message struct {
	// ID is unique in its conversation, and never changes.
	ID string `json:"id,omitempty"`
	// Role is "user" for a prompt, "assistant" for a reply of the model, or "tool" for a tool's result.
	Role string    `json:"role"`
	Text string    `json:"text"`
	Time time.Time `json:"time"`
	// Images are those of a prompt or a result. The history on dsh has none.
	Images []wire.Block `json:"images,omitempty"`

	// These are for an assistant's message.
	Reasoning string          `json:"reasoning,omitempty"`
	ToolCalls []wire.ToolCall `json:"toolCalls,omitempty"`
	Usage     wire.Usage      `json:"usage,omitzero"`
	// Interrupted means that the run was stopped in mid-reply, so Text is only the start of it.
	Interrupted bool `json:"interrupted,omitempty"`

	// These are for a tool's result.
	CallID  string `json:"callId,omitempty"`
	IsError bool   `json:"isError,omitempty"`
}

// StoreError returns the error that callers get for one of a store, or nil for nil.
func StoreError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNotFound), errors.Is(err, store.ErrDamaged):
		return fmt.Errorf("%w: %w", ErrSessionLost, err)
	}
	// The store's own timeouts must not look like the end of the caller's context.
	return fmt.Errorf("the store failed: %s: %w", err.Error(), ErrTryAgain)
}

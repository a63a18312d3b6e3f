package model

import (
	"encoding/json"

	"github.com/troupe/troupe/wire"
)

// PurposeCompaction is the Purpose of a Request for a summary of the history.
const PurposeCompaction = "compaction"

// A Request is a model call as the runtime asks for it.
type Request struct {
	SessionID       string // for the span; it is not sent
	Purpose         string // "" or PurposeCompaction
	Model           string
	ReasoningEffort string
	MaxTokens       int
	Temperature     *float64
	TopP            *float64
	Seed            *int64
	ToolChoice      string // "auto", "none" or "required"
	System          string
	Tools           []Tool
	Messages        []Message
	// Extra has further members of the body, which are valid JSON.
	Extra map[string]json.RawMessage
	// ValueSchema, if set, is sent in place of Tools to a server that can hold the reply's text to it.
	ValueSchema json.RawMessage
	// Prefix, if set, spares encoding the messages that the last request with it had too.
	Prefix *Prefix
	// Begun means that the run has had a model call answered, so it goes before new runs.
	Begun bool
	// Tenant names whose call it is. Tenants' waiting calls are served in turn.
	Tenant string

	unstreamed bool // for the span of a relayed call
}

// A Tool is a function that the model may call.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// A Message is one entry of the history. Tool results come in messages of the user.
type Message struct {
	Role    string  `json:"role"` // "user", "assistant" or "system"
	Content []Block `json:"content"`
}

// The values of Reply.Finish.
const (
	FinishStop      = "stop"
	FinishToolCalls = "tool-calls"
	FinishMaxTokens = "max-tokens"
)

// A Reply is the model's whole answer.
type Reply struct {
	Content []Block    `json:"content"` // reasoning, then text, then tool calls
	Finish  string     `json:"finish"`
	Usage   wire.Usage `json:"usage"` // of the last attempt
	// ContextWindow is the model's, as far as it is known.
	ContextWindow int `json:"-"`
	// OutOfRoom means that it is the window that ended the reply with FinishMaxTokens, and not a cap.
	OutOfRoom bool `json:"-"`
	// Model is the server's name for the model that answered, if it gave one.
	Model string `json:"-"`

	fromOllama bool
}

// Hooks let the caller follow a call. Each may be nil. All run on the goroutine of [Client.Call].
type Hooks struct {
	// Allow is asked before each attempt, both before and after its wait. An error ends the call.
	Allow func() error
	// Delta gets the reply as it comes. Its kind is "text" or "reasoning".
	Delta func(kind, text string)
	// Usage gets the current attempt's usage so far: estimates, and then one final
	// figure, however the attempt ends. That is zero if the server did no work.
	Usage func(u wire.Usage, final bool)
	// Wait is told that the call is about to wait. After a failure, earlier deltas are void.
	Wait func(Wait)
}

// withDefaults spares the hooks' callers a check for nil.
func (h Hooks) withDefaults() Hooks {
	if h.Allow == nil {
		h.Allow = func() error { return nil }
	}
	if h.Delta == nil {
		h.Delta = func(string, string) {}
	}
	if h.Usage == nil {
		h.Usage = func(wire.Usage, bool) {}
	}
	if h.Wait == nil {
		h.Wait = func(Wait) {}
	}
	return h
}

// A Wait says why a call waits.
type Wait struct {
	Failure *Error `json:"failure,omitempty"` // of the last attempt; nil if the limiter holds the call
	Attempt int    `json:"attempt"`           // failed attempts so far
	DelayMS int64  `json:"delayMs"`           // 0 if unknown
	// Usage is what the last attempt cost, if it failed.
	Usage wire.Usage `json:"usage,omitzero"`
}

// Notification returns the [wire.ModelWaiting] that tells a session's observers of w.
func (w Wait) Notification(sessionID string) wire.Notification {
	params, _ := json.Marshal(struct { // it holds only strings and numbers
		SessionID string `json:"sessionId"`
		Wait
	}{sessionID, w})
	return wire.Notification{Method: wire.ModelWaiting, SessionID: sessionID, Params: params}
}

// An Error is the failure of a call, or of one attempt. It holds no secret.
type Error struct {
	Code    string `json:"code"` // one of messages.Code*
	Status  int    `json:"status,omitempty"`
	Message string `json:"message"`
	// ContextWindow and InputTokens come with a context overflow, if the server gave them.
	ContextWindow int `json:"contextWindow,omitempty"`
	InputTokens   int `json:"inputTokens,omitempty"`
	// StillRefused means that the call has waited for MaxWait, and that a longer wait might have helped.
	StillRefused bool `json:"-"`
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

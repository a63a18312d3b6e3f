package harness

import "encoding/json"

// A Result is what a run collected, from its prompt's receipt until its session was idle.
type Result struct {
	// SessionID is the id of the run's root session.
	SessionID string `json:"sessionId"`
	// FinalResponse is the answer: the text of the root session's last assistant message.
	FinalResponse string `json:"finalResponse"`
	// Value is the typed answer of a run with [WithSchema].
	Value json.RawMessage `json:"value,omitempty"`
	// FinishReason is how the root session's last turn ended: "completed" on success.
	FinishReason string `json:"finishReason"`
	// Usage counts the tokens of the root session, its subagents, and the runs that its tools started.
	Usage Usage `json:"usage"`
	// Model gave the root session's last reply: the [Agent]'s or the [Config]'s, or a [Fallback]. With no reply, it is the one asked for.
	Model string `json:"model,omitempty"`
	// Node is the id of the cluster's node that had the run, or empty for a local run.
	Node string `json:"node,omitempty"`
	// Events are the root session's, in the order that the runtime sent them.
	Events []Event `json:"events,omitempty"`
	// Notifications are those of the root session and its subagents, in the same order.
	Notifications []Notification `json:"notifications,omitempty"`
}

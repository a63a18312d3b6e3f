package wire

import "encoding/json"

// The methods of agents, which a stock runtime lacks.
const (
	// MethodSteer adds a message to a session's run. Its result is a [SteerResult].
	MethodSteer = "session/steer"
	// MethodCallerTool has the run's caller run one of its own tools. It takes a [ToolRequest], and its result
	// is text, or an object with a "text" and "images".
	MethodCallerTool = "caller/tool"
	// MethodCallerAnswer has the caller check the run's typed answer, which is the Arguments of a [ToolRequest].
	MethodCallerAnswer = "caller/answer"
)

// The names of the tools that a run gets for its questions and its typed answer.
const (
	QuestionTool = "ask_user_question"
	AnswerTool   = "submit_answer"
)

// A Tool is one that an agent has. One without Parameters is built in, and any other is the caller's.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"` // even if empty: dsh fails the turn of a tool that has none
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	// Idempotent means that a call may be made again after a crash.
	Idempotent bool `json:"idempotent,omitempty"`
	// Parallel means that a call may overlap with its neighbours.
	Parallel bool `json:"parallel,omitempty"`
}

// A ToolRequest asks for a tool to be run.
type ToolRequest struct {
	SessionID string `json:"sessionId"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"` // as the model wrote them
	CallID    string `json:"callId,omitempty"`
	// Key is unique to the call. A runtime that never repeats one need not give it.
	Key string `json:"key,omitempty"`
}

// A SteerResult says whether a message came in time.
type SteerResult struct {
	Accepted bool `json:"accepted"`
}

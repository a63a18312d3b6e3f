package wire

// Requests that every runtime serves.
const (
	MethodInitialize = "initialize"
	MethodPrompt     = "session/prompt"
	MethodShutdown   = "shutdown"
)

// Requests that only some runtimes serve.
const (
	MethodResume = "session/resume"
	MethodCancel = "session/cancel"
	MethodClose  = "session/close"
	MethodFlush  = "session/flush"
	MethodWait   = "session/wait"
	MethodSetDir = "session/working-directory/set"
)

// Requests to the client, from a runtime that announces them.
const (
	MethodApproval = "approval/request"
	MethodQuestion = "user-question/ask"
)

// MethodWithdraw says that the runtime no longer wants the request with its id answered.
const MethodWithdraw = "host/withdraw"

// HostedProvider is the provider whose calls the host makes.
const HostedProvider = "deepseek-official"

// InitializeParams is the handshake's request.
type InitializeParams struct {
	Cwd             string `json:"cwd"`
	Provider        string `json:"provider"`
	Model           string `json:"model"`
	MaxTokens       int    `json:"maxTokens,omitempty"`
	ReasoningEffort string `json:"reasoningEffort,omitempty"`

	// The rest is for a runtime that asks for approvals, or asks questions.
	ApprovalRequests bool               `json:"approvalRequests,omitempty"`
	Capabilities     ClientCapabilities `json:"capabilities,omitzero"`
}

// ClientCapabilities is what a client offers to do.
type ClientCapabilities struct {
	UserQuestions bool `json:"userQuestions"`
}

// InitializeResult is the handshake's response.
type InitializeResult struct {
	Name, Version string
	Capabilities  Capabilities
}

// Capabilities is what a runtime announces. Stock runtimes announce nothing.
type Capabilities struct {
	Resume bool `json:"resume"`
	Cancel bool `json:"cancel"`
	Close  bool `json:"close"`
	Flush  bool `json:"flush"`
	// Approvals and Questions mean that it asks its client, and WorkingDir that a session works in its own folder alone.
	Approvals  bool `json:"approvals,omitempty"`
	Questions  bool `json:"questions,omitempty"`
	WorkingDir bool `json:"workingDir,omitempty"`
	// Plugin means that it is the official dsh, with Troupe's plugin.
	Plugin bool `json:"plugin,omitempty"`
}

// SessionParams holds the parameters of any request about a session.
type SessionParams struct {
	SessionID string  `json:"sessionId"`
	Content   []Block `json:"contentBlocks,omitempty"` // for [MethodPrompt]
	Path      string  `json:"path,omitempty"`          // for [MethodSetDir]
}

// An Approval asks whether a tool may run.
type Approval struct {
	SessionID string `json:"sessionId"`
	ToolName  string `json:"toolName"`
	CallID    string `json:"callId,omitempty"`
	Reason    string `json:"reason,omitempty"`
	// Arguments is the JSON that the model wrote. A stock runtime leaves it out.
	Arguments string `json:"arguments,omitempty"`
}

// A Question is one thing that the agent asks its user.
type Question struct {
	ID       string `json:"id"`
	Question string `json:"question"`
	Header   string `json:"header,omitempty"`
	Detail   string `json:"detail,omitempty"`
	Options  []struct {
		Label       string `json:"label"`
		Description string `json:"description,omitempty"`
	} `json:"options,omitempty"`
	MultiSelect bool `json:"multiSelect,omitempty"`
}

// An Answer replies to the Question with the same ID.
type Answer struct {
	ID       string   `json:"id"`
	Selected []string `json:"selected"` // labels of options
	Custom   string   `json:"custom,omitempty"`
}

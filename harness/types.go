package harness

import "github.com/troupe/troupe/wire"

// Usage counts tokens. It is [wire.Usage].
//
//	InputTokens, CacheReadTokens, CacheWriteTokens int // three parts of the input that do not overlap
//	OutputTokens, ReasoningTokens                  int // reasoning is a part of the output
//	Estimated                                      bool // the server did not report all of them
//
//	Total() int       // all input and output
//	Plus(Usage) Usage
type Usage = wire.Usage

// A Notification is a message from the runtime. It is [wire.Notification].
//
//	Method    string          // such as wire.SessionEvent or wire.SubagentStarted
//	SessionID string          // the session that it is about
//	Params    json.RawMessage // which must not be changed
//	Event     Event           // set for a session's event
//
//	Status() string                  // "running" or "idle", or "" for another method
//	Subagent() (wire.Subagent, bool) // ParentSessionID, ChildSessionID, Name, Status, StopReason
//	ModelWait() (wire.ModelWait, bool) // Code, Status, Attempt, Delay, Usage
//	Size() int                       // the memory that keeping it costs
type Notification = wire.Notification

// An Event is one entry of a session's log. It is [wire.Event], and package wire
// has constants for the common types, such as [wire.EventToolCall]. Each method
// that returns a bool reports false for an event of another type.
//
//	Type string
//	Data json.RawMessage
//	Raw  json.RawMessage // the whole event
//
//	AssistantMessage() (wire.AssistantMessage, bool) // Text, Reasoning, Usage, Provider, Model
//	Chunk() (wire.Chunk, bool)                       // Type, Text
//	ToolCall() (wire.ToolCall, bool)                 // ID, Name, Arguments
//	ToolResult() (wire.ToolResult, bool)             // CallID, Text, IsError
//	TurnEnd() (wire.TurnEnd, bool)                   // Kind, Error
//	CompactionUsage() (Usage, bool)
//	Receipts() []string                              // ids of the messages that entered the inbox
//	Stamp() (seq int64, at time.Time)
type Event = wire.Event

// A Block is one part of a prompt: see [WithBlocks]. It is [wire.Block].
//
//	Type() string // such as "text" or "image"
//	Text() string // of a text block
//	JSON() []byte // its wire format, which must not be changed
type Block = wire.Block

// Text returns a text block.
func Text(text string) Block { return wire.Text(text) }

// Image returns a block that holds a PNG, JPEG, WebP or GIF file.
func Image(mimeType string, data []byte) Block { return wire.Image(mimeType, data) }

// RawBlock returns a block given as JSON: an object with a "type".
func RawBlock(raw []byte) Block { return wire.RawBlock(raw) }

// ServerInfo is what a runtime says of itself in the handshake. It is [wire.InitializeResult].
//
//	Name, Version string
//	Capabilities  wire.Capabilities // the bools Resume, Cancel, Close, Flush and so on
type ServerInfo = wire.InitializeResult

// An Approval asks whether a tool may run. It is [wire.Approval].
//
//	SessionID, ToolName string
//	CallID, Reason      string // may be empty
//	Arguments           string // JSON, as the model wrote it; not from a stock runtime
type Approval = wire.Approval

// A Question is one thing that the agent asks its user. It is [wire.Question].
//
//	ID, Question   string
//	Header, Detail string // may be empty
//	Options        []struct{ Label, Description string }
//	MultiSelect    bool
type Question = wire.Question

// An Answer replies to the Question with the same ID. It is [wire.Answer].
//
//	ID       string
//	Selected []string // labels of options
//	Custom   string   // free text
type Answer = wire.Answer

package batch

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/cmd/troupe/internal/isolate"
	"github.com/troupe/troupe/cmd/troupe/internal/jobs"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

const (
	transcriptExtension = ".jsonl"
	maxPartial          = 1 << 20 // bytes of a reply that are kept in case it never ends
)

// An Entry is one line of a transcript.
type Entry struct {
	Time      time.Time `json:"time"`
	Type      string    `json:"type"`
	ID        jobs.ID   `json:"id,omitzero"`
	Attempt   int       `json:"attempt,omitzero"`
	Subagent  string    `json:"subagent,omitzero"` // its session; empty for the job's own agent
	Tool      string    `json:"tool,omitzero"`
	CallID    string    `json:"call_id,omitzero"`
	Reasoning string    `json:"reasoning,omitzero"`
	Text      string    `json:"text,omitzero"`
	IsError   bool      `json:"is_error,omitzero"`
	ExitCode  *int      `json:"exit_code,omitzero"`
	Usage     Usage     `json:"usage,omitzero"`
	Cost      *float64  `json:"cost,omitzero"`
}

// The types of [Entry].
const (
	EntryPrompt     = "prompt" // it starts each attempt
	EntrySetup      = "setup"
	EntryReply      = "reply"
	EntryPartial    = "partial_reply"
	EntryToolCall   = "tool_call"
	EntryToolResult = "tool_result"
	EntryWait       = "wait"
	EntrySummary    = "summary" // of a history that outgrew the context window
	EntryCheck      = "check"
	EntryEnd        = "end"       // of an attempt, with all its usage
	EntryWithdrawn  = "withdrawn" // the batch stopped before the prompt was sent
)

// entryOf returns the entry that a notification stands for. Most stand for none, and give an empty Type.
func entryOf(n harness.Notification) Entry {
	if wait, ok := n.ModelWait(); ok {
		return Entry{Type: EntryWait, Text: DescribeWait(wait), Usage: Usage(wait.Usage)}
	}
	if reply, ok := n.Event.AssistantMessage(); ok {
		return Entry{Type: EntryReply, Reasoning: reply.Reasoning, Text: reply.Text, Usage: Usage(reply.Usage)}
	}
	if call, ok := n.Event.ToolCall(); ok {
		return Entry{Type: EntryToolCall, Tool: call.Name, CallID: call.ID, Text: call.Arguments}
	}
	if result, ok := n.Event.ToolResult(); ok {
		return Entry{Type: EntryToolResult, CallID: result.CallID, Text: result.Text, IsError: result.IsError}
	}
	if usage, ok := n.Event.CompactionUsage(); ok {
		return Entry{Type: EntrySummary, Usage: Usage(usage)}
	}
	return Entry{}
}

// DescribeWait says for how long a model call waits, and why.
func DescribeWait(wait wire.ModelWait) string {
	text := "waiting for the model"
	if delay := wait.Delay.Round(100 * time.Millisecond); delay > 0 {
		text = fmt.Sprintf("waiting %v for the model", delay)
	}
	switch {
	case wait.Status != 0:
		return fmt.Sprintf("%s: attempt %d failed with %s (HTTP %d)", text, wait.Attempt, wait.Code, wait.Status)
	case wait.Code != "":
		return fmt.Sprintf("%s: attempt %d failed with %s", text, wait.Attempt, wait.Code)
	}
	return text + ": calls are being paced"
}

// A transcript writes a job's entries as they happen.
type transcript struct {
	to      io.Writer
	price   *Price
	report  func(error)     // gets the result of each write
	partial strings.Builder // the reply that is being streamed
}

func (t *transcript) write(e Entry) {
	e.Time = timestamp(time.Now())
	if e.Usage.Total() > 0 {
		e.Cost = t.price.Cost(e.Usage)
	}
	_, err := t.to.Write(JSONLine(e))
	t.report(err)
}

// observe writes e, which is u's entry. Deltas are written only if their reply never ends.
func (t *transcript) observe(u harness.Update, e Entry) {
	switch {
	case !u.Root:
		e.Subagent = u.Notification.SessionID
	case e.Type == EntryReply:
		t.partial.Reset()
	case e.Type == EntryWait, u.Retracted > 0:
		t.writePartial()
	case t.partial.Len() < maxPartial:
		t.partial.WriteString(u.Text)
	}
	if e.Type != "" {
		t.write(e)
	}
}

func (t *transcript) writePartial() {
	if t.partial.Len() > 0 {
		t.write(Entry{Type: EntryPartial, Text: t.partial.String()})
		t.partial.Reset()
	}
}

// writeCommand writes the result of --setup or --check, if there is one.
func (t *transcript) writeCommand(entryType string, result *isolate.Result) {
	if result != nil {
		t.write(Entry{Type: entryType, Text: result.Output, IsError: !result.Passed, ExitCode: &result.ExitCode})
	}
}

// ReadTranscript passes each entry of the transcript at path to use. It leaves out a last line that is still being written.
func ReadTranscript(files Files, path string, use func(Entry) error) error {
	file, err := files.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReader(file)
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var e Entry
		if json.Unmarshal(line, &e) != nil {
			return fmt.Errorf("%s: line %d is not an entry of a transcript", path, number)
		}
		if err := use(e); err != nil {
			return err
		}
	}
}

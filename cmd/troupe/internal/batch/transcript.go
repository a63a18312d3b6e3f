package batch

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/troupe/troupe/cmd/troupe/internal/durable"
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

// EntryOf returns the entry that a notification stands for. Most stand for none, and give an empty Type.
func EntryOf(n harness.Notification) Entry {
	if wait, ok := n.ModelWait(); ok {
		return Entry{Type: EntryWait, Text: describeWait(wait), Usage: Usage(wait.Usage)}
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

// describeWait says for how long a model call waits, and why.
func describeWait(wait wire.ModelWait) string {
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

// openTranscript reports whether it has succeeded.
func (j *job) openTranscript() bool {
	file, err := j.batch.Results.Create(j.ID.String(), transcriptExtension)
	if j.haltIfUnsaved(err); err == nil {
		j.transcript, j.row.Transcript = file, file.Path
	}
	return err == nil
}

func (j *job) closeTranscript() {
	if j.transcript != nil {
		j.haltIfUnsaved(j.transcript.Close())
	}
}

func (j *job) haltIfUnsaved(err error) {
	if err != nil {
		j.batch.halt(fmt.Errorf("%w: %w", ErrNoTranscript, err))
	}
}

// log adds e to the job's transcript, if it has one.
func (j *job) log(e Entry) {
	if j.transcript == nil {
		return
	}
	e.Time = cmp.Or(e.Time, timestamp(time.Now()))
	if j.price != nil && e.Usage.Total() > 0 {
		e.Cost = j.price.Of(e.Usage).Cost
	}
	_, err := j.transcript.Write(JSONLine(e))
	j.haltIfUnsaved(err)
}

// logUpdate logs e, which is u's entry. Deltas are logged only if their reply never ends.
func (j *job) logUpdate(u harness.Update, e Entry) {
	switch {
	case !u.Root:
		e.Subagent = u.Notification.SessionID
	case e.Type == EntryReply:
		j.partial.Reset()
	case e.Type == EntryWait, u.Retracted > 0:
		j.logPartial()
	case j.partial.Len() < maxPartial:
		j.partial.WriteString(u.Text)
	}
	if e.Type != "" {
		j.log(e)
	}
}

func (j *job) logPartial() {
	if j.partial.Len() > 0 {
		j.log(Entry{Type: EntryPartial, Text: j.partial.String()})
		j.partial.Reset()
	}
}

// logCommand logs the result of --setup or --check, if there is one.
func (j *job) logCommand(entryType string, result *isolate.Result) {
	if result != nil {
		j.log(Entry{Type: entryType, Text: result.Output, IsError: !result.Passed, ExitCode: &result.ExitCode})
	}
}

// ReadTranscript returns the entries of the transcript at path, or none if that
// is empty. It leaves out a last line that is still being written.
func ReadTranscript(saved *durable.Saved, path string) (entries []Entry, err error) {
	if path == "" {
		return nil, nil
	}
	file, err := saved.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(file)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var e Entry
		if json.Unmarshal(line, &e) != nil {
			return entries, fmt.Errorf("%s: line %d is not an entry of a transcript", path, len(entries)+1)
		}
		entries = append(entries, e)
	}
	return entries, err
}

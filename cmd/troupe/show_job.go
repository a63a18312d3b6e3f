package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
)

// showJob prints the latest transcript of the job id, and then its row, which is nil if it has none.
func showJob(out io.Writer, files batch.Files, id string, row *batch.Row, history *batch.History, unfinished []batch.Unfinished) error {
	page := &page{out: out, subagents: map[string]int{}}
	for _, job := range slices.Backward(unfinished) {
		if job.Latest && job.ID.String() == id {
			err := batch.ReadTranscript(files, job.Transcript, page.entry)
			return errors.Join(err, page.section("job "+oneLine(id)+" is running, or its batch was killed"))
		}
	}
	if row == nil {
		return unknownID(id, history)
	}
	var err error
	if row.Transcript != "" {
		err = batch.ReadTranscript(files, row.Transcript, page.entry)
	}
	if (row.Transcript == "" || err != nil) && row.Response != "" {
		_ = page.section("response", row.Response) // the next write reports a failure
	}
	if err := page.section("job "+oneLine(id)+": "+outcomeOf(row), describeRow(row)...); err != nil {
		return err
	}
	return err
}

// unknownID names the ids that may be meant, such as those that --repeat made of id.
func unknownID(id string, history *batch.History) error {
	var similar []string
	for _, row := range history.Rows() {
		if strings.Contains(row.ID.String(), id) {
			similar = append(similar, row.ID.String())
		}
	}
	if len(similar) == 0 {
		return fmt.Errorf("no job has the id %q", id)
	}
	return fmt.Errorf("no job has the id %q; these contain it: %s", id, listIDs(similar))
}

// A page prints a transcript.
type page struct {
	out       io.Writer
	subagents map[string]int // their numbers, by session
}

// section indents all but its heading, so that no text can pass for another section.
// It escapes control characters even for a pipe, which often ends at a terminal too.
func (p *page) section(heading string, parts ...string) error {
	_, err := io.WriteString(p.out, sanitize(indented(heading, parts...)))
	return err
}

func indented(heading string, parts ...string) string {
	text := []byte(heading + "\n")
	for _, part := range parts {
		for line := range strings.Lines(part) {
			text = fmt.Appendf(text, "    %s\n", strings.TrimSuffix(line, "\n"))
		}
	}
	return string(text) + "\n"
}

func (p *page) entry(e batch.Entry) error {
	title, text := strings.ReplaceAll(e.Type, "_", " "), e.Text
	switch {
	case e.Type == batch.EntryPrompt && e.Attempt > 1:
		title = fmt.Sprint("prompt, attempt ", e.Attempt)
	case e.Type == batch.EntryToolCall:
		title, text = "→ "+e.Tool, readableArguments(e.Text)
	case e.Type == batch.EntryToolResult && e.IsError:
		title = "✗ error"
	case e.Type == batch.EntryToolResult:
		title = "← result"
	case e.Type == batch.EntryEnd && e.IsError:
		title = "failed"
	case e.ExitCode != nil:
		title = fmt.Sprintf("%s, exit code %d", title, *e.ExitCode)
	case e.Type == batch.EntrySummary:
		title = "the history was summarized"
	}
	heading := e.Time.Local().Format(time.TimeOnly) + "  "
	if e.Subagent != "" {
		if p.subagents[e.Subagent] == 0 {
			p.subagents[e.Subagent] = len(p.subagents) + 1
		}
		heading += fmt.Sprintf("subagent %d  ", p.subagents[e.Subagent])
	}
	if e.Reasoning != "" {
		if err := p.section(heading+"reasoning", e.Reasoning); err != nil {
			return err
		}
	}
	if text == "" && (e.Type == batch.EntryReply || e.Type == batch.EntryEnd) {
		return nil
	}
	return p.section(heading+oneLine(title), text)
}

// readableArguments lists a tool's arguments by name, with strings unquoted, so that code reads as code.
func readableArguments(arguments string) string {
	var text strings.Builder
	in := jsontext.NewDecoder(strings.NewReader(arguments))
	if start, err := in.ReadToken(); err != nil || start.Kind() != '{' {
		return arguments
	}
	for in.PeekKind() != '}' {
		var name string
		var value jsontext.Value
		if json.UnmarshalDecode(in, &name) != nil || json.UnmarshalDecode(in, &value) != nil {
			return arguments
		}
		fmt.Fprintf(&text, "%s: %s\n", name, strings.ReplaceAll(strings.TrimSuffix(batch.Unquoted(value), "\n"), "\n", "\n  "))
	}
	return text.String()
}

func describeRow(row *batch.Row) (lines []string) {
	add := func(name, value string) {
		if value != "" {
			lines = append(lines, fmt.Sprintf("%-9s%s", name, value))
		}
	}
	add("error", row.Error)
	add("value", string(row.Value))
	if row.Check != nil && row.Check.TimedOut {
		add("check", "not done within --check-timeout")
	}
	add("patch", row.Patch)
	add("model", row.Model)
	add("node", row.Node)
	add("session", row.SessionID)
	if !row.StartedAt.IsZero() {
		add("started", row.StartedAt.Local().Format(time.DateTime))
	}
	took := roundDuration(row.Duration()).String()
	if row.Steps > 0 {
		took += ", " + plural(row.Steps, "step")
	}
	if row.Attempts > 1 {
		took += ", " + plural(row.Attempts, "attempt")
	}
	add("took", took)
	add("spent", describeSpending(row.Spending()))
	return lines
}

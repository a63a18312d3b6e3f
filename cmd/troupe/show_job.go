package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/cmd/troupe/internal/durable"
	"github.com/troupe/troupe/cmd/troupe/internal/report"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
	"github.com/troupe/troupe/messages"
)

// showJob prints a job's latest transcript, and then its row. If the job has not ended, unfinished is its transcript's path.
func showJob(out io.Writer, saved *durable.Saved, id string, history *batch.History, unfinished string) error {
	row := history.Row(id)
	end := "job " + oneLine(id) + " is running, or its batch was killed\n"
	switch {
	case unfinished != "":
		row = &batch.Row{Transcript: unfinished}
	case row == nil && history.Row(id+"#1") != nil:
		return fmt.Errorf("no job has the id %q: its repeats are %q and so on", id, id+"#1")
	case row == nil:
		return fmt.Errorf("no job has the id %q", id)
	default:
		end = indented("job "+oneLine(id)+": "+oneLine(score.Outcome(row)), describeRow(row)...)
	}
	sections, readErr := transcriptSections(saved, row)
	var text strings.Builder
	for _, s := range sections {
		if !s.Time.IsZero() {
			text.WriteString(s.Time.Local().Format(time.TimeOnly) + "  ")
		}
		text.WriteString(indented(s.Title, s.Text))
	}
	_, err := io.WriteString(out, sanitize(text.String()+end)) // even for a pipe, which often ends at a terminal too
	return errors.Join(readErr, err)
}

// indented indents all but the heading, so that no text can pass for another section.
func indented(heading string, parts ...string) string {
	text := []byte(heading + "\n")
	for _, part := range parts {
		for line := range strings.Lines(part) {
			text = fmt.Appendf(text, "    %s\n", strings.TrimSuffix(line, "\n"))
		}
	}
	return string(text) + "\n"
}

// transcriptSections lays out a job's transcript for reading. If it has none that can be read, its response stands in.
func transcriptSections(saved *durable.Saved, row *batch.Row) (sections []report.Section, err error) {
	entries, err := batch.ReadTranscript(saved, row.Transcript)
	speakers := map[string]string{"": ""} // by session
	for _, e := range entries {
		who, known := speakers[e.Subagent]
		if !known {
			who = fmt.Sprintf("subagent %d  ", len(speakers))
			speakers[e.Subagent] = who
		}
		if e.Reasoning != "" {
			sections = append(sections, report.Section{Kind: "reasoning", Title: who + "reasoning", Text: e.Reasoning, Time: e.Time})
		}
		s := report.Section{Kind: e.Type, Title: who + oneLine(entryTitle(e)), Text: e.Text, Time: e.Time}
		if e.Type == batch.EntryToolCall {
			s.Text = readableArguments(e.Text)
		} else if e.IsError && e.Type != batch.EntryCheck {
			s.Kind = "error"
		}
		if e.Text != "" || e.Type != batch.EntryReply && e.Type != batch.EntryEnd {
			sections = append(sections, s)
		}
	}
	if (len(entries) == 0 || err != nil) && row.Response != "" {
		sections = append(sections, report.Section{Kind: batch.EntryReply, Title: "response", Text: row.Response})
	}
	return sections, err
}

func entryTitle(e batch.Entry) string {
	switch {
	case e.Type == batch.EntryPrompt && e.Attempt > 1:
		return fmt.Sprint("prompt, attempt ", e.Attempt)
	case e.Type == batch.EntryToolCall:
		return "→ " + e.Tool
	case e.Type == batch.EntryToolResult && e.IsError:
		return "✗ error"
	case e.Type == batch.EntryToolResult:
		return "← result"
	case e.Type == batch.EntryEnd:
		return "failed" // the end of an attempt that succeeded has no text, and is left out
	case e.ExitCode != nil:
		return fmt.Sprintf("%s, exit code %d", e.Type, *e.ExitCode)
	case e.Type == batch.EntrySummary:
		return "the history was summarized"
	}
	return strings.ReplaceAll(e.Type, "_", " ")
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

func describeCheck(row *batch.Row) string {
	switch check := row.Check; {
	case check.TimedOut:
		return "not done within --check-timeout"
	case check.Score != nil:
		return fmt.Sprintf("exit code %d, score %v", check.ExitCode, *check.Score)
	default:
		return fmt.Sprint("exit code ", check.ExitCode)
	}
}

func describeRow(row *batch.Row) (lines []string) {
	add := func(name, value string) {
		if value != "" {
			lines = append(lines, fmt.Sprintf("%-9s%s", name, value))
		}
	}
	add("error", row.Error)
	add("value", string(row.Value))
	if row.Check != nil {
		add("check", describeCheck(row))
	}
	add("patch", row.Patch)
	add("model", row.Model)
	add("node", row.Node)
	if !messages.IsOneShot(row.SessionID) { // which 'troupe sessions' would not know
		add("session", row.SessionID)
	}
	if !row.StartedAt.IsZero() {
		add("started", row.StartedAt.Local().Format(time.DateTime))
	}
	took := roundedDuration(row).String()
	if row.Steps > 0 {
		took += ", " + plural(row.Steps, "step")
	}
	if row.Attempts > 1 {
		took += ", " + plural(row.Attempts, "attempt")
	}
	add("took", took)
	add("spent", describeSpending(row.Spending))
	return lines
}

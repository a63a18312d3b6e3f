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
	"github.com/troupe/troupe/cmd/troupe/internal/report"
	"github.com/troupe/troupe/cmd/troupe/internal/score"
)

// showJob prints the latest transcript of the job id, and then its row.
func showJob(out io.Writer, files batch.Files, id string, history *batch.History, unfinished []batch.Unfinished) error {
	page := &page{out: out, subagents: subagentNumbers{}}
	for _, job := range slices.Backward(unfinished) {
		if job.Latest && job.ID.String() == id {
			err := batch.ReadTranscript(files, job.Transcript, page.entry)
			return errors.Join(err, page.section("job "+oneLine(id)+" is running, or its batch was killed"))
		}
	}
	rows := history.Rows()
	index := slices.IndexFunc(rows, func(row *batch.Row) bool { return row.ID.String() == id })
	if index < 0 {
		return unknownID(id, rows)
	}
	row := rows[index]
	var err error
	if row.Transcript != "" {
		err = batch.ReadTranscript(files, row.Transcript, page.entry)
	}
	if (row.Transcript == "" || err != nil) && row.Response != "" {
		_ = page.section("response", row.Response) // the next write reports a failure
	}
	if err := page.section("job "+oneLine(id)+": "+oneLine(score.Outcome(row)), describeRow(row)...); err != nil {
		return err
	}
	return err
}

// unknownID names the ids that may be meant, such as those that --repeat made of id.
func unknownID(id string, rows []*batch.Row) error {
	var similar []string
	for _, row := range rows {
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
	subagents subagentNumbers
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
	for _, s := range p.subagents.sections(e) {
		if err := p.section(e.Time.Local().Format(time.TimeOnly)+"  "+s.Title, s.Text); err != nil {
			return err
		}
	}
	return nil
}

// subagentNumbers are by session, in the order in which a transcript first has each.
type subagentNumbers map[string]int

// sections lays out the next entry of a transcript for reading.
func (n subagentNumbers) sections(e batch.Entry) (sections []report.Section) {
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
	var who string
	if e.Subagent != "" {
		if n[e.Subagent] == 0 {
			n[e.Subagent] = len(n) + 1
		}
		who = fmt.Sprintf("subagent %d  ", n[e.Subagent])
	}
	if e.Reasoning != "" {
		sections = append(sections, report.Section{Kind: "reasoning", Title: who + "reasoning", Text: e.Reasoning})
	}
	if text == "" && (e.Type == batch.EntryReply || e.Type == batch.EntryEnd) {
		return sections
	}
	kind := e.Type
	if e.IsError {
		kind = "error"
	}
	return append(sections, report.Section{Kind: kind, Title: who + oneLine(title), Text: text})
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

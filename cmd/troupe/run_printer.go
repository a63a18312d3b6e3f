package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/batch"
	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/wire"
)

// A printer shows a run as it goes: replies on stdout, and activity on stderr.
type printer struct {
	*app
	cancel func(error)
	quiet  bool // do not print replies
	stream bool // print a reply before it is whole, although it may yet break off and start again

	steps   int
	held    strings.Builder // the reply that is under way, unless it is streamed
	midLine bool
	err     error // the first error from writing to stdout
}

func (p *printer) show(u harness.Update) {
	switch {
	case p.quiet:
	case p.stream:
		p.write(u.Text)
	case u.Retracted > 0:
		p.held.Reset()
	default:
		p.held.WriteString(u.Text)
	}
	event := u.Notification.Event
	if event.Type == wire.EventAssistantMessage {
		p.steps++
	}
	if u.Root && (event.Type == wire.EventAssistantMessage || u.Retracted > 0) {
		p.endReply()
	}
	line := activity(u.Notification)
	if line == "" {
		return
	}
	if !u.Root {
		line = "  subagent " + line
	}
	if _, shared := p.stdout.(*console); shared {
		p.endLine()
	}
	p.stderr.printf("%s", line)
}

func activity(n harness.Notification) string {
	switch e := batch.EntryOf(n); {
	case e.Type == batch.EntryWait:
		return "… " + oneLine(e.Text)
	case e.Type == batch.EntryToolCall:
		return "→ " + oneLine(e.Tool+" "+e.Text)
	case e.Type == batch.EntryToolResult && e.IsError:
		return "✗ " + oneLine(e.Text)
	case e.Type == batch.EntryToolResult:
		return "← " + oneLine(e.Text)
	case n.Event.Type == wire.EventRetry:
		return "↻ the model call failed, and its reply starts again"
	}
	return ""
}

// write prints text. If that fails, it cancels the run, since nobody is reading the answer.
func (p *printer) write(text string) {
	if p.err != nil || text == "" {
		return
	}
	p.midLine = !strings.HasSuffix(text, "\n")
	if _, err := io.WriteString(p.stdout, text); err != nil {
		p.err = fmt.Errorf("printing the answer: %w", err)
		p.cancel(p.err)
	}
}

func (p *printer) endReply() {
	p.write(p.held.String())
	p.held.Reset()
	p.endLine()
}

func (p *printer) endLine() {
	if p.midLine {
		p.write("\n")
	}
}

package fakeruntime

import (
	"crypto/rand"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/wire"
)

// A message is one that the model sees, as events carry it.
type message struct {
	ID string `json:"id"`
	model.Message
	Source object `json:"source"`
}

func newMessage(role string, source object, content []model.Block) message {
	return message{rand.Text(), model.Message{Role: role, Content: append([]model.Block{}, content...)}, source}
}

func userMessage(source object, content ...model.Block) message {
	return newMessage("user", source, content)
}

func textBlock(text string) model.Block { return model.Block{Type: model.BlockText, Text: text} }

func textOf(blocks []model.Block) string {
	var text strings.Builder
	for _, block := range blocks {
		if block.Type == model.BlockText {
			text.WriteString(block.Text)
		}
	}
	return text.String()
}

// An inbox holds messages that the model has yet to see.
type inbox struct {
	name     string
	messages []message
}

// A session is a root or a subagent.
type session struct {
	*conversation
	id      string
	seq     int64 // of its next event
	history []model.Message

	nextTurn, nextStep inbox // for prompts, and for messages that join the turn under way
	running            bool
	turns, steps       int
	end                wire.TurnEnd // of its last turn
	said               string       // the text of its last reply

	parent   *session // nil for a root
	children int      // subagents that have not finished
	report   func()   // tells the parent that it has finished
}

func newSession(c *conversation, id string, parent *session) *session {
	return &session{conversation: c, id: id, parent: parent, nextTurn: inbox{name: "next-turn"}, nextStep: inbox{name: "next-step"}}
}

// deliver puts m in one of the session's inboxes, and wakes the session if it is idle.
func (s *session) deliver(to *inbox, m message) {
	s.event(wire.EventInboxSpliced, object{"target": to.name, "start": len(to.messages), "inserted": []message{m}})
	if to.messages = append(to.messages, m); !s.running {
		s.setRunning(true)
		s.working.Go(s.work)
	}
}

// take removes up to n messages from one of the session's inboxes.
func (s *session) take(from *inbox, n int) (taken []message) {
	if n = min(n, len(from.messages)); n > 0 {
		s.event(wire.EventInboxSpliced, object{"target": from.name, "start": 0, "removedCount": n, "inserted": []message{}})
		taken, from.messages = from.messages[:n:n], from.messages[n:]
	}
	return taken
}

func (s *session) takeAll(from *inbox) []message { return s.take(from, len(from.messages)) }

func (s *session) setRunning(running bool) {
	status := "idle"
	if s.running = running; running {
		status = "running"
	}
	Notify(wire.SessionStatus, object{"sessionId": s.id, "status": status})
}

func (s *session) event(eventType string, data any) { s.emit(event{Type: eventType, Data: data}) }

// stepEvent is event for the data of the current step.
func (s *session) stepEvent(eventType string, data object) { s.event(eventType, s.inStep(data)) }

func (s *session) inStep(data object) object {
	data["turn"], data["step"] = s.turns, s.steps
	return data
}

// remember adds m to the history, with an event whose data has it.
func (s *session) remember(m message, eventType string, data any) {
	s.history = append(s.history, m.Message)
	s.emit(event{Type: eventType, Data: data, SurfaceOp: "append"})
}

func (s *session) emit(e event) {
	e.Seq, e.Time = s.seq, time.Now().UnixMilli()
	s.seq++
	s.record(s, e)
	Notify(wire.SessionEvent, object{"sessionId": s.id, "event": e})
}

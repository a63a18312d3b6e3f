package harnesstest

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/troupe/troupe/wire"
)

// A message waits in a session's inbox for its turn.
type message struct {
	id      string
	content []json.RawMessage
	script  func(*Turn)
}

func (m *message) onWire() object {
	return object{"id": m.id, "role": "user", "source": object{"kind": "user"}, "content": m.content}
}

func (m *message) text() string {
	var text strings.Builder
	for _, raw := range m.content {
		var block wire.Chunk // a text block has the same two fields
		if wire.Decode(raw, &block) == nil && block.Type == "text" {
			text.WriteString(block.Text)
		}
	}
	return text.String()
}

// A session is a root or a subagent. The server's mutex guards it.
type session struct {
	server   *server
	id       string
	seq      int
	history  []string
	log      *json.Encoder // of history; nil unless the session is stored
	inbox    []*message
	running  bool
	lastSaid string
	onIdle   []func()

	children  int      // background subagents that are running
	onSettled []func() // each is called once, when it is idle and has no running children
}

func (s *session) event(eventType string, data any) {
	Notify(wire.SessionEvent, object{"sessionId": s.id, "event": object{
		"type": eventType, "seq": s.seq, "time": time.Now().UnixMilli(), "data": data,
	}})
	s.seq++
}

func (s *session) setRunning(running bool) {
	status := "idle"
	if s.running = running; running {
		status = "running"
	}
	Notify(wire.SessionStatus, object{"sessionId": s.id, "status": status})
}

func (s *session) deliver(m *message) {
	s.event(wire.EventInboxSpliced, object{"target": "next-turn", "start": len(s.inbox), "inserted": []object{m.onWire()}})
	if s.inbox = append(s.inbox, m); !s.running {
		s.setRunning(true)
		go s.work()
	}
}

func (s *session) remember(prompt string) {
	if s.history = append(s.history, prompt); s.log == nil {
		return
	}
	if err := s.log.Encode(prompt); err != nil {
		panic(err)
	}
}

// work runs one turn for each message until the inbox is empty.
func (s *session) work() {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	for len(s.inbox) > 0 {
		m := s.inbox[0]
		s.inbox = s.inbox[1:]
		t := &Turn{SessionID: s.id, Prompt: m.text(), Content: m.content, History: s.history, session: s, reason: object{"kind": "completed"}}
		s.remember(t.Prompt)

		s.event(wire.EventTurnStart, object{"turn": len(s.history)})
		s.event(wire.EventInboxSpliced, object{"target": "next-turn", "start": 0, "removedCount": 1, "inserted": []object{}})
		t.step()
		s.event("user/message", m.onWire())
		s.server.mu.Unlock()
		m.script(t)
		s.server.mu.Lock()
		t.endStep()
		s.event(wire.EventTurnEnd, object{"turn": len(s.history), "reason": t.reason})
	}
	s.setRunning(false)
	for _, then := range s.onIdle {
		then()
	}
	s.onIdle = nil
	s.settle()
}

func (s *session) settle() {
	if s.running || s.children > 0 {
		return
	}
	for _, then := range s.onSettled {
		then()
	}
	s.onSettled = nil
}

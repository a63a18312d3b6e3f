package agent

import (
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/model"
)

// How long text is held, to be merged with what follows. A delta costs about the same whatever its length.
const (
	watchedWindow   = 80 * time.Millisecond // which leaves time to reach an observer within 100 ms
	unwatchedWindow = time.Second
)

// maxMerged keeps a fast stream's deltas from holding up other sessions.
const maxMerged = 64 << 10

// A deltaMerger merges the deltas of one model call. It is safe for concurrent use.
type deltaMerger struct {
	send   func(kind, text string)
	window time.Duration

	mu    sync.Mutex
	ended []model.Block   // the attempt's earlier blocks
	kind  string          // of its latest
	text  strings.Builder // of that
	sent  int             // how much of text; the rest is held
	timer *time.Timer     // nil until text is first held
	armed bool            // the timer is running
}

func (m *deltaMerger) add(kind, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isFirst := kind != m.kind
	if isFirst {
		m.endBlock()
	}
	m.kind = kind
	m.text.Grow(len(text)) // which doubles it, where WriteString would add a quarter
	m.text.WriteString(text)
	switch {
	case isFirst && m.window == watchedWindow, m.text.Len()-m.sent >= maxMerged:
		m.sendHeld()
	case m.timer == nil:
		m.timer, m.armed = time.AfterFunc(m.untilWindowEnds(), m.flush), true
	case !m.armed:
		m.timer.Reset(m.untilWindowEnds())
		m.armed = true
	}
}

// untilWindowEnds ends the windows of all calls together, so that the actors wake once for all of them.
func (m *deltaMerger) untilWindowEnds() time.Duration {
	return m.window - time.Duration(time.Now().UnixNano())%m.window
}

func (m *deltaMerger) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sendHeld()
}

// endAttempt sends what is held, and returns all that the attempt has sent. The next delta is a first one again.
func (m *deltaMerger) endAttempt() (sent []model.Block) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.endBlock()
	sent, m.ended = m.ended, nil
	return sent
}

func (m *deltaMerger) endBlock() {
	if m.sendHeld(); m.sent > 0 {
		m.ended = append(m.ended, model.Block{Type: m.kind, Text: m.text.String()})
	}
	m.text.Reset()
	m.kind, m.sent = "", 0
}

func (m *deltaMerger) sendHeld() {
	if m.armed {
		m.timer.Stop()
		m.armed = false
	}
	if held := m.text.String()[m.sent:]; held != "" {
		m.send(m.kind, held)
		m.sent += len(held)
	}
}

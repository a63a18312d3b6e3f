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
	sent  []model.Block // by the attempt so far
	kind  string        // of the attempt's latest delta
	held  strings.Builder
	timer *time.Timer // runs while text is held
}

func (m *deltaMerger) add(kind, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isFirst := kind != m.kind
	if isFirst {
		m.sendHeld()
	}
	m.kind = kind
	m.held.WriteString(text)
	switch {
	case isFirst && m.window == watchedWindow, m.held.Len() >= maxMerged:
		m.sendHeld()
	case m.timer == nil:
		m.timer = time.AfterFunc(m.untilWindowEnds(), m.flush)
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
	m.sendHeld()
	sent, m.sent, m.kind = m.sent, nil, ""
	return sent
}

func (m *deltaMerger) sendHeld() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
	if text := m.held.String(); text != "" {
		m.send(m.kind, text)
		m.sent = append(m.sent, model.Block{Type: m.kind, Text: text})
		m.held.Reset()
	}
}

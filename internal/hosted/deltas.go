package hosted

import (
	"sync"
	"time"
)

// How long text is held, to be merged with what follows. A delta costs the runtime about the same whatever its length.
const (
	watchedWindow   = 80 * time.Millisecond // which leaves time to reach an observer within 100 ms
	unwatchedWindow = time.Second
)

// maxMerged keeps a fast stream's items from holding up other sessions.
const maxMerged = 64 << 10

// A deltaMerger merges the deltas of one model call. It is safe for concurrent use.
type deltaMerger struct {
	send    func(modelItem)
	watched bool

	mu    sync.Mutex
	kind  string // of the attempt's latest delta
	held  []byte
	timer *time.Timer // runs while text is held
}

func (m *deltaMerger) add(kind, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	isFirst := kind != m.kind
	if isFirst {
		m.sendHeld()
	}
	m.kind, m.held = kind, append(m.held, text...)
	switch {
	case isFirst && m.watched, len(m.held) >= maxMerged:
		m.sendHeld()
	case m.timer == nil:
		m.timer = time.AfterFunc(m.untilWindowEnds(), m.flush)
	}
}

// untilWindowEnds ends the windows of all calls together, so that the runtime wakes once for all of them.
func (m *deltaMerger) untilWindowEnds() time.Duration {
	window := unwatchedWindow
	if m.watched {
		window = watchedWindow
	}
	return window - time.Duration(time.Now().UnixNano())%window
}

func (m *deltaMerger) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sendHeld()
}

// flushDeltas sends what all of a's calls hold, so that a cancelled turn's log has the whole partial reply.
func (a *agent) flushDeltas() {
	for merger := range a.mergers.Range {
		merger.(*deltaMerger).flush()
	}
}

// endAttempt is flush, after which the next delta is a first one again.
func (m *deltaMerger) endAttempt() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sendHeld()
	m.kind = ""
}

func (m *deltaMerger) sendHeld() {
	if m.timer != nil {
		m.timer.Stop()
		m.timer = nil
	}
	if len(m.held) > 0 {
		m.send(modelItem{Kind: m.kind, Text: string(m.held)})
		m.held = m.held[:0]
	}
}

// Package sessionlog reads, forks and imports a conversation's log, as the bundled runtime writes it to a store.
//
// A log is JSON Lines. A line of type "session" is a header: it says which session
// the events after it belong to. The first header is the root's, and the others'
// sessions are its subagents. A later header of a session replaces an earlier one.
package sessionlog

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

const (
	// HeaderType is the Type of a [Header].
	HeaderType = "session"
	// RunPrefix starts the type of every event about a submitted run.
	RunPrefix = "run/"
	// Removed is the plugin that an empty message names as its source, if it replaces one that did not fit.
	Removed = "troupe"

	eventUserMessage = "user/message"
)

// A Header starts the lines of one session.
type Header struct {
	Type   string `json:"type"`
	ID     string `json:"id"`
	Dir    string `json:"cwd,omitempty"`
	Parent string `json:"parentSession,omitempty"`
	// Background means that the call which started the subagent did not wait for it.
	Background bool `json:"background,omitzero"`
	// HadAgent means that a turn has brought an Agent, so later turns must too.
	HadAgent bool `json:"hadAgent,omitempty"`
}

// A Line is a header or an event.
type Line struct {
	Header
	Seq  int64           `json:"seq"`
	Data json.RawMessage `json:"data"`
	// SurfaceOp is "append" for a message that is added to what the model is shown, or else a [Replacement].
	SurfaceOp json.RawMessage `json:"surfaceOp"`

	Raw []byte `json:"-"`
}

// A Replacement names the messages that another is shown in place of: those
// from the event Start through the event End, but for those in Keep.
type Replacement struct {
	Op    string  `json:"op"`
	Start int64   `json:"start"`
	End   int64   `json:"end"`
	Keep  []int64 `json:"keep,omitempty"`
}

// Replace returns a Replacement.
func Replace(start, end int64, keep ...int64) Replacement {
	return Replacement{"replace", start, end, keep}
}

// Replacement returns what the line's message replaces, if anything.
func (l *Line) Replacement() (r Replacement, ok bool) {
	ok = bytes.HasPrefix(l.SurfaceOp, []byte("{")) && wire.Decode(l.SurfaceOp, &r) == nil
	return r, ok
}

// Event returns the line as an event.
func (l *Line) Event() wire.Event { return wire.Event{Type: l.Type, Data: l.Data, Raw: l.Raw} }

// Read calls f with the root session's headers and events.
func Read(log io.Reader, f func(*Line) error) error {
	var root, current string
	return ReadAll(log, nil, func(line *Line) error {
		if line.Type == HeaderType {
			current, root = line.ID, cmp.Or(root, line.ID)
		}
		if current != root {
			return nil
		}
		return f(line)
	})
}

// ReadAll calls f with each line of a log. If skips is set, the lines that it reports are
// not decoded, and log may be only the end of one.
func ReadAll(log io.Reader, skips func(line []byte) bool, f func(*Line) error) error {
	for lines, n := bufio.NewReader(log), 1; ; n++ {
		raw, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(raw) == 0 {
			return nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if skips != nil && skips(raw) {
			continue
		}
		line := Line{Raw: bytes.TrimSpace(raw)}
		if wire.Decode(raw, &line) != nil || n == 1 && skips == nil && (line.Type != HeaderType || line.ID == "") || f(&line) != nil {
			return fmt.Errorf("%w at line %d", store.ErrDamaged, n) // the cause could quote a prompt
		}
	}
}

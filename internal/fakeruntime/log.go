package fakeruntime

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

const (
	headerType       = "session"
	eventUserMessage = "user/message"
)

// A header says which session the events after it belong to. Package sessionlog describes the format.
type header struct {
	Type     string `json:"type"`
	ID       string `json:"id"`
	Dir      string `json:"cwd"`
	Parent   string `json:"parentSession,omitempty"`
	HadAgent bool   `json:"hadAgent,omitempty"`
}

// An event is one entry of a session's log.
type event struct {
	Type      string `json:"type"`
	Seq       int64  `json:"seq"`
	Time      int64  `json:"time"`
	Data      any    `json:"data"`
	SurfaceOp string `json:"surfaceOp,omitempty"` // "append" for a message that the model sees
}

// A log holds the lines that the host has yet to store.
type log struct {
	unstored   bytes.Buffer
	lastHeader header     // in unstored
	appending  sync.Mutex // keeps the appends in order
	err        error      // once an append has failed, so do all that follow
}

// record adds one of a session's events to the log. A one-shot run has none.
func (c *conversation) record(s *session, e event) {
	if messages.IsOneShot(c.root.id) {
		return
	}
	h := header{Type: headerType, ID: s.id, Dir: c.dir, HadAgent: c.hadAgent}
	if s.parent != nil {
		h.Parent, h.HadAgent = s.parent.id, false
	}
	lines := json.NewEncoder(&c.log.unstored) // it cannot fail on this package's own values
	if h != c.log.lastHeader {
		c.log.lastHeader = h
		_ = lines.Encode(h)
	}
	_ = lines.Encode(e)
}

// flush waits until the host has stored every event so far. A cancel does not end it.
func (c *conversation) flush() error {
	c.await(c.log.appending.Lock)
	defer c.log.appending.Unlock()
	text := c.log.unstored.String()
	c.log.unstored, c.log.lastHeader = bytes.Buffer{}, header{}
	if text == "" || c.log.err != nil {
		return c.log.err
	}
	params := object{"sessionId": c.root.id, "cwd": c.dir, "text": text}
	if err := c.call(context.Background(), wire.MethodAppend, params, new(any)); err != nil {
		c.log.err = &model.Error{Code: "STORE", Message: "the turn was not stored: " + err.Error()}
	}
	return c.log.err
}

// load restores the root from the host's log. Subagents are never resumed, so their events are skipped.
func (c *conversation) load() error {
	var text []byte
	root := c.root
	err := stream(c.ctx, c.server, wire.MethodLog, object{"sessionId": root.id}, new(any), func(piece []byte) { text = append(text, piece...) })
	if err != nil {
		return err
	} else if len(text) == 0 {
		return fmt.Errorf("session %q not found", root.id)
	}

	var current header
	for line := range bytes.Lines(text) {
		var e wire.Event
		switch err = e.UnmarshalJSON(line); {
		case err != nil:
		case e.Type == headerType:
			current = header{}
			if err = wire.Decode(line, &current); current.ID == root.id {
				c.dir, c.hadAgent = current.Dir, c.hadAgent || current.HadAgent
			}
		case current.ID == root.id:
			err = root.replay(e)
		}
		if err != nil {
			return errors.New("corrupt log: a line is neither a header nor a known event") // err could quote a prompt
		}
	}
	if root.seq == 0 || !bytes.HasSuffix(text, []byte("\n")) {
		return errors.New("corrupt log: it is not whole")
	}
	if root.turns > 0 && root.end.Kind == "" { // a crash cut its last turn short
		root.endTurn(wire.TurnEnd{Kind: "interrupted"})
	}
	return nil
}

// replay applies a stored event.
func (s *session) replay(e wire.Event) (err error) {
	seq, _ := e.Stamp()
	s.seq = max(s.seq, seq+1)
	var data struct {
		Message model.Message `json:"message"`
	}
	switch e.Type {
	case wire.EventTurnStart:
		s.turns, s.end = s.turns+1, wire.TurnEnd{}
	case wire.EventTurnEnd:
		s.end, _ = e.TurnEnd()
	case eventUserMessage:
		err = wire.Decode(e.Data, &data.Message)
		s.history = append(s.history, data.Message)
	case wire.EventAssistantMessage, wire.EventToolResult:
		err = wire.Decode(e.Data, &data)
		s.history = append(s.history, data.Message)
	}
	return err
}

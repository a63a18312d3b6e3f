package sessionlog

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/troupe/troupe/internal/model"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// maxImport bounds the texts and images of an import. It is the default bound on a prompt.
const maxImport = 64 << 20

// checkImport reports why history is not one that a conversation could have had.
func checkImport(history []messages.Message) error {
	if len(history) == 0 {
		return errors.New("there are no messages to import")
	}
	c := importCheck{ids: map[string]bool{}}
	for i, m := range history {
		if err := c.add(m); err != nil {
			return fmt.Errorf("message %d: %w", i, err)
		}
	}
	if len(c.unanswered) > 0 {
		return fmt.Errorf("the call %q has no result", c.unanswered[0])
	}
	return nil
}

type importCheck struct {
	ids        map[string]bool
	unanswered []string // the ids of the last reply's calls
	size       int
}

func (c *importCheck) add(m messages.Message) error {
	texts := []string{m.ID, m.Text, m.Reasoning, m.CallID}
	for _, call := range m.ToolCalls {
		texts = append(texts, call.ID, call.Name, call.Arguments)
	}
	for _, text := range texts {
		if c.size += len(text); !utf8.ValidString(text) {
			return errors.New("it is not UTF-8")
		}
	}
	for _, image := range m.Images {
		c.size += len(image.JSON())
	}
	switch isReply, isResult := m.Role == "assistant", m.Role == "tool"; {
	case c.size > maxImport:
		return &messages.LimitError{Limit: "the size of an import", Max: maxImport}
	case !isReply && !isResult && m.Role != "user":
		return fmt.Errorf("its Role is %.40q, and not user, assistant or tool; a system prompt belongs in the agent's Instructions", m.Role)
	case m.ID != "" && c.ids[m.ID]:
		return errors.New("an earlier message has its ID")
	case !isReply && (m.Reasoning != "" || len(m.ToolCalls) > 0 || m.Interrupted || m.Usage != wire.Usage{}),
		!isResult && (m.CallID != "" || m.IsError), isReply && len(m.Images) > 0:
		return fmt.Errorf("it has a field that is not for the Role %s", m.Role)
	case !isResult && m.Text == "" && len(m.Images)+len(m.ToolCalls) == 0:
		return errors.New("it is empty")
	}
	c.ids[m.ID] = true
	if _, err := model.AppendImageBlocks(nil, m.Images...); err != nil {
		return fmt.Errorf("an image: %w", err)
	}
	return c.pairCalls(m)
}

// pairCalls checks that each call's result follows it, before any other message.
func (c *importCheck) pairCalls(m messages.Message) error {
	switch i := slices.Index(c.unanswered, m.CallID); {
	case m.Role == "tool" && i < 0:
		return errors.New("its CallID is not that of a call which waits for its result")
	case m.Role == "tool":
		c.unanswered = slices.Delete(c.unanswered, i, i+1)
	case len(c.unanswered) > 0:
		return fmt.Errorf("the call %q before it has no result", c.unanswered[0])
	}
	for _, call := range m.ToolCalls {
		if strings.TrimSpace(call.ID) == "" {
			return errors.New("a call has no ID")
		}
		c.unanswered = append(c.unanswered, call.ID)
	}
	return nil
}

// imported returns the log of a conversation id whose one turn has the messages, which have been checked.
func imported(id string, history []messages.Message) store.Entry {
	now := time.Now()
	log := appendLine(nil, Header{Type: HeaderType, ID: id})
	log = appendLine(log, event{Type: wire.EventTurnStart, Time: now.UnixMilli(), Data: object{"turn": 1}})
	for i, m := range history {
		e := eventOf(m)
		e.Seq, e.Time, e.SurfaceOp = int64(i+1), cmp.Or(m.Time.UTC(), now).UnixMilli(), "append"
		log = appendLine(log, e)
	}
	return store.Entry{Time: now, Data: appendLine(log, turnEnd(int64(len(history)+1), "completed"))}
}

type object = map[string]any

// An event is one that this package writes.
type event struct {
	Type      string `json:"type"`
	Seq       int64  `json:"seq"`
	Time      int64  `json:"time"`
	SurfaceOp string `json:"surfaceOp,omitempty"`
	Data      object `json:"data"`
}

func turnEnd(seq int64, kind string) event {
	return event{Type: wire.EventTurnEnd, Seq: seq, Time: time.Now().UnixMilli(), Data: object{"reason": object{"kind": kind}}}
}

func eventOf(m messages.Message) event {
	var content []model.Block
	if m.Reasoning != "" {
		content = append(content, model.Block{Type: model.BlockReasoning, Text: m.Reasoning})
	}
	content, _ = model.AppendImageBlocks(append(content, model.Block{Type: model.BlockText, Text: m.Text}), m.Images...)
	for _, call := range m.ToolCalls {
		content = append(content, model.Block{Type: model.BlockToolCall, ID: call.ID, Name: call.Name, Arguments: call.Arguments})
	}
	message := object{"id": cmp.Or(m.ID, rand.Text()), "role": "user", "content": content, "source": object{"kind": m.Role}}
	switch m.Role {
	case "assistant":
		message["role"], message["source"] = m.Role, object{"kind": "model"}
		return event{Type: wire.EventAssistantMessage, Data: object{"message": message, "usage": m.Usage, "interrupted": m.Interrupted}}
	case "tool":
		message["content"] = []model.Block{{Type: model.BlockToolResult, ToolCallID: m.CallID, Content: content, IsError: m.IsError}}
		return event{Type: wire.EventToolResult, Data: object{"message": message}}
	}
	return event{Type: eventUserMessage, Data: message}
}

func appendLine(log []byte, value any) []byte {
	line, _ := json.Marshal(value) // it holds only strings, numbers and valid JSON
	return append(append(log, line...), '\n')
}

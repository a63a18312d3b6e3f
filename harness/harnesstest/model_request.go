package harnesstest

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A modelAPI reads one call's request, and writes its reply, in the form of one API.
type modelAPI interface {
	read() error
	text(piece string)
	toolCall(id, name, arguments string)
	finish(reason string) // as chat completions name it
}

// read fills in c from its request, and reports what a real server would refuse.
func (c *ModelCall) read() (err error) {
	c.api = chatAPI{c}
	if strings.HasSuffix(c.Request.URL.Path, "/messages") {
		c.api = &messagesAPI{call: c}
	}
	if c.Body, err = io.ReadAll(c.Request.Body); err != nil {
		return err
	}
	if err := c.api.read(); err != nil {
		return err
	}
	return checkToolCalls(c.Messages)
}

// checkToolCalls requires that arguments are JSON, and that a message's calls are followed at once by their results.
func checkToolCalls(history []ModelMessage) error {
	var unanswered []string
	for _, m := range history {
		if m.Role == "tool" {
			i := slices.Index(unanswered, m.ToolCallID)
			if i < 0 {
				return fmt.Errorf("the tool result %q follows no call", m.ToolCallID)
			}
			unanswered = slices.Delete(unanswered, i, i+1)
		} else if len(unanswered) > 0 {
			break
		}
		for _, call := range m.ToolCalls {
			if !json.Valid([]byte(call.Arguments)) {
				return fmt.Errorf("the arguments of the tool call %q are not JSON", call.ID)
			}
			unanswered = append(unanswered, call.ID)
		}
	}
	if len(unanswered) > 0 {
		return fmt.Errorf("the tool call %q has no result", unanswered[0])
	}
	return nil
}

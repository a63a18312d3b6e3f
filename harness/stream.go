package harness

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/troupe/troupe/wire"
)

// An Update is one step of a run.
type Update struct {
	// Seq numbers a submitted run's steps from 1: see [RunHandle.Updates]. It is 0 for other runs.
	Seq int64
	// Notification is what the runtime sent.
	Notification Notification
	// Text is what the step adds to the root session's replies: a delta, or a whole
	// message from a runtime that sends none. Replies before a tool call are part of it.
	Text string
	// Retracted is how many bytes to take off the end of the Text so far. It is set
	// when a reply has broken off, and the model is asked for it again.
	Retracted int
	// Reasoning and RetractedReasoning are the same as those two, for what the model thinks before it replies.
	Reasoning          string
	RetractedReasoning int
	// ToolCall is set when a call is about to be approved or run, and ToolResult when it has ended. They may be a subagent's.
	ToolCall   *wire.ToolCall
	ToolResult *wire.ToolResult
	// Root reports whether the step is the root session's, rather than a subagent's.
	Root bool
	// Result is set in the last step of a Stream, which has nothing else.
	Result *Result
}

// toUpdates returns a function that turns one run's notifications into updates
// for the observers. It returns nil if there are none.
func toUpdates(observers []func(Update) error) func(Notification) error {
	if len(observers) == 0 {
		return nil
	}
	var updates updater
	return func(n Notification) error {
		u := updates.next(n)
		for _, observe := range observers {
			if err := observe(u); err != nil {
				return err
			}
		}
		return nil
	}
}

// An updater turns one run's notifications into updates.
type updater struct {
	root            string
	text, reasoning int // the bytes of the message under way that have come as deltas
}

func (s *updater) next(n Notification) Update {
	if s.root == "" {
		s.root = n.SessionID // the first notification is the root's receipt
	}
	u := Update{Notification: n, Root: n.SessionID == s.root}
	switch event := n.Event; {
	case event.Type == wire.EventToolCall:
		call, _ := event.ToolCall()
		u.ToolCall = &call
	case event.Type == wire.EventToolResult:
		if result, ok := event.ToolResult(); ok {
			u.ToolResult = &result
		}
	case !u.Root:
	case event.Type == wire.EventAssistantChunk:
		switch chunk, _ := event.Chunk(); chunk.Type {
		case "text-delta":
			u.Text, s.text = chunk.Text, s.text+len(chunk.Text)
		case "reasoning-delta":
			u.Reasoning, s.reasoning = chunk.Text, s.reasoning+len(chunk.Text)
		}
	case event.Type == wire.EventAssistantMessage:
		if s.text == 0 {
			message, _ := event.AssistantMessage()
			if u.Text = message.Text; s.reasoning == 0 {
				u.Reasoning = message.Reasoning
			}
		}
		s.text, s.reasoning = 0, 0
	case event.Type == wire.EventRetry, event.Type == wire.EventTurnStart: // the last turn may have failed in mid-reply
		u.Retracted, u.RetractedReasoning = s.text, s.reasoning
		s.text, s.reasoning = 0, 0
	}
	return u
}

var errLeftLoop = fmt.Errorf("the caller left the loop: %w", context.Canceled)

type runFunc func(context.Context, string, ...RunOption) (*Result, error)

func stream(ctx context.Context, run runFunc, prompt string, opts []RunOption) iter.Seq2[Update, error] {
	return func(yield func(Update, error) bool) {
		left := false
		result, err := run(ctx, prompt, append(slices.Clip(opts), func(o *runOptions) {
			o.observers = append(o.observers, func(u Update) error {
				if left = left || !yield(u, nil); left {
					return errLeftLoop
				}
				return nil
			})
		})...)
		if !left {
			yield(Update{Result: result}, err)
		}
	}
}

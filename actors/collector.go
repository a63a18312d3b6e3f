package actors

import (
	"errors"

	"github.com/troupe/troupe/internal/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// A collector builds a run's Result from its notifications, and passes them on to the caller.
type collector struct {
	request *messages.Run
	limit   int // Limits.HistoryBytes
	turn    driver.Turn

	result        messages.Result
	notifications []wire.Notification
	size          int          // of notifications, in bytes
	end           wire.TurnEnd // how the root's last turn ended; zero while one is under way
}

// add takes the run's next notification. An error means that the run must fail.
func (c *collector) add(n *wire.Notification) error {
	return errors.Join(c.passOn(n), c.read(n))
}

func (c *collector) passOn(n *wire.Notification) error {
	live := c.request.Live
	if c.request.NoHistory {
		if live == nil {
			return nil
		}
		return live.Push(*n)
	}
	if c.size += n.Size(); c.size > c.limit {
		return historyFull(c.limit)
	}
	if c.notifications == nil {
		c.notifications = make([]wire.Notification, 0, 12) // enough for a run with one reply
	}
	if c.notifications = append(c.notifications, *n); live == nil {
		return nil
	}
	return live.Share(&c.notifications[len(c.notifications)-1])
}

func historyFull(limit int) error {
	return &messages.LimitError{Limit: "Limits.HistoryBytes", Max: limit}
}

// read takes from an event what the Result needs.
func (c *collector) read(n *wire.Notification) error {
	if n.Method != wire.SessionEvent {
		return nil
	}
	fromRoot := n.SessionID == c.result.SessionID
	switch n.Event.Type {
	case "":
		return &messages.ProtocolError{Reason: "an event is not an object with a type", Payload: n.Params}
	case wire.EventAssistantMessage:
		message, ok := n.Event.AssistantMessage()
		if fromRoot && !ok {
			return &messages.ProtocolError{Reason: "an assistant message has no array of typed blocks", Payload: n.Params}
		}
		if fromRoot {
			c.result.FinalResponse, c.result.Model = message.Text, message.Model
		}
		return c.turn.Spend(message.Provider, message.Usage)
	case wire.EventCompaction:
		var summary struct {
			Provider string     `json:"provider"`
			Usage    wire.Usage `json:"usage"`
		}
		_ = wire.Decode(n.Event.Data, &summary) // one without usage costs nothing
		return c.turn.Spend(summary.Provider, summary.Usage)
	case wire.EventTurnStart, wire.EventTurnEnd:
		if fromRoot {
			c.end, _ = n.Event.TurnEnd()
		}
	}
	return nil
}

// endTurn returns the error of a run whose session has gone idle, or nil if it succeeded.
func (c *collector) endTurn() error {
	if c.end.Kind == "" {
		c.end.Kind, c.end.Error.Message = "aborted", "the session went idle without ending its turn"
	}
	return c.turn.Err(c.end)
}

// finish returns the Result. The collector must not be used afterwards.
func (c *collector) finish() *messages.Result {
	result := c.result
	result.FinishReason, result.Usage = c.end.Kind, c.turn.Usage()
	result.SetHistory(c.notifications)
	return &result
}

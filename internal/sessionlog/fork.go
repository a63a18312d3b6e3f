package sessionlog

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

// Fork returns the log of a conversation id that has the root's finished turns.
// It has the results of their subagents, but not the subagents' own logs.
func Fork(log io.Reader, id string) (store.Entry, error) {
	var events []byte
	finished := 0
	entry, err := startFork(log, id, func(event *Line) error {
		if events = append(append(events, event.Raw...), '\n'); event.Type == wire.EventTurnEnd {
			finished = len(events)
		}
		return nil
	})
	if err == nil && finished == 0 {
		err = fmt.Errorf("%w: the conversation has no finished turn", messages.ErrInvalid)
	}
	entry.Data = append(entry.Data, events[:finished]...)
	return entry, err
}

// forkBefore is [Fork] for all that precedes a message of the [History], in whatever turn.
func forkBefore(log io.Reader, id, messageID string) (store.Entry, error) {
	var (
		events []byte
		next   int64 // the seq after events
		h      history
		found  bool
	)
	isWanted := func(m messages.Message) bool { return m.ID == messageID }
	entry, err := startFork(log, id, func(event *Line) error {
		if found {
			return nil
		}
		if err := h.add(event.Event()); err != nil {
			return err
		}
		// What waits in the inbox is left out, or the fork's first turn would read it.
		if found = len(h.messages) > 0 && isWanted(h.messages[len(h.messages)-1]); !found && event.Type != wire.EventInboxSpliced {
			events, next = append(append(events, event.Raw...), '\n'), event.Seq+1
		}
		return nil
	})
	if err == nil && !found && !slices.ContainsFunc(h.unread, isWanted) {
		err = fmt.Errorf("%w: the conversation has no message with that ID", messages.ErrInvalid)
	}
	// Were the turn left open, its calls that lack a result would be said to have had no effect.
	entry.Data = appendLine(append(entry.Data, events...), turnEnd(next, "interrupted"))
	return entry, err
}

// startFork returns an entry with the fork's header, and calls f with the root's events.
func startFork(log io.Reader, id string, f func(*Line) error) (store.Entry, error) {
	header := map[string]json.RawMessage{}
	err := Read(log, func(line *Line) error {
		switch {
		case line.Type == HeaderType:
			clear(header)
			return json.Unmarshal(line.Raw, &header)
		case strings.HasPrefix(line.Type, RunPrefix): // submitted runs stay with their conversation
			return nil
		}
		return f(line)
	})
	entry := store.Entry{Time: time.Now()}
	_ = json.Unmarshal(header["cwd"], &entry.Workspace) // it may have none
	header["id"], _ = json.Marshal(id)
	entry.Data = appendLine(nil, header)
	return entry, err
}

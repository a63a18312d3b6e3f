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
	var header map[string]json.RawMessage
	var events []byte
	finished := 0
	err := Read(log, func(event *Line) error {
		if event.Type == HeaderType {
			header = nil
			return json.Unmarshal(event.Raw, &header)
		}
		if strings.HasPrefix(event.Type, RunPrefix) { // submitted runs stay with their conversation
			return nil
		}
		events = append(append(events, event.Raw...), '\n')
		if event.Type == wire.EventTurnEnd {
			finished = len(events)
		}
		return nil
	})
	if err != nil {
		return store.Entry{}, err
	} else if finished == 0 {
		return store.Entry{}, fmt.Errorf("%w: the conversation has no finished turn", messages.ErrInvalid)
	}

	entry := store.Entry{Time: time.Now()}
	_ = json.Unmarshal(header["cwd"], &entry.Workspace) // it is only shown in listings
	header["id"], _ = json.Marshal(id)
	line, err := json.Marshal(header)
	entry.Data = slices.Concat(line, []byte("\n"), events[:finished])
	return entry, err
}

// Package sessionlog reads a conversation's log, as the bundled runtime writes it to a store.
//
// A log is JSON Lines. A line of type "session" is a header: it says which session
// the events after it belong to. The first header is the root's, and the others'
// sessions are its subagents. A later header of a session replaces an earlier one.
package sessionlog

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/troupe/troupe/store"
	"github.com/troupe/troupe/wire"
)

const headerType = "session"

// eachRootLine calls f with the root session's headers and events.
func eachRootLine(log io.Reader, f func(wire.Event) error) error {
	var root, current string
	for lines, n := bufio.NewReader(log), 1; ; n++ {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		var event wire.Event
		if err = event.UnmarshalJSON(line); err == nil && event.Type == headerType {
			var header struct {
				ID string `json:"id"`
			}
			err = wire.Decode(line, &header)
			current, root = header.ID, cmp.Or(root, header.ID)
		}
		if err == nil && current == root && root != "" {
			err = f(event)
		}
		if err != nil || root == "" {
			return fmt.Errorf("%w at line %d", store.ErrDamaged, n) // err could quote a prompt
		}
	}
}

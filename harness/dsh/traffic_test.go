package dsh_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/wire"
)

// These compare what a fake sends with what a real runtime does.

// trafficOf runs prompt, and calls release whenever the root goes idle.
func trafficOf(t *testing.T, h *harness.Harness, prompt string, release func()) []harness.Notification {
	t.Helper()
	result, err := h.Run(must.Context(t), prompt, harness.WithObserver(func(u harness.Update) {
		if u.Root && u.Notification.Status() == "idle" {
			release()
		}
	}))
	if err != nil {
		_ = must.As[*harness.TurnError](t, err)
	}
	return result.Notifications
}

// outlineOf lists each session's steps in order, without those that the fakes do not send.
func outlineOf(notifications []harness.Notification) string {
	var sessions []string
	steps := map[string][]string{}
	for _, n := range notifications {
		chunk, _ := n.Event.Chunk()
		end, _ := n.Event.TurnEnd()
		prefix, _, _ := strings.Cut(n.Event.Type, "/")
		switch {
		case n.Event.Type != "" && !slices.Contains([]string{"agent", "turn", "step", "user", "assistant", "tool"}, prefix):
			continue
		case n.Event.Type == "assistant/attempt", chunk.Type == "finish": // a failed call has these too
			continue
		case n.Method == wire.SubagentFinished: // its exact position varies, so record only which turn it follows
			steps["finished"] = append(steps["finished"], fmt.Sprint("after ", strings.Count(fmt.Sprint(steps[n.SessionID]), "running")))
			continue
		case !slices.Contains(sessions, n.SessionID):
			sessions = append(sessions, n.SessionID)
		}
		steps[n.SessionID] = append(steps[n.SessionID], cmp.Or(chunk.Type, end.Kind, n.Event.Type, n.Status(), n.Method))
	}
	var text strings.Builder
	for _, id := range append(sessions, "finished") {
		fmt.Fprintln(&text, slices.Compact(steps[id]))
	}
	return text.String()
}

// shapeOf returns the [jsonShape] of each notification, under its type.
func shapeOf(notifications []harness.Notification) (fields []string) {
	for _, n := range notifications {
		fields = append(fields, jsonShape(cmp.Or(n.Event.Type, n.Method), n.Params)...)
	}
	return fields
}

// jsonShape returns the path and the type of every field, sorted.
func jsonShape(root string, encoded []byte) (fields []string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		fields = append(fields, fmt.Sprintf("%s %T", path, value))
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				walk(path+"."+key, field)
			}
		case []any:
			for _, item := range value {
				walk(path+"[]", item)
			}
		}
	}
	var value any
	must.Get(0, json.Unmarshal(encoded, &value))
	walk(root, value)
	slices.Sort(fields)
	return fields
}

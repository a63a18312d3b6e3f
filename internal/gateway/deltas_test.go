package gateway

import (
	"fmt"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestOnlyDeltasOfOneBlockAreJoined(t *testing.T) {
	event := func(index int, kind, value string) string {
		return fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":{"type":"%s_delta","%[2]s":%s}}`, index, kind, value)
	}
	text := func(value string) string { return event(0, "text", value) }
	apart := []string{
		start, text(`"a"`), event(1, "text", `"b"`), event(1, "thinking", `"c"`), closeText, event(1, "thinking", `"d"`),
		event(1, "signature", `"e"`), event(1, "signature", `"f"`), text("null"), text("7"), stop,
	}
	for name, c := range map[string]struct{ given, want []string }{
		"nothing":      {nil, nil},
		"other events": {apart, apart},
		"text":         {[]string{start, text(`"a\""`), text(`""`), text(`"\\b"`), stop}, []string{start, text(`"a\"\\b"`), stop}},
		"reasoning":    {slices.Repeat([]string{event(2, "thinking", `"hm"`)}, 2), []string{event(2, "thinking", `"hmhm"`)}},
		"a split pair": {[]string{text(`"\ud83d"`), text(`"\ude00"`)}, []string{text(`"\ud83d\ude00"`)}},
	} {
		t.Run(name, func(t *testing.T) {
			must.Equal(t, string(joinDeltas([]byte(events(c.given...)))), events(c.want...))
		})
	}
}

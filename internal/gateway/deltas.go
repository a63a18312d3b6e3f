package gateway

import (
	"bytes"
	"encoding/json"

	"github.com/troupe/troupe/wire"
)

var eventStart, eventEnd = []byte("data: "), []byte("\n\n")

// A delta is an event that adds to a block of text or of reasoning.
// Its string stays encoded, since a surrogate pair may be split between two deltas.
type delta struct {
	Type  string `json:"type"`
	Index int    `json:"index"`
	Delta struct {
		Type     string          `json:"type"`
		Text     json.RawMessage `json:"text,omitempty"`
		Thinking json.RawMessage `json:"thinking,omitempty"`
	} `json:"delta"`
}

// parseDelta returns nil for any other event.
func parseDelta(event []byte) *delta {
	d := new(delta)
	if wire.Decode(bytes.TrimPrefix(event, eventStart), d) != nil || d.Type != "content_block_delta" {
		return nil
	}
	if text := d.text(); text == nil || !bytes.HasPrefix(*text, []byte(`"`)) {
		return nil
	}
	return d
}

func (d *delta) text() *json.RawMessage {
	switch d.Delta.Type {
	case "text_delta":
		return &d.Delta.Text
	case "thinking_delta":
		return &d.Delta.Thinking
	}
	return nil
}

// join adds next's text to d's, if next continues the same block. Either may be nil.
func (d *delta) join(next *delta) bool {
	if d == nil || next == nil || d.Index != next.Index || d.Delta.Type != next.Delta.Type {
		return false
	}
	text := d.text()
	*text = append((*text)[:len(*text)-1], (*next.text())[1:]...) // without the quotes between them
	return true
}

// joinDeltas makes one event of each series of deltas, and leaves the others as they are.
// dsh parses, logs and reports every event, which costs it far more than this.
func joinDeltas(events []byte) (joined []byte) {
	var series *delta
	var first []byte // the event that began the series, or nil once another has joined it
	endSeries := func() {
		if first == nil && series != nil {
			data, _ := json.Marshal(series) // it was decoded from JSON
			first = append(append(bytes.Clone(eventStart), data...), eventEnd...)
		}
		joined = append(joined, first...)
	}
	for _, event := range bytes.SplitAfter(events, eventEnd) {
		if next := parseDelta(event); series.join(next) {
			first = nil
		} else {
			endSeries()
			series, first = next, event
		}
	}
	endSeries()
	return joined
}

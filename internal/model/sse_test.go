package model

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/troupe/troupe/internal/must"
)

type seenEvent struct {
	name, data string
	cut        bool
}

func allEvents(body io.Reader) (seen []seenEvent, err error) {
	for e, err := range readEvents(body) {
		if err != nil {
			return seen, err
		}
		seen = append(seen, seenEvent{e.name, string(e.data), e.cut})
	}
	return seen, nil
}

func TestEventsAreReadHoweverTheyAreSplit(t *testing.T) {
	long := strings.Repeat("x", 10_000)
	for stream, want := range map[string][]seenEvent{
		"data: a\n\ndata:b\n\n":                          {{data: "a"}, {data: "b"}},
		"data: a\ndata\ndata:  b\n\n":                    {{data: "a\n\n b"}},
		"\uFEFFevent: error\ndata: a\n\ndata: b\n\n":     {{name: "error", data: "a"}, {data: "b"}},
		": comment\n\n\nid: 1\nretry: 2\ndata: a: b\n\n": {{data: "a: b"}},
		"data: " + long + "\ndata: " + long + "\n\n":     {{data: long + "\n" + long}},
		"data: a\n":          {{data: "a"}},
		"data: a\n\ndata: b": {{data: "a"}, {data: "b", cut: true}},
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			stream := strings.ReplaceAll(stream, "\n", end)
			for _, body := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream)), iotest.DataErrReader(strings.NewReader(stream))} {
				got := must.Get(allEvents(body))
				must.True(t, slices.Equal(got, want), "%.50q gave %.50v", stream, got)
			}
		}
	}
}

func TestAnEventThatAnErrorCutsIsNotYielded(t *testing.T) {
	got, err := allEvents(io.MultiReader(strings.NewReader("data: a\n\ndata: b"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	must.True(t, errors.Is(err, io.ErrUnexpectedEOF), "the error is %v", err)
	must.True(t, slices.Equal(got, []seenEvent{{data: "a"}}), "the events are %v", got)
}

func TestAnEventOfManyLinesIsBounded(t *testing.T) {
	line := "data: " + strings.Repeat("x", 1000) + "\n"
	_, err := allEvents(strings.NewReader(strings.Repeat(line, maxEvent/1000+1)))
	must.True(t, errors.Is(err, bufio.ErrTooLong), "the error is %v", err)
}

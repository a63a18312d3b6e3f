package model

import (
	"bufio"
	"bytes"
	"io"
	"iter"
	"sync"
)

// An event is a server-sent event. Its data is valid only until the next one is read.
type event struct {
	name string
	data []byte
	cut  bool // the stream ended in the middle of its last line
}

// isIdle reports whether the event only keeps the connection alive.
func (e *event) isIdle() bool { return e.name == "ping" || len(bytes.TrimSpace(e.data)) == 0 }

// eventBuffers have room for one read, and for a usual event.
type eventBuffers struct {
	lines [1 << 10]byte
	data  [512]byte
}

var spareBuffers = sync.Pool{New: func() any { return new(eventBuffers) }}

// readEvents yields a stream's events, the last one even without its blank line. An error
// ends it: body's, or [bufio.ErrTooLong]. Unlike the libraries, it allocates nothing for each event.
func readEvents(body io.Reader) iter.Seq2[*event, error] {
	return func(yield func(*event, error) bool) {
		buffers := spareBuffers.Get().(*eventBuffers)
		defer spareBuffers.Put(buffers)
		var split lineSplitter
		lines := bufio.NewScanner(body)
		lines.Buffer(buffers.lines[:], maxEvent)
		lines.Split(split.next)

		e := event{data: buffers.data[:0]}
		for first := true; lines.Scan(); first = false {
			line := lines.Bytes()
			if first {
				line = bytes.TrimPrefix(line, []byte("\uFEFF"))
			}
			switch {
			case len(e.data)+len(line) > maxEvent:
				yield(nil, bufio.ErrTooLong)
				return
			case len(line) > 0:
				e.add(line)
			case !e.end(yield):
				return
			}
		}
		if err := lines.Err(); err != nil {
			yield(nil, err)
			return
		}
		e.cut = split.cut
		e.end(yield)
	}
}

func (e *event) add(line []byte) {
	field, value, _ := bytes.Cut(line, []byte(":"))
	switch value = bytes.TrimPrefix(value, []byte(" ")); string(field) {
	case "data":
		e.data = append(append(e.data, value...), '\n')
	case "event":
		e.name = string(value)
	}
}

// end yields the event, unless it has no field, and empties it for the next.
func (e *event) end(yield func(*event, error) bool) (more bool) {
	if e.name == "" && len(e.data) == 0 {
		return true
	}
	e.data = bytes.TrimSuffix(e.data, []byte("\n"))
	more = yield(e, nil)
	e.name, e.data = "", e.data[:0]
	return more
}

// A lineSplitter ends a line at LF, CR LF or CR. It does not wait to see what follows a CR.
type lineSplitter struct {
	afterCR bool
	cut     bool // the last line had no end
}

func (s *lineSplitter) next(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	if s.afterCR && data[0] == '\n' {
		advance, data = 1, data[1:]
	}
	line, _, ended := bytes.Cut(data, []byte("\n"))
	line, _, s.afterCR = bytes.Cut(line, []byte("\r"))
	switch {
	case ended || s.afterCR:
		return advance + len(line) + 1, line, nil
	case atEOF && len(line) > 0:
		s.cut = true
		return advance + len(line), line, nil
	}
	return advance, nil, nil
}

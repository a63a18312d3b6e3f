package wire

import (
	"bytes"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxInterned bounds the scanner's table of names and session ids.
const maxInterned = 1 << 14

// A scanner reads a frame's envelope in one validating pass, and copies only the
// params. As in JSON.parse, the last of two equal keys wins.
type scanner struct {
	line    []byte
	input   bytes.Buffer
	decoder jsontext.Decoder
	err     error // the line's first

	scratch  []byte
	interned map[string]string
}

// A span locates a value in the line. The zero span is an absent value.
type span struct{ from, to int }

type (
	paramsSpans struct {
		span
		session, parent span
		event           eventSpans
	}
	eventSpans struct {
		span
		kind, data span
	}
)

func (s *scanner) scan(line []byte) (Frame, bool) {
	s.line, s.input, s.err = line, *bytes.NewBuffer(line), nil
	s.decoder.Reset(&s.input, lenient)
	var id, method, result, failure span
	var params paramsSpans
	whole := s.object(func(key span) {
		switch string(s.unquote(key)) {
		case "id":
			id = s.value()
		case "method":
			method = s.value()
		case "params":
			params = s.params()
		case "result":
			result = s.value()
		case "error":
			failure = s.value()
		default:
			s.value()
		}
	})
	if s.err != nil || len(bytes.Trim(line[whole.to:], " \t\r\n")) > 0 {
		return Frame{}, false
	}

	frame := Frame{Notification: s.notification(s.text(method), params)}
	if kind := s.kind(id); kind == '"' || kind == '0' {
		frame.RPC = &RPC{ID: s.clone(id), Result: s.clone(result)}
		if s.kind(failure) == '{' {
			frame.RPC.Error = s.clone(failure)
		}
	}
	return frame, frame.Method != "" || frame.RPC != nil
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// value reads any value.
func (s *scanner) value() span {
	value, err := s.decoder.ReadValue()
	if s.fail(err); s.err != nil {
		return span{}
	}
	to := int(s.decoder.InputOffset())
	return span{to - len(value), to}
}

// object reads any value. For each key of an object it calls member, which must read the key's value.
func (s *scanner) object(member func(key span)) span {
	if s.decoder.PeekKind() != '{' {
		return s.value()
	}
	from := s.delimiter() - 1
	for s.err == nil && s.decoder.PeekKind() != '}' {
		member(s.value())
	}
	return span{from, s.delimiter()}
}

// delimiter reads one, and returns where it ends.
func (s *scanner) delimiter() int {
	_, err := s.decoder.ReadToken()
	s.fail(err)
	return int(s.decoder.InputOffset())
}

func (s *scanner) params() (p paramsSpans) {
	p.span = s.object(func(key span) {
		switch string(s.unquote(key)) {
		case "sessionId":
			p.session = s.value()
		case "parentSessionId":
			p.parent = s.value()
		case "event":
			p.event = s.event()
		default:
			s.value()
		}
	})
	return p
}

func (s *scanner) event() (e eventSpans) {
	e.span = s.object(func(key span) {
		switch string(s.unquote(key)) {
		case "type":
			e.kind = s.value()
		case "data":
			e.data = s.value()
		default:
			s.value()
		}
	})
	return e
}

func (s *scanner) notification(method string, p paramsSpans) Notification {
	n := Notification{Method: method, Params: s.clone(p.span)}
	if method == SubagentStarted || method == SubagentFinished {
		p.session = p.parent
	}
	n.SessionID = s.text(p.session)
	within := func(v span) []byte {
		if v.to == 0 {
			return nil
		}
		return n.Params[v.from-p.from : v.to-p.from : v.to-p.from]
	}
	if method == SessionEvent {
		n.Event = Event{Type: s.text(p.event.kind), Data: within(p.event.data), Raw: within(p.event.span)}
	}
	return n
}

func (s *scanner) kind(v span) jsontext.Kind {
	return jsontext.Value(s.line[v.from:v.to]).Kind()
}

func (s *scanner) clone(v span) []byte {
	if v.to == 0 {
		return nil
	}
	return bytes.Clone(s.line[v.from:v.to])
}

// unquote returns a string value's text, valid until the next call; nil for other values.
func (s *scanner) unquote(v span) []byte {
	quoted := s.line[v.from:v.to]
	if len(quoted) == 0 || quoted[0] != '"' {
		return nil
	}
	if inside := quoted[1 : len(quoted)-1]; isPlain(inside) {
		return inside
	}
	s.scratch, _ = jsontext.AppendUnquote(s.scratch[:0], quoted) // a lone surrogate becomes U+FFFD
	return s.scratch
}

// isPlain reports whether the inside of a JSON string is ASCII without escapes.
func isPlain(inside []byte) bool {
	for _, c := range inside {
		if c == '\\' || c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// text is like unquote, but returns a string. The same few strings recur in every frame, so they are interned.
func (s *scanner) text(v span) string {
	b := s.unquote(v)
	if known, ok := s.interned[string(b)]; ok {
		return known
	}
	fresh := string(b)
	if len(fresh) <= maxSessionID {
		if s.interned == nil || len(s.interned) == maxInterned {
			s.interned = map[string]string{}
		}
		s.interned[fresh] = fresh
	}
	return fresh
}

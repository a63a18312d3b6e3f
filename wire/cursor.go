package wire

import "github.com/go-json-experiment/json/jsontext"

// maxDepth is the nesting limit, the same as in Go's JSON decoders.
const maxDepth = 10_000

// A span locates a value in the line. The zero span is an absent value.
type span struct {
	from, to int
	plain    bool // a string without escapes
}

// A cursor reads and validates one line of JSON. It replaces jsontext.Decoder, whose
// bookkeeping would be much of the CPU cost of a notification. It checks the structure,
// strings without escapes and integers itself, and has jsontext check other values.
type cursor struct {
	line   []byte
	at     int
	depth  int
	failed bool
}

// peek skips white space and returns the next byte, or 0 at the end.
func (c *cursor) peek() byte {
	for ; c.at < len(c.line); c.at++ {
		if b := c.line[c.at]; b > ' ' || b != ' ' && b != '\t' && b != '\r' && b != '\n' {
			return b
		}
	}
	return 0
}

func (c *cursor) skip(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.at++
	return true
}

func (c *cursor) require(ok bool) { c.failed = c.failed || !ok }

// atEnd reports whether the line was one valid value.
func (c *cursor) atEnd() bool { return !c.failed && c.peek() == 0 && c.at == len(c.line) }

// value reads any value.
func (c *cursor) value() span { return c.object(nil) }

// object reads any value. For each key of an object it calls member, which must read
// the key's value. With a nil member, the values are skipped.
func (c *cursor) object(member func(key span)) span {
	first := c.peek()
	from := c.at
	switch first {
	case '"':
		return c.quoted()
	case '{':
		for more := c.enter('}'); more; more = c.next('}') {
			c.require(c.peek() == '"')
			key := c.quoted()
			if c.require(c.skip(':')); member != nil && !c.failed {
				member(key)
			} else if !c.failed {
				c.value()
			}
		}
	case '[':
		for more := c.enter(']'); more; more = c.next(']') {
			c.value()
		}
	default:
		c.literal()
	}
	return span{from: from, to: c.at}
}

// enter and next report whether an object or an array has another element.
func (c *cursor) enter(closer byte) bool {
	c.at++
	if c.require(c.depth < maxDepth); c.failed || c.skip(closer) {
		return false
	}
	c.depth++
	return true
}

func (c *cursor) next(closer byte) bool {
	if !c.failed && c.skip(',') {
		return true
	}
	c.require(c.skip(closer))
	c.depth--
	return false
}

// ordinary marks the bytes that need no escape in a string.
var ordinary = func() (table [256]bool) {
	for b := range table {
		table[b] = b >= ' ' && b != '"' && b != '\\'
	}
	return table
}()

func (c *cursor) quoted() span {
	line, from, plain := c.line, c.at, true
	for i := from + 1; i < len(line); i++ {
		if ordinary[line[i]] {
			continue
		}
		if line[i] == '"' {
			c.at = i + 1
			c.require(plain || jsontext.Value(line[from:c.at]).IsValid(lenient))
			return span{from, c.at, plain}
		}
		plain = false
		i++ // skip the escaped byte; after a control character this is harmless, as the string is invalid anyway
	}
	c.failed = true
	return span{}
}

// literal reads a number, true, false or null.
func (c *cursor) literal() {
	line, from, digits := c.line, c.at, true
	to := from
	for ; to < len(line) && line[to] > ' ' && line[to] != ',' && line[to] != '}' && line[to] != ']'; to++ {
		digits = digits && line[to]-'0' <= 9
	}
	c.at = to
	integer := digits && (to == from+1 || to > from && line[from] != '0')
	c.require(integer || jsontext.Value(line[from:to]).IsValid())
}

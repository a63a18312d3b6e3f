package model

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A joiner joins JSON strings into valid UTF-8, also where a character is split between two.
type joiner struct {
	text strings.Builder
	held []byte // the raw start of a character, if the last string ended in one

	quoted, unquoted []byte // reused
}

// add appends a valid JSON string, and returns the text that is new.
func (j *joiner) add(quoted []byte) string {
	text := quoted[1 : len(quoted)-1]
	if len(j.held) > 0 || bytes.IndexByte(text, '\\') >= 0 || !utf8.Valid(text) {
		text = j.unquote(text)
	}
	from := j.text.Len()
	j.text.Grow(len(text)) // which doubles it, where Write would add a quarter
	j.text.Write(text)
	return j.text.String()[from:]
}

// unquote returns the whole characters of what was held and raw, and holds the rest.
func (j *joiner) unquote(raw []byte) []byte {
	j.quoted = append(j.quoted[:0], '"')
	j.quoted = append(j.quoted, j.held...)
	j.quoted = append(j.quoted, raw...)
	whole := len(j.quoted) - unfinished(j.quoted)
	j.held = append(j.held[:0], j.quoted[whole:]...)
	j.quoted = append(j.quoted[:whole], '"')
	j.unquoted, _ = jsontext.AppendUnquote(j.unquoted[:0], j.quoted) // it reports invalid Unicode, having replaced it
	return j.unquoted
}

// String returns the text, less a last character that was never finished.
func (j *joiner) String() string { return j.text.String() }

// unfinished returns the length of the partial character that ends raw, the inside of a
// JSON string: the escape of a high surrogate, or the first bytes of a UTF-8 sequence.
func unfinished(raw []byte) int {
	const escape = len(`\ud800`)
	if at := len(raw) - escape; at >= 0 && raw[at] == '\\' && raw[at+1] == 'u' {
		backslashes := at - len(bytes.TrimRight(raw[:at], `\`))
		unit, _ := strconv.ParseUint(string(raw[at+2:]), 16, 16)
		if backslashes%2 == 0 && 0xD800 <= unit && unit < 0xDC00 {
			return escape
		}
	}
	for n := 1; n < utf8.UTFMax && n <= len(raw); n++ {
		if tail := raw[len(raw)-n:]; utf8.RuneStart(tail[0]) && !utf8.FullRune(tail) {
			return n
		}
	}
	return 0
}

func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

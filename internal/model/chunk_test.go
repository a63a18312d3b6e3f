package model

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func padded(text, padding string) string {
	return `{"choices":[{"delta":{"content":"` + text + `"}}],"obfuscation":"` + padding + `"}`
}

// A parser that has seen any chunk must read the next as a new parser does.
func FuzzChunkParser(f *testing.F) {
	for _, pair := range [][2]string{
		{text("a"), text("b")},
		{text("a"), delta(`"content":"\x"`)},
		{padded("a", "x"), padded("b", "")},
		{padded("a", "a"), padded("a", "b")},
		{padded("a", "x"), padded("b", `x","object":"error`)},
		{text("a"), text("")},
		{text("a"), delta(`"content":"b","reasoning":"c"`)},
		{text("a"), delta(`"content":"b\"`)},
		{text("a"), delta(`"content":null`)},
		{text("content"), delta(`"reasoning":"content"`)},
		{`{"object":"a","choices":[{"delta":{"content":"a"}}]}`, `{"object":"error","choices":[{"delta":{"content":"a"}}]}`},
		{delta(`"content":"a","content":"b"`), delta(`"content":"c","content":"b"`)},
		{delta(`"content":"","reasoning_content":"a"`), delta(`"content":"","reasoning_content":"b"`)},
		{piece("0", "null", "null", "{"), piece("0", "null", "null", "}")},
	} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		describe := func(c *chunk, err error) string { return fmt.Sprintf("%q %v", c, err != nil) }
		var used, fresh chunkParser
		_, _ = used.parse([]byte(first))
		must.Equal(t, describe(used.parse([]byte(second))), describe(fresh.parse([]byte(second))))
	})
}

func TestAChunkThatDiffersOnlyInItsTextIsNotParsedWhole(t *testing.T) {
	for first, second := range map[string]string{
		text("a"):        text("b c"),
		padded("a", "x"): padded("b c", "yz"),
		delta(`"content":null,"reasoning_content":"a"`): delta(`"content":null,"reasoning_content":"b c"`),
		piece("0", "null", "null", "a"):                 piece("0", "null", "null", "b c"),
	} {
		var p chunkParser
		must.Get(p.parse([]byte(first)))
		must.True(t, p.fillSlots([]byte(second)), "%s must be parsed whole", second)
		must.Equal(t, string(*p.chunk.text()), `"b c"`)
	}
}

func TestOnlyARepeatedPreambleIsTrimmed(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{
		{`{"id":"a","choices":[]}`, `{"id":"a","choices":[1],"usage":{}}`, `{"choices":[1],"usage":{}}`},
		{`{"id":"a","choices":[]}`, `{"id":"b","choices":[]}`, `{"id":"b","choices":[]}`},
		{`{"id":"a","choices":[]}`, `{"id":"a","error":"x"}`, `{"id":"a","error":"x"}`},
		{`{"x":{"id":"a","choices":[]}}`, `{"x":{"id":"a","choices":[]}}`, `{"x":{"id":"a","choices":[]}}`},
		{`{"choices":[]}`, `{"choices":[]}`, `{"choices":[]}`},
	} {
		var p preamble
		must.Equal(t, string(p.trim([]byte(c.first))), c.first)
		must.Equal(t, string(p.trim([]byte(c.second))), c.want)
	}
}

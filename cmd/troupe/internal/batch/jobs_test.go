package batch

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func readJobs(t *testing.T, name, format, text string) string {
	t.Helper()
	file, err := Read(strings.NewReader(text), name, format)
	must.OK(t, err)
	return fmt.Sprint(file.Jobs)
}

func TestEncodingsAndLineEndings(t *testing.T) {
	utf16 := func(order unicode.Endianness, text string) string {
		return must.Get(unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text))
	}
	for clean, want := range map[string]string{
		"Café 你好 😀\n[draft] {name}\n": "[{1 Café 你好 😀 } {2 [draft] {name} }]",
		`{"prompt":"Café\n😀","id":"a","session":7}` + "\n" + `{"prompt":"b","id":null,"session":null}` + "\n": "[{a Café\n😀 7} {2 b }]",
	} {
		crlf := strings.ReplaceAll(clean, "\n", "\r\n")
		for _, saved := range []string{
			clean, crlf, "\uFEFF" + clean, strings.TrimSuffix(clean, "\n"), clean + "\n \t\r\n",
			strings.ReplaceAll(clean, "\n", "\r"), strings.ReplaceAll(clean, "\n", " \n\uFEFF"),
			utf16(unicode.LittleEndian, crlf), utf16(unicode.BigEndian, clean),
		} {
			must.Equal(t, readJobs(t, "jobs", "", saved), want)
		}
	}
}

func TestTheDefaultIDIsTheLineNumber(t *testing.T) {
	must.Equal(t, readJobs(t, "jobs.txt", "", "\na\n\nb"), "[{2 a } {4 b }]")
}

func TestFormatOverridesTheGuess(t *testing.T) {
	must.Equal(t, readJobs(t, "jobs.jsonl", "text", `{"a":1}`), `[{1 {"a":1} }]`)
}

func TestALongLineIsOneJob(t *testing.T) {
	prompt := strings.Repeat("x", 200_000)
	must.Equal(t, readJobs(t, "jobs", "", prompt), "[{1 "+prompt+" }]")
}

func TestBadFilesNameTheCause(t *testing.T) {
	const good = `{"prompt":"a"}` + "\n"
	for _, c := range []struct{ name, text, says string }{
		{"j", good + `{"prompt":"b"`, "j, line 2: bad JSON"},
		{"j", good + `{"prompt":"b","prompt":"c"}`, "line 2: bad JSON: duplicate"},
		{"j", good + `{"prompt":"b"}{"prompt":"c"}`, "line 2: bad JSON"},
		{"j", "My jobs\n" + good, "line 1: not a JSON object"},
		{"j", "{'prompt': 'a'}", "--format text"},
		{"j", "[\n  {\n    \"prompt\": \"a\"\n  }\n]", "each line must be one JSON object"},
		{"j.jsonl", "plain", "line 1: not a JSON object"},
		{"j", good + `{"text":"b"}`, `line 2: "prompt" is missing`},
		{"j", `{"prompt":7}`, "is not a string"},
		{"j", `{"prompt":" "}`, "prompt is empty"},
		{"j", `{"prompt":"a","id":[1]}`, `"id" is not a string or a number`},
		{"j", `{"prompt":"a","id":""}`, `"id" is empty`},
		{"j", `{"prompt":"a","session":"会话"}`, "printable ASCII"},
		{"j", good + "\n" + `{"prompt":"b","id":"1"}`, `line 3: the id "1" is also that of line 1`},
		{"j", "a\ncaf\xe9", "line 2: not UTF-8"},
		{"j", "\uFEFFcaf\xe9", "line 1: not UTF-8"},
		{"j", "a\x00b\x00", "NUL bytes"},
		{"j.CSV", "id,prompt", "is a table"},
		{"j", " \n", "has no jobs"},
		{"j", strings.Repeat("{\n", 50), "line 10: bad JSON: unexpected EOF, at byte 2\nmore lines are bad"},
	} {
		_, err := Read(strings.NewReader(c.text), c.name, "")
		must.Contain(t, fmt.Sprint(err), c.says)
	}
}

package jobs

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/troupe/troupe/internal/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func read(t *testing.T, name, text string, opts Options) []Job {
	t.Helper()
	file, err := Read(strings.NewReader(text), name, opts)
	must.OK(t, err)
	return file
}

func refusal(name, text string, opts Options) string {
	_, err := Read(strings.NewReader(text), name, opts)
	return fmt.Sprint(err)
}

// brief returns each job's id, prompt and session.
func brief(jobs []Job) string {
	var got []string
	for _, job := range jobs {
		got = append(got, fmt.Sprintf("{%s %s %s}", job.ID, job.Prompt, job.Session))
	}
	return fmt.Sprint(got)
}

func readJobs(t *testing.T, name, format, text string) string {
	t.Helper()
	return brief(read(t, name, text, Options{Format: format}))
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
		{"j", good + `{"prompt":"b"}{"prompt":"c"}`, `line 2: the id "2" is also that of line 2`},
		{"j.jsonl", "My jobs\n" + good, "line 1: bad JSON"},
		{"j", "{'prompt': 'a'}", "line 1: bad JSON"},
		{"j", "['a', 'b']", "line 1: bad JSON"},
		{"j", "[\n" + good + good + "]", "line 3: bad JSON"},
		{"j", "[\n" + good, "bad JSON: unexpected EOF"},
		{"j", "[\n" + good + "]\n[]", "line 4: bad JSON: more follows"},
		{"j", "[\n\"a\",\n7]", "line 3: not a JSON object"},
		{"j.json", "// mine\n[\n\"a\"\n]", "line 1: bad JSON"},
		{"j", "[]", "has no jobs"},
		{"j", "{\n  \"prompt\": \"a\"\n  \"id\": 1\n}\n", "at byte 3 of line 3"},
		{"j", "{\n  \"jobs\": [\n" + good + "  ]\n}", `"prompt" is missing: add it, or make the prompt with --template '{{.FIELD}}' (the job's fields are ["jobs"])`},
		{"j", `{"input":"a","target":"b"}`, `["input" "target"]`},
		{"j", `{"prompt":"a"` + "\n" + good + "{", "j, line 1: bad JSON"},
		{"j", "PK\x03\x04\x14\x00", "such as CSV"},
		{"j", "\x1f\x8b\x08\x00", "unpack it"},
		{"j.yaml", "- prompt: a", "convert it"},
		{"j.jsonl", `"plain"`, "line 1: not a JSON object"},
		{"j", good + `{"text":"b"}`, `line 2: the field "prompt" is missing`},
		{"j", `{"prompt":7}`, "is not a string"},
		{"j", `{"prompt":" "}`, "prompt is empty"},
		{"j", `{"prompt":"a","id":[1]}`, `"id" is not a string or a number`},
		{"j", `{"prompt":"a","id":""}`, `"id" is empty`},
		{"j", `{"prompt":"a","session":"会话"}`, "printable ASCII"},
		{"j", good + "\n" + `{"prompt":"b","id":"1"}`, `line 3: the id "1" is also that of line 1`},
		{"j", "a\ncaf\xe9", "line 2: not UTF-8"},
		{"j", "\uFEFFcaf\xe9", "line 1: not UTF-8"},
		{"j", "a\x00b\x00", "NUL bytes"},
		{"j.CSV", "id,prompt", "has no jobs"},
		{"j", " \n", "has no jobs"},
	} {
		got := refusal(c.name, c.text, Options{})
		must.Contain(t, got, c.says)
		must.NotContain(t, got, "--format")
	}
}

func TestOnlyTheFirstBadJobsAreReported(t *testing.T) {
	bad := strings.Repeat("{}\n", 50)
	must.Equal(t, strings.Count(refusal("j.jsonl", bad, Options{}), "is missing"), 1)
	must.Equal(t, strings.Count(refusal("j.jsonl", `{"prompt":"a"}`+"\n"+bad, Options{}), "is missing"), maxProblems)
}

func TestJSONInEveryLayout(t *testing.T) {
	const want = "[{1 a } {x b s}]"
	for _, text := range []string{
		`[{"prompt":"a"},{"id":"x","prompt":"b","session":"s"}]`,
		"\n[\n  {\n    \"prompt\": \"a\"\n  },\n  {\"id\": \"x\", \"prompt\": \"b\", \"session\": \"s\"}\n]\n",
		"{\n  \"prompt\": \"a\"\n}\n{\n\"id\": \"x\",\n\"prompt\": \"b\", \"session\": \"s\"\n}",
		`["a", {"id":"x","prompt":"b","session":"s"}]`,
	} {
		for _, name := range []string{"stdin", "j.txt", "j.json", "j.jsonl"} {
			must.Equal(t, readJobs(t, name, "", text), want)
		}
	}
}

func TestInputHasTheFieldsAsWritten(t *testing.T) {
	jobs := read(t, "j", `{"z": 12345678901234567890, "prompt": "a", "patch": {"b": [1.50, null], "a": "\u00e9"}}`, Options{})
	must.Equal(t, string(jobs[0].Input), `{"z":12345678901234567890,"prompt":"a","patch":{"b":[1.50,null],"a":"é"}}`)
	must.Equal(t, string(read(t, "j", "a", Options{})[0].Input), "")
}

func TestIDField(t *testing.T) {
	opts := Options{IDField: "instance_id"}
	must.Equal(t, brief(read(t, "j", `{"instance_id":"x","id":[1],"prompt":"a"}`, opts)), "[{x a }]")
	must.Equal(t, brief(read(t, "j", "Instance ID,Prompt\n007,a", opts)), "[{007 a }]")
	must.Contain(t, refusal("j", `{"id":1,"prompt":"a"}`, opts), `line 1: --id-field names "instance_id", which is missing`)
	must.Contain(t, refusal("j", "instance_id,prompt\nx,a\n,b", opts), `line 3: --id-field names "instance_id"`)
	must.Contain(t, refusal("j", "a", opts), "is missing")
}

func TestRepeatKeepsAttemptsApartAndStable(t *testing.T) {
	const text = `{"id":"a","prompt":"p","session":"s"}` + "\n" + `{"id":"a#1","prompt":"q"}` + "\n" + `{"prompt":"r"}`
	few, more := read(t, "j", text, Options{Limit: 2, Repeat: 2}), read(t, "j", text, Options{Repeat: 3})
	must.Equal(t, brief(few), "[{a#1 p s#1} {a#1#1 q } {a#2 p s#2} {a#1#2 q }]")
	must.Equal(t, few[2].Repeat, 2)
	for _, job := range few {
		same := func(other Job) bool { return other.ID == job.ID && other.Hash() == job.Hash() }
		must.True(t, slices.ContainsFunc(more, same), "job %s is the same with a higher limit and more repeats", job.ID)
	}
	must.Contain(t, refusal("j", text, Options{Repeat: math.MaxInt}), "limit of 1000000 jobs")
}

func TestAFileOverTheLimitIsRefusedUnread(t *testing.T) {
	file := must.Get(os.Create(filepath.Join(t.TempDir(), "jobs")))
	defer func() { must.OK(t, file.Close()) }()
	must.OK(t, file.Truncate(maxInput+1))
	_, err := Read(file, "jobs", Options{})
	must.Is(t, err, errTooLarge)
	must.Equal(t, must.Get(file.Seek(0, io.SeekCurrent)), 0)
}

func TestLinesPastTheLimitCostOnlyTheirBytes(t *testing.T) {
	const size = 10 << 20
	path := filepath.Join(t.TempDir(), "jobs.txt")
	must.OK(t, os.WriteFile(path, bytes.Repeat([]byte("a\n"), size/2), 0o600))
	file := must.Get(os.Open(path))
	defer func() { must.OK(t, file.Close()) }()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := must.Get(Read(file, path, Options{Limit: 1}))
	runtime.ReadMemStats(&after)
	must.Equal(t, len(got), 1)
	allocated := after.TotalAlloc - before.TotalAlloc
	must.True(t, allocated < 2*size, "the file is held once, but %d bytes were allocated", allocated)
}

func TestPythonsNaNIsNull(t *testing.T) {
	job := read(t, "j.jsonl", `{"prompt": "Why \"NaN\", NaN?", "hint": NaN, "scores": [NaN, 1]}`, Options{})[0]
	must.Equal(t, string(job.Input), `{"prompt":"Why \"NaN\", NaN?","hint":null,"scores":[null,1]}`)
}

func TestALongPipeIsReadWhole(t *testing.T) {
	text := strings.Repeat("你好\n", 1<<19)
	must.True(t, must.Get(ReadText(strings.NewReader(text))) == text, "the text is as it was written")
}

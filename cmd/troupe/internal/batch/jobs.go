// Package batch reads a file of jobs, runs them, and keeps their results.
package batch

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/troupe/troupe/harness"
	"github.com/troupe/troupe/messages"
)

const (
	maxInput    = 1 << 30 // bytes; jobs are held in memory
	maxProblems = 10      // bad lines in one report
)

// A Job is one prompt to run.
type Job struct {
	ID      ID
	Prompt  string
	Session string // empty for a one-shot run
}

// Check returns an error if j's prompt or session id is invalid.
func (j Job) Check() error {
	prompt := messages.Prompt{SessionID: j.Session, Content: []harness.Block{harness.Text(j.Prompt)}}
	_, err := prompt.Check()
	return err
}

// hash identifies the job's session and prompt. The newline is a safe separator, since a session id cannot contain one.
func (j Job) hash() string {
	sum := sha256.Sum256([]byte(j.Session + "\n" + j.Prompt))
	return hex.EncodeToString(sum[:16])
}

// An ID is a JSON string or number, kept as written. The ids 7 and "7" name the same job.
type ID struct {
	text   string
	number bool
}

func (id ID) String() string { return id.text }

// MarshalJSON returns id as a number or a string, whichever it was read as.
func (id ID) MarshalJSON() ([]byte, error) {
	if id.number {
		return []byte(id.text), nil
	}
	return json.Marshal(id.text)
}

// UnmarshalJSON reads a string or a number. Null changes nothing.
func (id *ID) UnmarshalJSON(data []byte) error {
	switch jsontext.Value(data).Kind() {
	case 'n':
		return nil
	case '0':
		*id = ID{text: string(data), number: true}
		return nil
	case '"':
		*id = ID{}
		return json.Unmarshal(data, &id.text)
	}
	return errors.New("is not a string or a number")
}

// A File is a checked file of jobs.
type File struct {
	Jobs    []Job
	Ignored []string // the names of unknown fields
}

// ReadText reads UTF-8, or UTF-16 that starts with a byte order mark.
func ReadText(r io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxInput+1))
	if len(text) > maxInput {
		return "", errors.New("the input is over the limit of 1 GiB")
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return "", errors.New("the input holds NUL bytes: save it as UTF-8 text")
	}
	return string(text), err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read reads and checks every job in r. The format is "jsonl", "text",
// or empty to detect it from the name and the content.
func Read(r io.Reader, name, format string) (*File, error) {
	text, err := ReadText(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	text = lineEnds.Replace(text)
	p := parser{lines: map[string]int{}, ignored: map[string]bool{}}
	if p.json, err = isJSON(name, format, text); err != nil {
		return nil, err
	}

	var problems []error
	number := 0
	for line := range strings.Lines(text) {
		number++
		if err := p.add(number, line); err != nil {
			problems = append(problems, fmt.Errorf("%s, line %d: %w", name, number, err))
		}
		if len(problems) > maxProblems {
			problems[maxProblems] = errors.New("more lines are bad")
			break
		}
	}
	switch {
	case len(problems) > 0 && p.json && len(p.jobs) == 0 && format == "":
		return nil, fmt.Errorf("%w\neach line must be one JSON object; for a prompt on each line, add --format text", errors.Join(problems...))
	case len(problems) > 0:
		return nil, errors.Join(problems...)
	case len(p.jobs) == 0:
		return nil, fmt.Errorf("%s has no jobs", name)
	}
	return &File{Jobs: p.jobs, Ignored: slices.Sorted(maps.Keys(p.ignored))}, nil
}

// objectStart matches a line that starts like a JSON object. One such line makes the file JSON Lines,
// so that broken JSON is refused rather than sent as prompts.
var objectStart = regexp.MustCompile(`^[\s\[]*\{\s*(["']|\w+\s*:|$)`)

func isJSON(name, format, text string) (bool, error) {
	switch extension := strings.ToLower(filepath.Ext(name)); {
	case format == "jsonl", format == "text":
		return format == "jsonl", nil
	case format != "":
		return false, fmt.Errorf("--format is %q, not jsonl or text", format)
	case extension == ".csv", extension == ".tsv":
		return false, fmt.Errorf("%s is a table: convert it to JSON Lines, or add --format text to send each whole row as a prompt", name)
	case extension == ".jsonl", extension == ".ndjson", extension == ".json":
		return true, nil
	}
	for line := range strings.Lines(text) {
		if objectStart.MatchString(line) {
			return true, nil
		}
	}
	return false, nil
}

type parser struct {
	json    bool
	jobs    []Job
	lines   map[string]int // where each id was first seen
	ignored map[string]bool
}

func (p *parser) add(number int, line string) error {
	line = strings.TrimSpace(strings.TrimPrefix(line, "\uFEFF")) // concatenated files may each start with a byte order mark
	if line == "" {
		return nil
	}
	if !utf8.ValidString(line) {
		return errors.New("not UTF-8: save the file as UTF-8")
	}
	job := Job{ID: ID{text: strconv.Itoa(number), number: true}, Prompt: line}
	if p.json {
		if err := p.decode(line, &job); err != nil {
			return err
		}
	}
	if first, repeated := p.lines[job.ID.text]; repeated {
		return fmt.Errorf("the id %q is also that of line %d", job.ID, first)
	}
	p.lines[job.ID.text] = number
	p.jobs = append(p.jobs, job)
	return job.Check()
}

func (p *parser) decode(line string, job *Job) error {
	if line[0] != '{' {
		return errors.New("not a JSON object")
	}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal([]byte(line), &fields); err != nil {
		if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			err = fmt.Errorf("%w, at byte %d", syntax.Err, syntax.ByteOffset+1)
		}
		return fmt.Errorf("bad JSON: %w", err)
	}
	for name := range fields {
		if name != "prompt" && name != "id" && name != "session" {
			p.ignored[name] = true
		}
	}
	if fields["prompt"].Kind() != '"' {
		return errors.New(`"prompt" is missing, or is not a string`)
	}
	var session ID
	err := cmp.Or(json.Unmarshal(fields["prompt"], &job.Prompt), decodeID(fields, "id", &job.ID), decodeID(fields, "session", &session))
	if err == nil && job.ID.text == "" {
		return errors.New(`"id" is empty`)
	}
	job.Session = session.text
	return err
}

func decodeID(fields map[string]jsontext.Value, name string, into *ID) error {
	if value, ok := fields[name]; ok {
		if err := into.UnmarshalJSON(value); err != nil {
			return fmt.Errorf("%q %w", name, err)
		}
	}
	return nil
}

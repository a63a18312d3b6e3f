package jobs

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A record is one job's fields, or the reason why they cannot be read.
type record struct {
	line   int
	number int            // the default id
	object jsontext.Value // compact; nil for a bare prompt
	prompt string         // if there is no object
	err    error
}

// jsonStart matches a line that starts like a JSON object or array, even a broken one, and not like "[draft] Fix it".
var jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*(["']|\w+\s*:|$)|^\[\s*(\]?$|("([^"\\]|\\.)*"|'[^']*')\s*(,|\]?$))`)

// formatOf goes by a file's extension, or else its first line. It returns "" for a format that cannot be read.
func (o Options) formatOf(name, text string) string {
	switch extension := strings.ToLower(filepath.Ext(name)); extension {
	case ".json", ".jsonl", ".ndjson", ".csv", ".tsv":
		return extension[1:]
	case ".yaml", ".yml", ".xml", ".html", ".xls", ".rtf":
		return ""
	}
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	switch {
	case jsonStart.MatchString(strings.TrimSpace(first)):
		return "json"
	case separatorLine.MatchString(text) || o.isHeader(first):
		return "csv"
	}
	return "text"
}

// checkText refuses a file that is text by its first line, if that may be only a comment above JSON, or a table's title.
// A prompt may look like either, so JSON must have the fields of jobs, and a header a row as wide below it.
func (o Options) checkText(name, text string) error {
	lines := strings.SplitN(text, "\n", headerRows+1)
	cells := func(line string) []string {
		return strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(separators, r) })
	}
	for i, line := range lines[:min(len(lines), headerRows)] {
		isJSON := jsonStart.MatchString(strings.TrimSpace(line)) && (o.Template != nil || strings.Contains(text, `"prompt"`))
		hasRow := i+1 < len(lines) && 1 < len(cells(line)) && len(cells(line)) <= len(cells(lines[i+1]))
		if isJSON || hasRow && slices.ContainsFunc(cells(line), o.isPromptColumn) && o.isHeader(line) {
			return fmt.Errorf("%s, line %d: this looks like JSON or a table's header: remove the lines above it, or add --format text if each line is a prompt", name, i+1)
		}
	}
	return nil
}

// textRecords yields a prompt for each line that is not blank.
func textRecords(text string) iter.Seq[record] {
	return func(yield func(record) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			if line = strings.TrimSpace(line); line != "" && !yield(record{line: number, number: number, prompt: line}) {
				return
			}
		}
	}
}

// stringOrNaN finds the NaN that Python writes for a missing number. It matches strings too, so as to skip one inside them.
var stringOrNaN = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|\bNaN\b`)

// jsonRecords yields a series of objects, or the objects and prompts in an array. It ends at a syntax error.
func jsonRecords(text string) iter.Seq[record] {
	if strings.Contains(text, "NaN") {
		text = stringOrNaN.ReplaceAllStringFunc(text, func(match string) string {
			if match == "NaN" {
				return "null"
			}
			return match
		})
	}
	return func(yield func(record) bool) {
		decoder := jsontext.NewDecoder(strings.NewReader(text))
		isArray := decoder.PeekKind() == '['
		if isArray {
			_, _ = decoder.ReadToken()
		}
		for position, line, counted := 1, 1, 0; ; position++ {
			if decoder.PeekKind() == ']' && isArray {
				_, _ = decoder.ReadToken()
			}
			start := len(text) - len(strings.TrimLeft(text[decoder.InputOffset():], ", \t\n"))
			line, counted = line+strings.Count(text[counted:start], "\n"), start
			value, err := decoder.ReadValue()
			rec := record{line: line, number: line}
			if isArray {
				rec.number = position
			}
			switch {
			case errors.Is(err, io.EOF):
				return
			case err != nil:
				rec.err = badJSON(text, err)
			case isArray && decoder.StackDepth() == 0:
				rec.err = errors.New("bad JSON: more follows the end of the array")
			case value.Kind() == '{':
				rec.object = value.Clone()
				rec.err = rec.object.Format()
			case value.Kind() == '"' && isArray:
				rec.err = json.Unmarshal(value, &rec.prompt)
			default:
				rec.err = errors.New("not a JSON object")
			}
			if !yield(rec) || err != nil {
				return
			}
		}
	}
}

// badJSON says where the error is, which may be past the line on which its job starts.
func badJSON(text string, err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		before := text[:min(int(syntax.ByteOffset), len(text))]
		err = fmt.Errorf("%w, at byte %d of line %d", syntax.Err, len(before)-strings.LastIndexByte(before, '\n'), LineAt(text, syntax.ByteOffset))
	}
	return fmt.Errorf("bad JSON: %w", err)
}

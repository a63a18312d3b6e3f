package jobs

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// stringOrNaN finds the NaN that Python writes for a missing number. It matches strings too, so as to skip one inside them.
var stringOrNaN = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|\bNaN\b`)

func jsonRecords(text string) iter.Seq[record] {
	if strings.Contains(text, "NaN") {
		text = stringOrNaN.ReplaceAllStringFunc(text, func(match string) string {
			if match == "NaN" {
				return "null"
			}
			return match
		})
	}
	if strings.HasPrefix(strings.TrimSpace(text), "[") {
		return arrayRecords(text)
	}
	return objectRecords(text)
}

// objectRecords yields the objects of JSON Lines. One may also span lines, as jq prints it.
func objectRecords(text string) iter.Seq[record] {
	return func(yield func(record) bool) {
		for line := 1; text != ""; {
			chunk := nextObject(text)
			if value := strings.TrimSpace(chunk); value != "" && !yield(objectRecord(value, line)) {
				return
			}
			text, line = text[len(chunk):], line+strings.Count(chunk, "\n")
		}
	}
}

// nextObject returns text's first line. If an object starts there and goes on, it returns all the
// object's lines, or, where the object is broken, all the lines before the next one that starts with "{".
func nextObject(text string) string {
	end := 0
	if first, _, _ := strings.Cut(text, "\n"); strings.HasPrefix(strings.TrimSpace(first), "{") {
		decoder := jsontext.NewDecoder(strings.NewReader(text))
		if decoder.SkipValue() == nil {
			end = int(decoder.InputOffset())
		} else if end = strings.Index(text, "\n{"); end < 0 {
			return text
		}
	}
	if rest := strings.IndexByte(text[end:], '\n'); rest >= 0 {
		return text[:end+rest+1]
	}
	return text
}

func objectRecord(value string, line int) record {
	rec := record{line: line, number: line, object: jsontext.Value(value)}
	if value[0] != '{' {
		rec.err = errors.New("not a JSON object")
	} else if err := rec.object.Format(); err != nil {
		rec = badJSON(value, line, err)
	}
	return rec
}

// arrayRecords yields the elements of an array: objects, or prompts as strings.
func arrayRecords(text string) iter.Seq[record] {
	return func(yield func(record) bool) {
		decoder := jsontext.NewDecoder(strings.NewReader(text))
		_, err := decoder.ReadToken()
		line, counted := 1, 0
		for number := 1; err == nil && decoder.PeekKind() != ']'; number++ {
			var value jsontext.Value
			if value, err = decoder.ReadValue(); err != nil {
				break
			}
			start := int(decoder.InputOffset()) - len(value)
			line, counted = line+strings.Count(text[counted:start], "\n"), start
			rec := record{line: line, number: number}
			switch value.Kind() {
			case '{':
				rec.object = value.Clone()
				rec.err = rec.object.Format()
			case '"':
				rec.err = json.Unmarshal(value, &rec.prompt)
			default:
				rec.err = errors.New("not a JSON object or string")
			}
			if !yield(rec) {
				return
			}
		}
		if err == nil {
			_, err = decoder.ReadToken()
		}
		if err != nil {
			yield(badJSON(text, 1, err))
		} else if rest := strings.TrimLeft(text[decoder.InputOffset():], " \t\n"); rest != "" {
			yield(record{line: LineAt(text, int64(len(text)-len(rest))), err: errors.New("bad JSON: more follows the end of the array")})
		}
	}
}

// badJSON returns the record for a syntax error in text, which starts at line.
func badJSON(text string, line int, err error) record {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		before := text[:min(int(syntax.ByteOffset), len(text))]
		line += strings.Count(before, "\n")
		err = fmt.Errorf("%w, at byte %d", syntax.Err, len(before)-strings.LastIndexByte(before, '\n'))
	}
	return record{line: line, err: fmt.Errorf("bad JSON: %w", err)}
}

package jobs

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
)

// oneColumn is the separator of a table that has none. It is not a character, so no text holds it.
const oneColumn = '\uFFFF'

// A table is CSV, TSV or the like.
type table struct {
	text      string
	separator rune
	header    []string // a column without a name has ""
	line      int      // the header's
	hasTitle  bool     // some rows come before the header
}

// A row is a table's row that is not blank. Its cells end with the last that is not empty.
type row struct {
	line  int
	cells []string
	width int // with the empty cells at its end
	err   error
}

func (r row) filled() (n int) {
	for _, cell := range r.cells {
		if cell != "" {
			n++
		}
	}
	return n
}

var errQuote = errors.New(`a cell that starts with a quote must end with one, and have each quote inside it doubled ("")`)

// rows yields the rows of text. A quote inside a cell that does not start with one is plain text.
func rows(text string, separator rune) iter.Seq[row] {
	return func(yield func(row) bool) {
		reader := csv.NewReader(strings.NewReader(text))
		reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes, reader.TrimLeadingSpace = separator, -1, true, separator != '\t'
		rest, restLine := text, 1
		for {
			cells, err := reader.Read()
			if err != nil { // with these settings it can only be EOF
				return
			}
			r := row{width: len(cells)}
			r.line, _ = reader.FieldPos(0)
			for i, cell := range cells {
				line, column := reader.FieldPos(i)
				for ; restLine < line; restLine++ {
					_, rest, _ = strings.Cut(rest, "\n")
				}
				// LazyQuotes would let a quote that is never closed swallow the rows after it.
				written, quoted := strings.CutPrefix(rest[min(column-1, len(rest)):], `"`)
				if quoted && !strings.HasPrefix(written, strings.ReplaceAll(cell, `"`, `""`)+`"`) {
					r.err = errQuote
				}
				if trimmed := strings.TrimSpace(cell); !quoted || trimmed == "" {
					cells[i] = trimmed
				}
				if cells[i] != "" {
					r.cells = cells[:i+1]
				}
			}
			if len(r.cells) > 0 && !yield(r) {
				return
			}
		}
	}
}

// records yields the rows below the header. A default id counts
// rows and not lines, so that a title or a blank row does not change it.
func (t *table) records(yield func(record) bool) {
	for i, name := range t.header {
		if name != "" && slices.Contains(t.header[:i], name) {
			yield(record{line: t.line, err: fmt.Errorf("two columns are named %q: rename one", name)})
			return
		}
	}
	number := 0
	for r := range rows(t.text, t.separator) {
		if r.err == nil && (r.line <= t.line || t.repeatsHeader(r) || isRule(r, t.separator)) {
			continue
		}
		number++
		rec := record{line: r.line, number: number, err: r.err}
		if rec.err == nil {
			rec.object, rec.err = t.object(r)
		}
		if !yield(rec) {
			return
		}
	}
}

// repeatsHeader reports whether r is the header of another file that was joined on.
func (t *table) repeatsHeader(r row) bool {
	return slices.EqualFunc(r.cells, t.header, strings.EqualFold)
}

// isRule reports whether r is a line of dashes, as Markdown has below a header.
func isRule(r row, separator rune) bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Trim(cell, "-:+") != "" }) &&
		(separator == '|' || strings.Contains(r.cells[len(r.cells)-1], "--"))
}

// object returns a row as JSON. Every value is a string, so that 007 stays 007.
func (t *table) object(r row) (jsontext.Value, error) {
	cells := r.cells
	if r.width == 1 && len(t.header) > 1 { // such as a footer, or the rest of a cell
		return nil, fmt.Errorf("the row has 1 cell, but the header on line %d has %d: add the rest, or put quotes around a cell that spans lines",
			t.line, len(t.header))
	}
	if len(cells) > len(t.header) {
		return nil, fmt.Errorf("the row has %d cells, but the header on line %d has %d: name the column, or put quotes around a cell that holds %q",
			len(cells), t.line, len(t.header), t.separator)
	}
	object := []byte{'{'}
	for i, name := range t.header {
		cell := ""
		if i < len(cells) {
			cell = cells[i]
		}
		if name == "" && cell == "" {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		// AppendQuote fails only on text that is not UTF-8, which Read has refused.
		object, _ = jsontext.AppendQuote(object, cmp.Or(name, fmt.Sprint("column ", i+1)))
		object, _ = jsontext.AppendQuote(append(object, ':'), cell)
	}
	return append(object, '}'), nil
}

// fold makes "Problem Statement", "problem-statement" and "problem_statement" the same name.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

package jobs

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	separators = ",\t;|"
	oneColumn  = '\uFFFF' // the separator of a table that has none; it is not a character, so no text holds it
	headerRows = 30       // how many rows are searched for the header
)

var (
	// separatorLine is how Excel is told a file's separator.
	separatorLine = regexp.MustCompile(`^(?i)"?sep=([,;|\t:~^])"?[,;\t ]*\n`)
	// columnName matches up to four words, or nothing. It takes 3 ms to compile, which every command would pay at its start.
	columnName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^([\pL_#][\pL\pN_.#-]{0,39}( [\pL\pN\p{Sc}_#()?-]{1,20}){0,3})?$`)
	})
	// sentence matches what has a name's form but is not one, also in scripts that have no spaces.
	sentence = regexp.MustCompile(`\.$|[\p{Han}\p{Hiragana}\p{Katakana}]{7}`)
	// usualColumns tell a header that is typed with spaces, as "repo, task" is, from a prompt such as "Hello, world".
	usualColumns = slices.Concat(knownFields, []string{"input", "question", "task", "text", "repo", "name", "issue"})
)

// A row is a table's row that is not blank.
type row struct {
	line   int
	cells  []string // up to the last that is not empty
	width  int      // with the empty cells at its end
	filled int      // without any empty cells
	err    error
}

func (r row) isNames() bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool { return !columnName().MatchString(cell) || sentence.MatchString(cell) })
}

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
					r.err = errors.New(`a cell that starts with a quote must end with one, and have each quote inside it doubled ("")`)
				}
				if trimmed := strings.TrimSpace(cell); !quoted || trimmed == "" {
					cells[i] = trimmed
				}
				if cells[i] != "" {
					r.cells, r.filled = cells[:i+1], r.filled+1
				}
			}
			if r.filled > 0 && !yield(r) {
				return
			}
		}
	}
}

// isPromptColumn reports whether cell names a column that the prompts are made from.
func (o Options) isPromptColumn(cell string) bool {
	name := fold(cell)
	return !strings.ContainsAny(cell, separators) && (name == "prompt" || o.Template != nil && (name == "workspace" || o.Template.uses(name)))
}

// isHeader reports whether line is a row of names, and no prompt.
func (o Options) isHeader(line string) bool {
	for _, separator := range separators {
		for r := range rows(line, separator) {
			isProse := strings.Contains(line, ", ") || strings.Contains(line, "; ") || strings.Contains(line, " | ") && r.cells[0] != ""
			hasPrompt := o.isPromptColumn(r.cells[0]) || !strings.Contains(r.cells[0], " ") && slices.ContainsFunc(r.cells, o.isPromptColumn)
			if r.isNames() && (hasPrompt || r.filled > 1 && (!isProse || slices.Contains(usualColumns, fold(r.cells[0])))) {
				return true
			}
		}
	}
	return false
}

// A table is CSV, TSV or the like.
type table struct {
	text      string
	separator rune
	header    row
	hasTitle  bool // some rows come before the header
}

// findTable takes as the header the first row that names a column of the prompts, or else the first row.
// Its separator is the one that gives the header the most cells.
func (o Options) findTable(text string) (t table) {
	candidates := separators
	if match := separatorLine.FindStringSubmatch(text); match != nil {
		candidates, text = match[1], text[len(match[0])-1:] // its newline keeps the line numbers
	}
	named := false
	for _, separator := range candidates {
		above, widest := 0, 0
		for r := range rows(text, separator) {
			// A row that names such a column is only data if a row above it is as wide, and is all names.
			wanted := r.filled > widest && slices.ContainsFunc(r.cells, o.isPromptColumn)
			better := !named && (wanted || above == 0 && r.width > t.header.width) ||
				wanted && (r.line < t.header.line || r.line == t.header.line && r.width > t.header.width)
			if better {
				t, named = table{text: text, separator: separator, header: r, hasTitle: above > 0}, wanted
			}
			if r.filled > 1 && r.isNames() {
				widest = max(widest, r.filled)
			}
			if above++; wanted || above == headerRows {
				break
			}
		}
	}
	if t.header.width <= 1 {
		t.separator = oneColumn // a program that separates by semicolons does not quote the commas in a single column
	}
	return t
}

// records yields the rows below the header. A default id counts
// rows and not lines, so that a title or a blank row does not change it.
func (t table) records(yield func(record) bool) {
	var names []string // a column without a name has ""
	for _, name := range t.header.cells {
		if name = strings.TrimSpace(name); slices.Contains(knownFields, strings.ToLower(name)) {
			name = strings.ToLower(name)
		}
		if name != "" && slices.Contains(names, name) {
			yield(record{line: t.header.line, err: fmt.Errorf("two columns are named %q: rename one", name)})
			return
		}
		names = append(names, name)
	}
	number := 0
	for r := range rows(t.text, t.separator) {
		isHeader := slices.EqualFunc(r.cells, names, strings.EqualFold) // of another file that was joined on
		if r.err == nil && (r.line <= t.header.line || isHeader || t.isRule(r)) {
			continue
		}
		// A single cell is a footer, or the rest of a cell from the line above.
		if r.err == nil && (len(r.cells) > len(names) || r.width == 1 && len(names) > 1) {
			r.err = fmt.Errorf("the header on line %d has %d cells, but this row has %d: put quotes around a cell that holds %q or spans lines",
				t.header.line, len(names), len(r.cells), t.separator)
		}
		if number++; !yield(record{line: r.line, number: number, object: object(names, r.cells), err: r.err}) {
			return
		}
	}
}

// isRule reports whether r is a line of dashes, as Markdown has below a header.
func (t table) isRule(r row) bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool { return strings.Trim(cell, "-:+") != "" }) &&
		(t.separator == '|' || strings.Contains(r.cells[len(r.cells)-1], "--"))
}

// object returns a row as JSON. Every value is a string, so that 007 stays 007.
func object(names, cells []string) jsontext.Value {
	cells = append(cells, make([]string, len(names))...)
	var members []byte
	for i, name := range names {
		if name != "" || cells[i] != "" {
			// AppendQuote fails only on text that is not UTF-8, which Read has refused.
			members, _ = jsontext.AppendQuote(append(members, ','), cmp.Or(name, "column "+strconv.Itoa(i+1)))
			members, _ = jsontext.AppendQuote(append(members, ':'), cells[i])
		}
	}
	return slices.Concat([]byte("{"), members[1:], []byte("}"))
}

package jobs

import (
	"regexp"
	"slices"
	"strings"
)

// sampleRows is how many rows are searched for a table's header.
const sampleRows = 30

var (
	// separatorLine is how Excel is told a file's separator.
	separatorLine = regexp.MustCompile(`^(?i)"?sep=([,;|\t:~^])"?[,;\t ]*\n`)
	// columnName matches up to four words.
	columnName = regexp.MustCompile(`^[\pL_#][\pL\pN_.#-]{0,39}( [\pL\pN_#()-]{1,20}){0,3}$`)
	// heading matches a column's name as a form or a spreadsheet may have it, such as "Cost ($)" or "What to do?".
	heading = regexp.MustCompile(`^\pL[\pL\pN\p{Sc} _#%&/'():?-]{0,79}$`)
	// sentence matches what has a name's form but is not one, also in scripts that have no spaces.
	sentence = regexp.MustCompile(`\.$|[\p{Han}\p{Hiragana}\p{Katakana}]{7}`)
	idLike   = regexp.MustCompile(`^[\w./#:@-]+$`)
)

// usualColumns tell a header that is typed with spaces, as "repo, task" is, from a prompt such as "Hello, world".
var usualColumns = slices.Concat(knownFields, []string{"input", "question", "task", "text", "repo", "name", "issue"})

// findTable chooses the separator and the header. If the text may be
// prompts, it returns nil unless there is evidence of a table. Otherwise it never does.
func (o Options) findTable(text string, tabsFirst, mayBePrompts bool) *table {
	separators := []rune{',', '\t', ';', '|', oneColumn}
	if tabsFirst {
		separators[0], separators[1] = '\t', ','
	}
	if match := separatorLine.FindStringSubmatch(text); match != nil {
		separators, mayBePrompts, text = []rune(match[1]), false, text[len(match[0])-1:] // its newline keeps the line numbers
	}
	wanted := o.wantedColumns()
	var best guess
	for _, separator := range separators {
		if g := guessHeader(text, separator, wanted); (!mayBePrompts || g.isTable()) && g.beats(best) {
			best = g
		}
	}
	switch {
	case best.rows == nil && mayBePrompts:
		return nil
	case best.rows == nil:
		return &table{separator: oneColumn}
	case best.header().width == 1:
		// A program that separates by semicolons does not quote the commas in a single column.
		best.separator = oneColumn
	}
	return newTable(text, best.separator, best.header(), best.index > 0)
}

// wantedColumns returns the folded names that mark a row as the header.
func (o Options) wantedColumns() []string {
	names := []string{"prompt"}
	if o.Template != nil {
		names = append(slices.Clone(o.Template.names), "prompt", "workspace")
	}
	for i, name := range names {
		names[i] = fold(name)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// A guess is the start of a text as a table with one separator.
type guess struct {
	text      string
	separator rune
	rows      []row
	index     int  // of the header in rows
	named     bool // the header has a wanted column
}

func (g guess) header() row { return g.rows[g.index] }

// guessHeader takes the first row with a wanted column, unless a row above it is
// as much like a header. Without one, it takes the first row of names, or the first row.
func guessHeader(text string, separator rune, wanted []string) guess {
	g := guess{text: text, separator: separator}
	for r := range rows(text, separator) {
		if g.rows = append(g.rows, r); len(g.rows) == sampleRows {
			break
		}
	}
	names := slices.IndexFunc(g.rows, func(r row) bool { return r.filled() > 1 && areNames(r) })
	named := slices.IndexFunc(g.rows, func(r row) bool {
		return slices.ContainsFunc(r.cells, func(cell string) bool {
			return slices.Contains(wanted, fold(cell)) && !strings.ContainsAny(cell, ",;\t|")
		})
	})
	if g.named = named >= 0 && (names < 0 || names >= named || g.rows[names].filled() < g.rows[named].filled()); g.named {
		g.index = named
	} else {
		g.index = max(names, 0)
	}
	return g
}

func areNames(r row) bool {
	return !slices.ContainsFunc(r.cells, func(cell string) bool {
		return cell != "" && (!columnName.MatchString(cell) || sentence.MatchString(cell))
	})
}

func (g guess) beats(other guess) bool {
	switch {
	case g.rows == nil || other.rows == nil:
		return g.rows != nil
	case g.named != other.named:
		return g.named
	case g.named && g.header().line != other.header().line:
		return g.header().line < other.header().line
	}
	return g.header().width > other.header().width
}

// isTable reports whether g is too regular to be prompts.
func (g guess) isTable() bool {
	if g.rows == nil {
		return false
	}
	header, below := g.header(), g.rows[g.index+1:]
	if header.width == 1 {
		return g.named && g.index == 0 && areNames(header)
	}
	same := 0
	for _, r := range below {
		if r.width == header.width {
			same++
		}
	}
	regular := same > 0 && 2*same >= len(below)
	switch {
	case g.separator == '|' && len(below) > 0 && isRule(below[0], '|'): // as Markdown and SQL clients print it
		return true
	case g.isSpaced(header):
		// Prose has a space after each comma too, so this header needs names that jobs usually have.
		usual := len(header.cells) - len(slices.DeleteFunc(slices.Clone(header.cells), isUsualColumn))
		if all(header.cells, idLike.MatchString) {
			return g.named || regular && usual > 0
		}
		return regular && areNames(header) && usual > 1
	case g.named:
		return g.index == 0 || same > 0
	case header.filled() > 1 && areNames(header):
		return regular || len(g.rows) == 1 && slices.ContainsFunc(header.cells, isUsualColumn)
	case same == 0 || same < len(below) || header.filled() < 2:
		return false
	}
	// Rows of one width are a table if they have tabs, or else no space after the separator, and headings or ids.
	return g.separator == '\t' || !slices.ContainsFunc(g.rows, g.isSpaced) &&
		(all(header.cells, isHeading) || all(g.rows, func(r row) bool { return idLike.MatchString(r.cells[0]) }))
}

// isSpaced reports whether a space follows the first separator in r's line, as in prose.
func (g guess) isSpaced(r row) bool {
	for number, line := range filledLines(g.text) {
		if number == r.line {
			_, after, _ := strings.Cut(line, string(g.separator))
			return g.separator != '\t' && strings.HasPrefix(after, " ")
		}
	}
	return false
}

func isHeading(cell string) bool { return heading.MatchString(cell) && !sentence.MatchString(cell) }

func isUsualColumn(name string) bool {
	return slices.Contains(usualColumns, strings.ToLower(name)) || strings.HasSuffix(strings.ToLower(name), "_id")
}

func all[T any](values []T, holds func(T) bool) bool {
	return !slices.ContainsFunc(values, func(v T) bool { return !holds(v) })
}

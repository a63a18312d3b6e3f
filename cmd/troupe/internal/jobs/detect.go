package jobs

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// open reads text in the format that the options give, or else its name, or else its first line.
func (o Options) open(name, text string) (source, error) {
	format := o.Format
	if format == "" {
		format = o.formatOf(name, text)
	}
	switch format {
	case "text":
		return source{records: textRecords(text)}, nil
	case "json", "jsonl", "ndjson":
		return source{records: jsonRecords(text)}, nil
	case "csv", "tsv":
		t := o.findTable(text)
		return source{t.records, t}, nil
	case "":
		return source{}, fmt.Errorf("%s is in a format that cannot be read: convert it to JSON Lines or CSV", name)
	}
	return source{}, fmt.Errorf("--format is %q, not jsonl, json, csv, tsv or text", o.Format)
}

var (
	// jsonStart matches a line that starts like a JSON object or array, even a broken one, and not like "[draft] Fix it".
	jsonStart = regexp.MustCompile(`^[\s\[]*\{\s*(["']|\w+\s*:|$)|^\[\s*(\]?$|("([^"\\]|\\.)*"|'[^']*')\s*(,|\]?$))`)
	// separatorLine is how Excel is told a file's separator.
	separatorLine = regexp.MustCompile(`^(?i)"?sep=([,;|\t:~^])"?[,;\t ]*\n`)
	// columnName matches up to four words, or nothing.
	columnName = regexp.MustCompile(`^([\pL_#][\pL\pN_.#-]{0,39}( [\pL\pN\p{Sc}_#()?-]{1,20}){0,3})?$`)
	// sentence matches what has a name's form but is not one, also in scripts that have no spaces.
	sentence = regexp.MustCompile(`\.$|[\p{Han}\p{Hiragana}\p{Katakana}]{7}`)
)

// formatOf returns "" for a format that cannot be read.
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

// usualColumns tell a header that is typed with spaces, as "repo, task" is, from a prompt such as "Hello, world".
var usualColumns = slices.Concat(knownFields, []string{"input", "question", "task", "text", "repo", "name", "issue"})

// isHeader reports whether line is a row of names, and no prompt.
func (o Options) isHeader(line string) bool {
	notName := func(cell string) bool { return !columnName.MatchString(cell) || sentence.MatchString(cell) }
	for _, separator := range separators {
		for r := range rows(line, separator) {
			isProse := (separator == ',' || separator == ';') && strings.Contains(line, string(separator)+" ") ||
				strings.Contains(line, " | ") && r.cells[0] != ""
			switch {
			case slices.ContainsFunc(r.cells, notName):
			case r.filled() > 1 && !isProse, o.isWanted(r.cells[0]):
				return true
			case r.filled() > 1 && slices.Contains(usualColumns, fold(r.cells[0])):
				return true
			case !strings.Contains(r.cells[0], " ") && slices.ContainsFunc(r.cells, o.isWanted):
				return true
			}
		}
	}
	return false
}

// isWanted reports whether cell names a column that the prompts are made from.
func (o Options) isWanted(cell string) bool {
	names := []string{"prompt"}
	if o.Template != nil {
		names = slices.Concat(names, o.Template.names, []string{"workspace"})
	}
	name := fold(cell)
	return name != "" && !strings.ContainsAny(cell, ",;\t|") && slices.ContainsFunc(names, func(wanted string) bool { return fold(wanted) == name })
}

var separators = []rune{',', '\t', ';', '|'}

// headerRows is how many rows are searched for a table's header.
const headerRows = 30

// findTable takes for the header the first row with a wanted column, or else the first row. The rows above it are titles.
func (o Options) findTable(text string) *table {
	candidates := separators
	if match := separatorLine.FindStringSubmatch(text); match != nil {
		candidates, text = []rune(match[1]), text[len(match[0])-1:] // its newline keeps the line numbers
	}
	var header row
	t, named := &table{text: text}, false
	for _, separator := range candidates {
		above, widest := 0, 0
		for r := range rows(text, separator) {
			// A row with a wanted name in it is only data if one above it is as wide, and is all names.
			wanted := r.filled() > widest && slices.ContainsFunc(r.cells, o.isWanted)
			better := !named && (wanted || above == 0 && r.width > header.width) ||
				wanted && (r.line < header.line || r.line == header.line && r.width > header.width)
			if better {
				header, named, t.separator, t.hasTitle = r, wanted, separator, above > 0
			}
			if r.filled() > 1 && !slices.ContainsFunc(r.cells, func(cell string) bool { return !columnName.MatchString(cell) }) {
				widest = max(widest, r.filled())
			}
			if above++; wanted || above == headerRows {
				break
			}
		}
	}
	if t.line = header.line; header.width <= 1 {
		t.separator = oneColumn // a program that separates by semicolons does not quote the commas in a single column
	}
	for _, name := range header.cells {
		if name = strings.TrimSpace(name); slices.Contains(knownFields, strings.ToLower(name)) {
			name = strings.ToLower(name)
		}
		t.header = append(t.header, name)
	}
	return t
}

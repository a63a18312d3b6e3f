package jobs

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

var (
	// objectStart matches a line that starts like a JSON object. One such line makes
	// the file JSON, so that broken JSON is refused rather than sent as prompts.
	objectStart = regexp.MustCompile(`^[\s\[]*\{\s*(["']|\w+\s*:|$)`)
	// arrayStart matches a line that starts like a JSON array, and not like "[draft] Fix it".
	arrayStart = regexp.MustCompile(`^\[\s*($|"([^"\\]|\\.)*"\s*(,|$)|'[^']*'\s*(,|\]$))`)
)

// open finds the format.
func (o Options) open(name, text string) (source, error) {
	format := o.Format
	if format == "" {
		format = formatOf(name, text)
	}
	switch format {
	case "text":
		return source{records: textRecords(text)}, nil
	case "json", "jsonl":
		return source{records: jsonRecords(text)}, nil
	case "csv", "tsv":
		t := o.findTable(text, format == "tsv", false)
		return source{t.records, t}, nil
	case "other":
		return source{}, fmt.Errorf("%s is in a format that cannot be read: convert it to JSON Lines or CSV", name)
	}
	if o.Format != "" {
		return source{}, fmt.Errorf("--format is %q, not jsonl, json, csv, tsv or text", o.Format)
	}
	if t := o.findTable(text, false, true); t != nil {
		return source{t.records, t}, nil
	}
	for _, line := range filledLines(text) {
		if objectStart.MatchString(line) || line == "[" {
			return source{records: jsonRecords(text)}, nil
		}
	}
	return source{records: textRecords(text)}, nil
}

// formatOf returns the format that the first line or the name shows, or "".
func formatOf(name, text string) string {
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	first = strings.TrimSpace(first)
	isArray := strings.HasPrefix(first, "[") && (arrayStart.MatchString(first) ||
		jsontext.Value(first).IsValid() || jsontext.Value(text).IsValid())
	if isArray || objectStart.MatchString(first) {
		return "json"
	}
	switch extension := strings.ToLower(filepath.Ext(name)); extension {
	case ".json", ".jsonl", ".ndjson":
		return "json"
	case ".csv", ".tsv":
		return extension[1:]
	case ".yaml", ".yml", ".xml", ".html", ".xls", ".rtf":
		return "other"
	}
	return ""
}

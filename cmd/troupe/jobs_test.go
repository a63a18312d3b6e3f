package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
)

func TestDryRunPrintsThePrompts(t *testing.T) {
	file := tempFile(t, "issues.csv", "Key;Issue;workspace;timeout", "a;one;.;90", "b;two;;", "c;three;;")
	c := invoke(t, "batch", file, "--dry-run", "--id-field", "key", "--limit", "2", "--repeat", "1",
		"--template-file", tempFile(t, "template", "Fix", "{{.issue}}", "")).exits(exitOK)
	must.Equal(t, c.stdout.String(), "--- a#1, workspace "+filepath.Dir(file)+", timeout 1m30s\nFix\none\n--- b#1\nFix\ntwo\n")
}

func TestBadJobsFlags(t *testing.T) {
	for says, args := range map[string][]string{
		"--limit must be":      {"--limit", "0"},
		"--repeat is negative": {"--repeat", "-1"},
		"--id-field is empty":  {"--id-field", ""},
		"unclosed action":      {"--template", "{{.a"},
		`--format is "xlsx"`:   {"--format", "xlsx"},
	} {
		invokeOn(t, strings.NewReader("a"), append([]string{"batch", "-", "--dry-run"}, args...)...).exits(exitUsage, says)
	}
}

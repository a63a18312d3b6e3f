// Package gitignore matches paths against rules in the format of gitignore(5).
package gitignore

import (
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Rules are those that apply to a folder. The last that matches decides.
// A folder's path has slashes, and ends in one unless it is empty.
type Rules []rule

type rule struct {
	glob    string
	literal string // a part of all that glob matches, which is much quicker to look for
	base    int    // the length of the path of the rule's folder

	anchored, negated, foldersOnly bool
}

// With returns the rules followed by those in text, which is the ignore file of the folder dir.
func (rules Rules) With(dir, text string) Rules {
	rules = slices.Clip(rules)
	for line := range strings.Lines(strings.TrimPrefix(text, "\uFEFF")) {
		if r, ok := parseRule(line, len(dir)); ok {
			rules = append(rules, r)
		}
	}
	return rules
}

var (
	// Braces mean nothing to git, and named classes nothing to doublestar.
	toDoublestar = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, `{`, `\{`, `}`, `\}`,
		"[:alnum:]", "a-zA-Z0-9", "[:alpha:]", "a-zA-Z", "[:digit:]", "0-9", "[:xdigit:]", "a-fA-F0-9",
		"[:lower:]", "a-z", "[:upper:]", "A-Z", "[:blank:]", " \t", "[:space:]", " \t\r\n")
	notLiteral = regexp.MustCompile(`\[.*\]|[*?/\\]`)
)

func parseRule(line string, base int) (rule, bool) {
	line = strings.TrimRight(line, "\r\n")
	glob := strings.TrimRight(line, " ")
	if strings.HasSuffix(glob, `\`) && glob != line {
		glob += " "
	}
	r := rule{base: base}
	glob, r.negated = strings.CutPrefix(glob, "!")
	glob, r.foldersOnly = strings.CutSuffix(glob, "/")
	r.anchored = strings.Contains(glob, "/")
	if strings.HasSuffix(glob, "/**") {
		glob += "/*" // what is in the folder, but not the folder
	}
	r.glob = toDoublestar.Replace(strings.TrimPrefix(glob, "/"))
	for _, part := range notLiteral.Split(r.glob, -1) {
		if len(part) > len(r.literal) {
			r.literal = part
		}
	}
	return r, glob != "" && line[0] != '#' && doublestar.ValidatePattern(r.glob)
}

// Match reports whether the rules ignore an entry of the folder dir.
func (rules Rules) Match(dir, name string, isFolder bool) bool {
	path := dir + name
	for _, r := range slices.Backward(rules) {
		subject := name
		if r.anchored {
			subject = path[r.base:]
		}
		if (isFolder || !r.foldersOnly) && strings.Contains(subject, r.literal) && doublestar.MatchUnvalidated(r.glob, subject) {
			return !r.negated
		}
	}
	return false
}

package isolate

import (
	"regexp"
	"slices"
	"strings"
)

// head returns the commit that a repository in the copy has checked out, or "".
func (t *tracker) head(tree string) string {
	read := func(name string) string { return strings.TrimSpace(readIn(t.root, tree+".git/"+name)) }
	ref, symbolic := strings.CutPrefix(read("HEAD"), "ref: ")
	if !symbolic {
		return ref
	}
	if commit := read(ref); commit != "" {
		return commit
	}
	if before, _, packed := strings.Cut(read("packed-refs")+"\n", " "+ref+"\n"); packed {
		return before[strings.LastIndexByte(before, '\n')+1:]
	}
	return read("reftable/tables.list") // which changes with any reference
}

// commitEntry matches a commit in the log of a reference, and captures the commits before and after it.
var commitEntry = regexp.MustCompile(`(?m)^(\w+) (\w+) [^\t\n]*\t(?:commit|am)\b`)

// descends reports whether head is base, or was reached from it only by making commits in the copy.
func (t *tracker) descends(tree, head, base string) bool {
	for _, entry := range slices.Backward(commitEntry.FindAllStringSubmatch(readIn(t.root, tree+".git/logs/HEAD"), -1)) {
		if head != base && head == entry[2] {
			head = entry[1]
		}
	}
	return head == base
}

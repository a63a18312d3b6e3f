package files

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// substitute applies an edit to a file's content, in linear time.
//
// The model sees neither a byte order mark nor carriage returns. So CRLF matches LF, a new
// line gets the file's usual line ending, and an unchanged line and every byte outside a match stay as they are.
func substitute(content string, args EditArgs) (string, error) {
	if strings.Contains(content, "\x00") {
		return "", errBinary
	}
	text, from, to := toLF(content), toLF(args.OldString), toLF(args.NewString)
	lines := slices.Collect(strings.Lines(to))
	sources := unchanged(slices.Collect(strings.Lines(from)), lines)
	if crlf := len(content) - len(text); 2*crlf > strings.Count(text, "\n") {
		to = strings.ReplaceAll(to, "\n", "\r\n")
		lines = slices.Collect(strings.Lines(to))
	}

	matches := strings.Count(text, from)
	size := int64(len(content)) + int64(matches)*int64(len(to)-len(from)) // at most
	switch {
	case matches == 0:
		return "", errors.New("old_string was not found")
	case matches > 1 && !args.ReplaceAll:
		return "", fmt.Errorf("old_string matched %d times; include more of the text around it, or set replace_all", matches)
	case size > maxEdit:
		return "", fmt.Errorf("the result would be too large: %w", tooLarge(maxEdit))
	}

	var result strings.Builder
	result.Grow(int(size))
	var old []string
	for range matches {
		var before, kept, match string
		before, text, _ = strings.Cut(text, from)
		kept, content = cutLF(content, len(before))
		match, content = cutLF(content, len(from))
		result.WriteString(kept)
		old = slices.AppendSeq(old[:0], strings.Lines(match))
		for i, line := range lines {
			if sources[i] >= 0 {
				line = old[sources[i]]
			}
			result.WriteString(line)
		}
	}
	result.WriteString(content)
	return result.String(), nil
}

// unchanged returns, for each line of to, the index of the line of from that it repeats, or -1.
// Equal lines are paired from the end as far as both agree, and the others from the start.
func unchanged(from, to []string) []int {
	sources := slices.Repeat([]int{-1}, len(to))
	for len(from) > 0 && len(to) > 0 && from[len(from)-1] == to[len(to)-1] {
		from, to = from[:len(from)-1], to[:len(to)-1]
		sources[len(to)] = len(from)
	}
	unused := map[string][]int{}
	for i, line := range from {
		unused[line] = append(unused[line], i)
	}
	for i, line := range to {
		if indexes := unused[line]; len(indexes) > 0 {
			sources[i], unused[line] = indexes[0], indexes[1:]
		}
	}
	return sources
}

func toLF(s string) string { return strings.ReplaceAll(s, "\r\n", "\n") }

// cutLF cuts s after n bytes, counting a CRLF as one.
func cutLF(s string, n int) (before, after string) {
	end := 0
	for range n {
		if strings.HasPrefix(s[end:], "\r\n") {
			end++
		}
		end++
	}
	return s[:end], s[end:]
}

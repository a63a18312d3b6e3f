package files

import (
	"errors"
	"fmt"
	"strings"
)

// substitute applies an edit to a file's content, in linear time.
//
// The model sees neither a byte order mark nor carriage returns. So CRLF matches LF, the
// new text gets the file's usual line ending, and every byte outside a match stays as it is.
func substitute(content string, args EditArgs) (string, error) {
	if strings.Contains(content, "\x00") {
		return "", errBinary
	}
	text, from, to := toLF(content), toLF(args.OldString), toLF(args.NewString)
	if crlf := len(content) - len(text); 2*crlf > strings.Count(text, "\n") {
		to = strings.ReplaceAll(to, "\n", "\r\n")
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
	for range matches {
		var before, kept string
		before, text, _ = strings.Cut(text, from)
		kept, content = cutLF(content, len(before))
		_, content = cutLF(content, len(from))
		result.WriteString(kept)
		result.WriteString(to)
	}
	result.WriteString(content)
	return result.String(), nil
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

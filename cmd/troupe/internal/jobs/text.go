package jobs

import (
	"errors"
	"io"
	"io/fs"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxInput = 1 << 30 // bytes; jobs are held in memory

var errTooLarge = errors.New("the input is over the limit of 1 GiB")

// ReadText reads UTF-8, or UTF-16 that starts with a byte order mark.
func ReadText(r io.Reader) (string, error) {
	// It reads in parts, and a file in one, since a buffer that grows takes several times its size.
	step := int64(1 << 20)
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Size() > maxInput {
			return "", errTooLarge
		} else if err == nil {
			step = max(step, info.Size()+1)
		}
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	var parts []string
	for size, n := int64(0), step; n == step; {
		var part strings.Builder
		part.Grow(int(step))
		var err error
		if n, err = io.Copy(&part, io.LimitReader(r, step)); err != nil {
			return "", err
		}
		if size += n; size > maxInput {
			return "", errTooLarge
		}
		if strings.Contains(part.String(), "\x00") {
			return "", errors.New("the input holds NUL bytes: unpack it, or save it as UTF-8 text, such as CSV or JSON Lines")
		}
		parts = append(parts, part.String())
	}
	return strings.Join(parts, ""), nil
}

var (
	// lineEnds also removes the byte order mark that each of several concatenated files may start with.
	lineEnds   = strings.NewReplacer("\r\n\uFEFF", "\n", "\n\uFEFF", "\n", "\r\n", "\n", "\r", "\n")
	fenceStart = regexp.MustCompile("^\\s*```\\w* *\n")
)

// clean gives text plain line endings, and empties the lines of a Markdown code fence around it.
func clean(text string) string {
	if strings.Contains(text, "\r") || strings.Contains(text, "\uFEFF") { // Replace always makes a copy
		text = lineEnds.Replace(text)
	}
	if body, closed := strings.CutSuffix(strings.TrimRight(text, " \n"), "\n```"); closed {
		if start := fenceStart.FindString(body); start != "" {
			return strings.Repeat("\n", strings.Count(start, "\n")) + body[len(start):]
		}
	}
	return text
}

// LineAt returns the number of the line that holds the byte at offset.
func LineAt(text string, offset int64) int {
	return 1 + strings.Count(text[:min(int(offset), len(text))], "\n")
}

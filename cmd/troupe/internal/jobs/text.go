package jobs

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxInput = 1 << 30 // bytes; jobs are held in memory

// binaryFormats are what people take for a table or JSON, by their first bytes.
var binaryFormats = map[string]string{
	"PK\x03\x04":       "a spreadsheet or a zip file: save it as CSV UTF-8",
	"\xd0\xcf\x11\xe0": "a spreadsheet: save it as CSV UTF-8",
	"PAR1\x15":         "a Parquet file: export it as JSON Lines or CSV",
	"\x1f\x8b":         "compressed: unpack it with gunzip",
}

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
		parts = append(parts, part.String())
	}
	text := strings.Join(parts, "")
	for start, what := range binaryFormats {
		if strings.HasPrefix(text, start) {
			return "", errors.New("the input is " + what)
		}
	}
	if strings.Contains(text, "\x00") {
		return "", errors.New("the input holds NUL bytes: save it as UTF-8 text")
	}
	return text, nil
}

// lineEnds also removes the byte order mark that each of several concatenated files may start with.
var lineEnds = strings.NewReplacer("\r\n\uFEFF", "\n", "\n\uFEFF", "\n", "\r\n", "\n", "\r", "\n")

// withoutFence empties the lines of a Markdown code fence around text, as one that is copied from a chat has.
func withoutFence(text string) string {
	start := fenceStart.FindStringSubmatchIndex(text)
	body, fenced := strings.CutSuffix(strings.TrimRight(text, " \n"), "\n```")
	if start == nil || !fenced || len(body) < start[3] {
		return text
	}
	return body[:start[2]] + body[start[3]:]
}

var fenceStart = regexp.MustCompile("^\\s*(```\\w*) *\n")

// LineAt returns the number of the line that holds the byte at offset.
func LineAt(text string, offset int64) int {
	return 1 + strings.Count(text[:min(int(offset), len(text))], "\n")
}

// filledLines yields the lines that are not blank, trimmed, with their numbers.
func filledLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			if line = strings.TrimSpace(line); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

func firstInvalidLine(text string) int {
	for number, line := range filledLines(text) {
		if !utf8.ValidString(line) {
			return number
		}
	}
	return 0
}

// textRecords yields a prompt for each line.
func textRecords(text string) iter.Seq[record] {
	return func(yield func(record) bool) {
		for number, line := range filledLines(text) {
			if !yield(record{line: number, number: number, prompt: line}) {
				return
			}
		}
	}
}

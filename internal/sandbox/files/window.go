package files

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// The limits of one read.
const (
	maxLines     = 2000
	maxLineChars = 2000
	maxBytes     = 50 << 10
)

const (
	bom = "\uFEFF"
	// A file is binary if it has a NUL among this many bytes at its start.
	binarySample = 8 << 10
)

var (
	errBinary  = errors.New("binary file, or text in UTF-16; use a command")
	errNotUTF8 = errors.New("not valid UTF-8; use a command, such as iconv")
)

// A window is the part of a file that one read returns.
type window struct {
	first, limit int

	lines  []string
	size   int  // of lines, with a newline after each
	capped bool // a line was left out because of maxBytes
	total  int  // lines in the file
}

// fill reads a whole file, in constant memory.
func (w *window) fill(file io.Reader) error {
	raw := bufio.NewReaderSize(file, 64<<10)
	start, err := raw.Peek(binarySample)
	switch {
	case err != nil && err != io.EOF:
		return err
	case bytes.IndexByte(start, 0) >= 0:
		return errBinary
	case bytes.HasPrefix(start, []byte(bom)):
		_, _ = raw.Discard(len(bom))
	}

	// The buffer holds more of a line than is ever shown.
	text := bufio.NewReaderSize(transform.NewReader(raw, encoding.UTF8Validator), 2*maxLineChars*utf8.UTFMax)
	for {
		line, err := text.ReadSlice('\n')
		if len(line) > 0 {
			w.add(line)
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = text.ReadSlice('\n')
		}
		switch {
		case err == nil:
		case errors.Is(err, encoding.ErrInvalidUTF8):
			return errNotUTF8
		case err != io.EOF:
			return err
		case w.first > max(w.total, 1):
			return fmt.Errorf("offset %d is out of range: the file has %d lines", w.first, w.total)
		default:
			return nil
		}
	}
}

// add counts a line, and keeps it if it is in the window.
func (w *window) add(raw []byte) {
	w.total++
	if w.total < w.first || len(w.lines) == w.limit || w.capped {
		return
	}
	line := strings.TrimSuffix(strings.TrimSuffix(string(raw), "\n"), "\r")
	if utf8.RuneCountInString(line) > maxLineChars {
		line = fmt.Sprintf("%.*s... (line truncated to %d chars)", maxLineChars, line, maxLineChars)
	}
	if w.capped = w.size+len(line) > maxBytes; !w.capped {
		w.lines = append(w.lines, line)
		w.size += len(line) + 1
	}
}

// String returns the numbered lines, and says how to continue.
func (w *window) String() string {
	var b strings.Builder
	for i, line := range w.lines {
		fmt.Fprintf(&b, "%d: %s\n", w.first+i, line)
	}
	if len(w.lines) > 0 {
		b.WriteByte('\n')
	}
	switch last := w.first + len(w.lines) - 1; {
	case w.capped:
		fmt.Fprintf(&b, "(Output capped. Showing lines %d-%d. Use offset=%d to continue.)", w.first, last, last+1)
	case last < w.total:
		fmt.Fprintf(&b, "(Showing lines %d-%d of %d. Use offset=%d to continue.)", w.first, last, w.total, last+1)
	default:
		fmt.Fprintf(&b, "(End of file - total %d lines)", w.total)
	}
	return b.String()
}

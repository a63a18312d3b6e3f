package files

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// GrepDescription describes [Files.Grep] to the model.
const GrepDescription = "Finds the lines that match a regular expression, up to 250, and returns them by file with their numbers. " +
	"Prefer it to the grep command. It includes hidden and ignored files, but not .git or binary files, and follows no symbolic link inside the folder."

// GrepArgs are the arguments of the grep tool.
type GrepArgs struct {
	Pattern string `json:"pattern" jsonschema:"A regular expression for one line, in RE2 syntax: no lookaround or backreferences. Start it with (?i) to ignore case."`
	Path    string `json:"path,omitempty" jsonschema:"The folder or file to search. The default is the working directory."`
	Include string `json:"include,omitempty" jsonschema:"One glob for the files to search, such as *.{js,ts}. The default is all files."`
}

// The limits of one grep, beside maxBytes.
const (
	maxMatches = 250
	maxExcerpt = 500     // bytes of a line that are shown
	maxLine    = 1 << 20 // bytes of a line that are searched
)

// Grep returns the lines that match a regular expression.
func (f *Files) Grep(ctx context.Context, _ string, args GrepArgs) (string, error) {
	if args.Pattern == "" || len(args.Pattern) > maxPattern {
		return "", fmt.Errorf("pattern must have 1 to %d bytes", maxPattern)
	}
	pattern, err := regexp.Compile(args.Pattern)
	if err != nil {
		return "", fmt.Errorf("pattern is not valid in RE2 syntax: %w", err)
	}
	if strings.Contains(args.Include, ",") && !strings.Contains(args.Include, "{") {
		return "", errors.New("include must be one glob: write a list as *.{js,ts}")
	}
	filter, err := newFilter("include", cmp.Or(args.Include, "*"))
	if err != nil {
		return "", err
	}
	path, filter := filter.narrow(args.Path)
	g := &grep{pattern: pattern, text: bufio.NewReaderSize(nil, maxLine)}
	return f.search(ctx, path, filter, g.file, g.String)
}

// A grep collects matching lines.
type grep struct {
	pattern *regexp.Regexp
	text    *bufio.Reader // one buffer for all files

	output             strings.Builder
	matches, longLines int
}

func (g *grep) file(ctx context.Context, c candidate) error {
	file, info, err := c.open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = scan(ctx, file, info.Size(), maxRead, func(r io.Reader) error {
		g.text.Reset(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		return g.lines(ctx, c.shown)
	})
	return err
}

func (g *grep) lines(ctx context.Context, path string) error {
	start, err := g.text.Peek(binarySample)
	switch {
	case err != nil && err != io.EOF:
		return err
	case bytes.IndexByte(start, 0) >= 0:
		return errBinary
	}
	heading := "\n" + path + "\n"
	for number := 1; ctx.Err() == nil; number++ {
		raw, err := g.text.ReadSlice('\n')
		line := bytes.TrimSuffix(bytes.TrimSuffix(raw, []byte("\n")), []byte("\r"))
		if match := g.find(ctx, line); match != nil && len(raw) > 0 {
			if g.matches == maxMatches || g.output.Len() > maxBytes {
				return errEnough
			}
			fmt.Fprintf(&g.output, "%sLine %d: %s\n", heading, number, excerpt(line, match[0]))
			g.matches, heading = g.matches+1, ""
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			g.longLines++
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = g.text.ReadSlice('\n')
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// find returns where the first match in line is. A large pattern takes minutes on a long line, so there it can be stopped.
func (g *grep) find(ctx context.Context, line []byte) []int {
	if len(line) <= maxExcerpt {
		return g.pattern.FindIndex(line)
	}
	if match := g.pattern.FindReaderIndex(stoppableRunes{ctx, bytes.NewReader(line)}); ctx.Err() == nil {
		return match
	}
	return nil
}

type stoppableRunes struct {
	ctx   context.Context
	runes io.RuneReader
}

func (s stoppableRunes) ReadRune() (rune, int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, 0, err
	}
	return s.runes.ReadRune()
}

// excerpt returns line, or the part of a long one that is around the byte at.
func excerpt(line []byte, at int) string {
	if len(line) <= maxExcerpt {
		return string(line)
	}
	from := max(0, min(at-maxExcerpt/5, len(line)-maxExcerpt))
	part := bytes.ToValidUTF8(line[from:from+maxExcerpt], nil)
	return fmt.Sprintf("%s (line truncated: bytes %d-%d)", part, from+1, from+maxExcerpt)
}

func (g *grep) String() string {
	text := cmp.Or(strings.Trim(g.output.String(), "\n"), "No matches found")
	if g.longLines > 0 {
		text += fmt.Sprintf("\n(Lines of which only the first %d MiB was searched: %d.)", maxLine>>20, g.longLines)
	}
	return text
}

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
)

// GrepDescription describes [Files.Grep] to the model.
const GrepDescription = "Finds the lines that match a regular expression, up to 250, and returns them by file with their numbers. " +
	"Prefer it to the grep command. It includes hidden files, but not .git, ignored or binary files, and follows no symbolic link inside the folder."

// GrepArgs are the arguments of the grep tool.
type GrepArgs struct {
	Pattern  string `json:"pattern" jsonschema:"A regular expression for one line, in RE2 syntax: no lookaround or backreferences. Start it with (?i) to ignore case."`
	Path     string `json:"path,omitempty" jsonschema:"The folder or file to search. The default is the working directory."`
	Include  string `json:"include,omitempty" jsonschema:"One glob for the files to search, such as *.{js,ts}. The default is all files."`
	NoIgnore bool   `json:"no_ignore,omitempty" jsonschema:"Also search what .gitignore and .ignore files exclude. The default is false."`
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
	dfa, err := newDFA(args.Pattern)
	if err != nil {
		return "", err
	}
	if strings.Contains(args.Include, ",") && !strings.Contains(args.Include, "{") {
		return "", errors.New("include must be one glob: write a list as *.{js,ts}")
	}
	filter, err := newFilter("include", cmp.Or(args.Include, "*"))
	if err != nil {
		return "", err
	}
	path, filter := filter.narrow(args.Path)
	g := &grep{pattern: pattern, dfa: dfa, text: bufio.NewReaderSize(nil, maxLine)}
	return f.search(ctx, path, &search{filter: filter, noIgnore: args.NoIgnore, visit: g.file}, g.String)
}

// A grep collects matching lines.
type grep struct {
	pattern *regexp.Regexp
	dfa     *dfa          // rules out most lines, so that pattern sees few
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
	return stream(ctx, file, info.Size(), maxRead, func(r io.Reader) error {
		g.text.Reset(r)
		// Decoding is slow, so it is only for a file that may start with a byte order mark.
		if first, err := g.text.Peek(1); err == nil && first[0] >= 0xEF {
			g.text.Reset(decoded(io.MultiReader(bytes.NewReader(bytes.Clone(g.buffered())), r)))
		}
		return g.lines(ctx, c.shown)
	})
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
	suspect := 0 // how many of the next bytes are in a block that may match
	for number := 1; ctx.Err() == nil; number++ {
		if suspect <= 0 {
			block := g.buffered()
			block = block[:bytes.LastIndexByte(block, '\n')+1]
			if g.dfa.mayMatch(block) {
				suspect = len(block)
			} else {
				number += bytes.Count(block, []byte("\n"))
				_, _ = g.text.Discard(len(block))
			}
		}
		raw, err := g.text.ReadSlice('\n')
		suspect -= len(raw)
		if line, match := g.find(ctx, raw); match != nil {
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

func (g *grep) buffered() []byte {
	text, _ := g.text.Peek(g.text.Buffered())
	return text
}

// find returns a line without its ending, and where its first match is.
func (g *grep) find(ctx context.Context, raw []byte) (line []byte, match []int) {
	if !g.dfa.mayMatch(raw) {
		return nil, nil
	}
	line = bytes.TrimSuffix(bytes.TrimSuffix(raw, []byte("\n")), []byte("\r"))
	if len(line) <= maxExcerpt {
		return line, g.pattern.FindIndex(line)
	}
	// A large pattern takes minutes on a long line, so there it can be stopped.
	if match = g.pattern.FindReaderIndex(stoppableRunes{ctx, bytes.NewReader(line)}); ctx.Err() != nil {
		return nil, nil
	}
	return line, match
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

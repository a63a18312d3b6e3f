package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
)

// A console escapes control characters, so that text cannot control the terminal. It is safe for concurrent use.
type console struct {
	raw io.Writer

	mu     sync.Mutex
	footer string // draws the lines of setFooter, and returns the cursor to their start
}

func newConsole(w io.Writer) *console { return &console{raw: w} }

const eraseBelow = "\r\x1b[J" // from the line's start, since the terminal may have echoed a Ctrl-C

func (c *console) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := sanitize(string(p))
	if c.footer != "" {
		text = eraseBelow + text + c.footer
	}
	if _, err := io.WriteString(c.raw, text); err != nil {
		return 0, err
	}
	return len(p), nil
}

// setFooter keeps lines on the terminal below all that is written, in place of the earlier ones.
func (c *console) setFooter(lines ...string) {
	const noWrap, wrap, lineUp = "\x1b[?7l", "\x1b[?7h", "\x1b[A"
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.footer = ""; len(lines) > 0 { // a line that is too long shows its last character in the last column, so each ends in a space
		c.footer = noWrap + sanitize(strings.Join(lines, " \n")+" ") + wrap + "\r" + strings.Repeat(lineUp, len(lines)-1)
	}
	_, _ = io.WriteString(c.raw, eraseBelow+c.footer)
}

// printf writes a line. If that fails, there is nowhere left to say so.
func (c *console) printf(format string, args ...any) { _, _ = fmt.Fprintf(c, format+"\n", args...) }

// notef writes a line that starts with "troupe: ".
func (c *console) notef(format string, args ...any) { c.printf("troupe: "+format, args...) }

// logger writes the entries of level and above.
func (c *console) logger(level zapcore.Level) *zap.Logger {
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), zapcore.AddSync(c), level))
}

// sanitize escapes control characters other than newlines and tabs. It works on single
// characters, so it also catches an escape sequence that is split over two writes.
func sanitize(text string) string {
	var safe strings.Builder
	for _, r := range text { // bytes that are not UTF-8 come as U+FFFD
		switch {
		case r == '\r': // dropped, since it is nearly always part of "\r\n"
		case unicode.IsControl(r) && r != '\n' && r != '\t':
			fmt.Fprintf(&safe, `\x%02x`, r)
		default:
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// oneLine fits text on one line.
func oneLine(text string) string {
	const most = 160
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return string(runes)
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

package sandbox

import (
	"os"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	maxText          = 64_000   // of a stream, in Output.Text
	maxStored        = 16 << 20 // of a stream, in its file
	maxSessionStored = 64 << 20 // in a session's files
)

// Output is what a command wrote to one stream.
type Output struct {
	// Text is the end of it: at most 64,000 bytes of valid UTF-8.
	Text      string
	Truncated bool
	// Path names a file with the first 16 MiB of a truncated stream, or is "" if that could not
	// be written. The oldest files go when a session has 64 MiB of them, and all when it closes.
	Path string
}

// A capture keeps the end of a stream in memory, and the start of a long one in a file.
type capture struct {
	store     *outputStore
	dir, name string

	tail      []byte // cut to maxText whenever it grows to twice that
	truncated bool
	file      *os.File // nil unless the stream is being stored
	stored    int
}

func (c *capture) Write(p []byte) (int, error) {
	if !c.truncated && len(c.tail)+len(p) > maxText {
		c.truncated = true
		c.file, _ = os.CreateTemp(c.dir, c.name+"-*.log")
		c.save(c.tail)
	}
	c.save(p)
	if c.tail = append(c.tail, p...); len(c.tail) > 2*maxText {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-maxText:]...)
	}
	return len(p), nil
}

func (c *capture) save(p []byte) {
	if p = p[:min(len(p), maxStored-c.stored)]; c.file == nil || len(p) == 0 {
		return
	}
	if c.store.reserve(len(p)) {
		c.stored += len(p)
		if _, err := c.file.Write(p); err == nil {
			return
		}
	}
	_ = c.file.Close()
	c.store.drop(storedOutput{c.file.Name(), c.stored})
	c.file = nil
}

func (c *capture) finish() Output {
	text := strings.ToValidUTF8(string(lastText(c.tail)), "\uFFFD")
	out := Output{Text: string(lastText([]byte(text))), Truncated: c.truncated || len(text) > maxText}
	if c.file != nil {
		_ = c.file.Close()
		out.Path = c.file.Name()
		c.store.keep(storedOutput{out.Path, c.stored})
	}
	return out
}

// lastText returns at most maxText bytes from the end of b, without the rest of a character that was cut.
func lastText(b []byte) []byte {
	if len(b) < maxText {
		return b
	}
	b = b[len(b)-maxText:]
	return b[max(0, slices.IndexFunc(b[:utf8.UTFMax], utf8.RuneStart)):]
}

// An outputStore bounds the size of a session's output files.
type outputStore struct {
	mu       sync.Mutex
	size     int            // including the files that are being written
	finished []storedOutput // oldest first
}

type storedOutput struct {
	path string
	size int
}

// reserve makes room for n bytes, by removing the oldest files.
func (s *outputStore) reserve(n int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.size+n > maxSessionStored {
		if len(s.finished) == 0 {
			return false
		}
		_ = os.Remove(s.finished[0].path)
		s.size -= s.finished[0].size
		s.finished = s.finished[1:]
	}
	s.size += n
	return true
}

func (s *outputStore) keep(o storedOutput) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = append(s.finished, o)
}

func (s *outputStore) drop(o storedOutput) {
	_ = os.Remove(o.path)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size -= o.size
}

package wire

import (
	"bytes"
	"errors"
)

// ErrFrameTooLarge reports a line longer than the Framer's limit.
var ErrFrameTooLarge = errors.New("frame too large")

// A Framer splits a byte stream into frames. The stream may arrive in chunks of any size.
type Framer struct {
	limit   int
	partial []byte // the start of a line whose end has not arrived yet
	skipped int
	scanner scanner
}

// NewFramer returns a Framer that refuses lines of more than limit bytes.
func NewFramer(limit int) *Framer {
	return &Framer{limit: limit}
}

// Append reads chunk, and appends the frames that it completes. They share no memory
// with chunk. After [ErrFrameTooLarge] the stream has a gap, and the Framer
// must not be used again.
func (f *Framer) Append(frames []Frame, chunk []byte) ([]Frame, error) {
	for len(chunk) > 0 {
		line, rest, whole := bytes.Cut(chunk, []byte{'\n'})
		if len(f.partial)+len(line) > f.limit {
			f.partial = nil
			return frames, ErrFrameTooLarge
		}
		if !whole || f.partial != nil {
			f.partial = append(f.partial, line...)
			line = f.partial
		}
		if whole {
			frames = f.appendLine(frames, line)
		}
		chunk = rest
	}
	return frames, nil
}

// End appends the stream's last frame, if it had no newline.
func (f *Framer) End(frames []Frame) []Frame {
	if f.partial == nil {
		return frames
	}
	return f.appendLine(frames, f.partial)
}

// Skipped counts the lines so far that were not frames.
func (f *Framer) Skipped() int { return f.skipped }

func (f *Framer) appendLine(frames []Frame, line []byte) []Frame {
	frame, ok := f.scanner.scan(bytes.TrimPrefix(line, []byte("\ufeff")))
	if f.partial != nil {
		f.partial, f.scanner = nil, scanner{interned: f.scanner.interned} // let the garbage collector free a large line
	}
	if !ok {
		f.skipped++
		return frames
	}
	return append(frames, frame)
}

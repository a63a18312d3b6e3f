package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

// A record is one item in a stream. It is encoded as the kind, the id and the
// body's length, the last two as uvarints, and then the body.
type record struct {
	kind byte
	id   uint64 // pairs a request with its reply; 0 if the kind has no use for it
	body []byte
}

// A stream buffers one direction of a call, at one end of it. It is safe for concurrent use.
//
// The sender adds records and reads them out as chunks. It keeps each chunk until the
// receiver has it, so a lost one can be sent again. The receiver writes those chunks
// into a stream of its own, and takes the records out.
//
// A stream keeps the slices that it is given, and hands out parts of them. Nobody may change either.
type stream struct {
	mu      sync.Mutex
	start   int64    // the offset of the first byte that it holds
	parts   [][]byte // as they were given, since a buffer that grew would copy a large record many times
	size    int      // of the parts together
	closed  bool
	changed chan struct{} // closed and replaced when the stream grows or closes
}

func newStream() *stream { return &stream{changed: make(chan struct{})} }

// add appends a record whose body is the parts joined, and returns the body's size.
func (s *stream) add(kind byte, id uint64, parts ...[]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return size
	}
	s.push(binary.AppendUvarint(binary.AppendUvarint([]byte{kind}, id), uint64(size)))
	for _, part := range parts {
		s.push(part)
	}
	s.broadcast()
	return size
}

// readChunk drops the bytes before offset, and waits for up to limit bytes from there on.
// The chunk is empty if ctx or the stream ends first. ok is false if offset is outside the buffer.
func (s *stream) readChunk(ctx context.Context, offset int64, limit int) (chunk []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.start <= offset && offset <= s.start+int64(s.size) {
		s.drop(int(offset - s.start))
		if s.size > 0 {
			return s.peek(limit), true
		}
		if s.wait(ctx) != nil {
			return nil, true
		}
	}
	return nil, false
}

// writeChunk appends whatever part of chunk is new. It returns false if that would leave a gap.
func (s *stream) writeChunk(offset int64, chunk []byte) (ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed { // it discards what it gets, so the sender's offsets run ahead
		return true
	}
	repeated := s.start + int64(s.size) - offset
	if offset < 0 || repeated < 0 {
		return false
	}
	if repeated < int64(len(chunk)) {
		s.push(chunk[repeated:])
		s.broadcast()
	}
	return true
}

// next waits for a whole record and removes it. After the last one of a closed stream, it returns io.EOF.
func (s *stream) next(ctx context.Context) (record, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if r, ok, err := s.cutRecord(); ok || err != nil {
			return r, err
		}
		if err := s.wait(ctx); err != nil {
			return record{}, err
		}
	}
}

// tryNext is next without the wait.
func (s *stream) tryNext() (r record, ok bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cutRecord()
}

// end returns the offset after the last byte.
func (s *stream) end() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.start + int64(s.size)
}

// buffered returns how many bytes the stream holds.
func (s *stream) buffered() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// close ends all waits, and makes the stream ignore new data. What it holds can still be read.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.broadcast()
}

// The methods below need s.mu to be held.

func (s *stream) cutRecord() (r record, ok bool, err error) {
	if s.size == 0 {
		return r, false, nil
	}
	const maxHeader = 1 + 2*binary.MaxVarintLen64
	head, used := s.peek(maxHeader+1), 1 // Uvarint needs one more byte to see an overflow
	var numbers [2]uint64                // the id and the length
	for i := range numbers {
		var n int
		if numbers[i], n = binary.Uvarint(head[used:]); n == 0 {
			return r, false, nil
		} else if n < 0 {
			return r, false, malformed(errors.New("a number in a record's header overflows"))
		}
		used += n
	}
	id, size := numbers[0], numbers[1]
	if size > uint64(s.size-used) {
		return r, false, nil
	}
	s.drop(used)
	r = record{kind: head[0], id: id, body: s.peek(int(size))}
	s.drop(len(r.body))
	return r, true, nil
}

func (s *stream) push(part []byte) {
	if len(part) > 0 {
		s.parts, s.size = append(s.parts, part), s.size+len(part)
	}
}

// peek returns the first n bytes, or all if there are fewer. It copies them only if they lie in several parts.
func (s *stream) peek(n int) []byte {
	if n = min(n, s.size); n == 0 {
		return nil
	} else if n <= len(s.parts[0]) {
		return s.parts[0][:n:n]
	}
	joined := make([]byte, 0, n)
	for parts := s.parts; len(joined) < n; parts = parts[1:] {
		joined = append(joined, parts[0][:min(len(parts[0]), n-len(joined))]...)
	}
	return joined
}

func (s *stream) drop(n int) {
	s.start, s.size = s.start+int64(n), s.size-n
	for len(s.parts) > 0 && n >= len(s.parts[0]) {
		n -= len(s.parts[0])
		s.parts[0], s.parts = nil, s.parts[1:] // or an idle call would keep the part in memory
	}
	if n > 0 {
		s.parts[0] = s.parts[0][n:]
	}
}

// wait releases s.mu until the stream changes.
func (s *stream) wait(ctx context.Context) error {
	if s.closed {
		return io.EOF
	}
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stream) broadcast() {
	close(s.changed)
	s.changed = make(chan struct{})
}

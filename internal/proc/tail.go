package proc

import (
	"bytes"
	"strings"
	"sync"
)

// A tail keeps the end of a stream.
type tail struct {
	maxLines, maxBytes int

	mu  sync.Mutex
	buf []byte // trimmed to maxBytes whenever it grows to twice that
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = append(t.buf, p...)
	if len(t.buf)/2 > t.maxBytes {
		t.buf = append(t.buf[:0], t.buf[len(t.buf)-t.maxBytes:]...)
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := bytes.TrimRight(t.buf[max(0, len(t.buf)-t.maxBytes):], "\r\n")
	lines := bytes.Split(kept, []byte{'\n'})
	kept = bytes.Join(lines[max(0, len(lines)-t.maxLines):], []byte{'\n'})
	return strings.ToValidUTF8(string(kept), "")
}

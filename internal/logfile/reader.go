package logfile

import (
	"bytes"
	"errors"
	"io"
	"os"
)

var errWithdrawn = errors.New("an append failed while it was being read")

// Reader returns the data of the log's entries from offset on. It yields no byte that it has not checked.
func (l *Log) Reader(offset int64) (io.Reader, error) {
	at, before, err := l.findEntry(offset)
	if err != nil {
		return nil, err
	}
	r := &reader{log: *l, frames: newFrameReader(l.file, at)}
	_, err = io.CopyN(io.Discard, r, offset-before)
	return r, err
}

// findEntry returns where the entry that has the data's offset starts, in the file and in the data. Frames have no
// link to earlier ones, so it searches backwards for a state frame, which is valid only where it was written.
func (l *Log) findEntry(offset int64) (at, before int64, err error) {
	if offset <= 0 || offset > l.Bytes {
		return headSize, 0, nil
	}
	lineStart := []byte{kindState, ' ', '0', '0', '0'} // a payload's length has at most five digits
	buffer := make([]byte, 16<<10)
	for end := l.end - (l.Bytes - offset); end >= headSize+frameLineSize; {
		start := max(headSize, end-int64(len(buffer)))
		window := buffer[:end-start]
		if _, err := l.file.ReadAt(window, start); err != nil {
			return 0, 0, err
		}
		for i := bytes.LastIndex(window, lineStart); i >= 0; i = bytes.LastIndex(window[:i], lineStart) {
			frames := newFrameReader(l.file, start+int64(i))
			if _, payload, err := frames.next(); err == nil {
				if state, err := decodeState(payload); err == nil && state.Bytes <= offset {
					return frames.offset, state.Bytes, nil
				}
			}
		}
		end = start + int64(len(lineStart)) - 1
	}
	return headSize, 0, nil
}

type reader struct {
	log    Log
	frames *frameReader
	data   []byte
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.data) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		r.data, r.err = r.next()
	}
	n := copy(p, r.data)
	r.data = r.data[n:]
	return n, nil
}

func (r *reader) next() (data []byte, err error) {
	offset := r.frames.offset
	if offset == r.log.end {
		return nil, io.EOF
	}
	kind, payload, err := r.frames.next()
	switch bad := errors.Is(err, errNoFrame); {
	case bad && offset <= r.log.synced:
		r.log.noteSuspect(offset)
		return nil, ErrDamaged
	case bad, r.frames.offset > r.log.end:
		return nil, errWithdrawn
	case kind == kindData:
		return payload, nil
	}
	return nil, err
}

// noteSuspect tells later calls of Load where to look, if it can. That needs
// no lock, because writers leave this pointer alone and Load does not trust it.
func (l *Log) noteSuspect(offset int64) {
	file, err := os.OpenFile(l.file.Name(), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close() //nolint:errcheck // the note is only a hint
	read, err1 := l.file.Stat()
	named, err2 := file.Stat()
	if err1 == nil && err2 == nil && os.SameFile(read, named) {
		_ = writePointer(file, suspectAt, offset)
	}
}

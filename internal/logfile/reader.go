package logfile

import (
	"errors"
	"io"
	"os"
)

var errWithdrawn = errors.New("an append failed while it was being read")

// Reader returns the data of the log's entries. It yields no byte that it has not checked.
func (l *Log) Reader() io.Reader { return &reader{log: *l, frames: newFrameReader(l.file, headSize)} }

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

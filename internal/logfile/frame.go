package logfile

import (
	"bufio"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strconv"
)

// A frame is a line with its kind, its payload's length and a checksum, and then the payload.
const (
	frameLine     = "%c %08x %08x\n"
	frameLineSize = 20
	maxPayload    = 256 << 10

	kindData    = 'd'
	kindState   = 's'
	kindPointer = 'p'
)

// errNoFrame means that the bytes at an offset are not a whole frame, or that there are none.
var errNoFrame = errors.New("no frame")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// lineFor returns a frame's first line. The checksum covers the offset, so a frame is valid only where it was written.
func lineFor(offset int64, kind byte, payload []byte) []byte {
	sum := crc32.Update(uint32(offset)+uint32(kind)<<24, castagnoli, payload)
	return fmt.Appendf(nil, frameLine, kind, len(payload), sum)
}

// A frameWriter writes frames one after another. As an [io.Writer], it writes data frames.
type frameWriter struct {
	out    *bufio.Writer
	offset int64
}

func newFrameWriter(file io.WriterAt, offset int64) *frameWriter {
	return &frameWriter{bufio.NewWriterSize(io.NewOffsetWriter(file, offset), 16<<10), offset}
}

func (w *frameWriter) frame(kind byte, payload []byte) error {
	if len(payload) > maxPayload {
		return fmt.Errorf("%d bytes do not fit in a frame", len(payload))
	}
	_, _ = w.out.Write(lineFor(w.offset, kind, payload)) // the next call returns its error
	_, err := w.out.Write(payload)
	w.offset += frameLineSize + int64(len(payload))
	return err
}

func (w *frameWriter) Write(data []byte) (n int, err error) {
	for payload := range slices.Chunk(data, maxPayload) {
		if err := w.frame(kindData, payload); err != nil {
			return n, err
		}
		n += len(payload)
	}
	return n, nil
}

// A frameReader reads frames one after another.
type frameReader struct {
	in     *bufio.Reader
	offset int64 // of the next frame
	buffer []byte
}

func newFrameReader(file io.ReaderAt, offset int64) *frameReader {
	return &frameReader{in: bufio.NewReader(io.NewSectionReader(file, offset, math.MaxInt64-offset)), offset: offset}
}

// next returns a frame whose payload is valid until the next call.
func (r *frameReader) next() (kind byte, payload []byte, err error) {
	var line [frameLineSize]byte
	if err := r.fill(line[:]); err != nil {
		return 0, nil, err
	}
	size, err := strconv.ParseUint(string(line[2:10]), 16, 32)
	if err != nil || size > maxPayload {
		return 0, nil, errNoFrame
	}
	r.buffer = slices.Grow(r.buffer[:0], int(size))[:size]
	if err := r.fill(r.buffer); err != nil {
		return 0, nil, err
	}
	if !slices.Equal(line[:], lineFor(r.offset, line[0], r.buffer)) {
		return 0, nil, errNoFrame
	}
	r.offset += frameLineSize + int64(size)
	return line[0], r.buffer, nil
}

func (r *frameReader) fill(p []byte) error {
	_, err := io.ReadFull(r.in, p)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errNoFrame
	}
	return err
}

package logfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// The head is the magic line and two pointers: frames that hold an offset, and are overwritten in place.
const (
	magic       = "troupe log 2\n"
	pointerSize = frameLineSize + 17

	// syncedAt points to a state frame that is known to be on disk. A bad frame before it is damage, not a torn tail.
	syncedAt = int64(len(magic))
	// suspectAt points to a frame that a reader found to be bad, so that Load finds it too.
	suspectAt = syncedAt + pointerSize
	headSize  = suspectAt + pointerSize
)

func writeHead(file io.WriterAt, synced int64) error {
	_, err := file.WriteAt([]byte(magic), 0)
	return errors.Join(err, writePointer(file, syncedAt, synced), writePointer(file, suspectAt, 0))
}

func writePointer(file io.WriterAt, at, offset int64) error {
	payload := fmt.Appendf(nil, "%016x\n", offset)
	_, err := file.WriteAt(append(lineFor(at, kindPointer, payload), payload...), at)
	return err
}

// readHead returns the pointers. One that cannot be read, as when it is being overwritten, is zero.
func readHead(file io.ReaderAt) (synced, suspect int64, err error) {
	head := make([]byte, headSize)
	if _, err := file.ReadAt(head, 0); err != nil && !errors.Is(err, io.EOF) {
		return 0, 0, err
	} else if !bytes.HasPrefix(head, []byte(magic)) {
		return 0, 0, ErrDamaged
	}
	pointer := func(at int64) int64 {
		line, payload := head[at:at+frameLineSize], head[at+frameLineSize:at+pointerSize]
		if !bytes.Equal(line, lineFor(at, kindPointer, payload)) {
			return 0
		}
		offset, _ := strconv.ParseUint(string(bytes.TrimSpace(payload)), 16, 63)
		return int64(offset)
	}
	return pointer(syncedAt), pointer(suspectAt), nil
}

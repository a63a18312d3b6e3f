// Package logfile is the format of a conversation's file in the state folder.
//
// A file is a head and one or more entries. An entry is any number of data frames and then
// a state frame, without which it does not count. The head points to the last state frame,
// so that a log of any size opens in constant time. Only one Log at a time may write to a file.
package logfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
)

// ErrDamaged means that a file is not as it was written.
var ErrDamaged = errors.New("damaged")

// checkWhole is the size up to which Load checks every frame, since that costs next to nothing.
const checkWhole = 32 << 10

// A State describes a log as of one entry.
type State struct {
	Bytes     int64 // of data, in this entry and those before it
	Updated   time.Time
	Revision  string
	Imported  string // the revision of the older log that this one began as, if any
	Workspace string
}

const stateFormat = "%d %d %q %q %q\n"

func (s State) encode() []byte {
	return fmt.Appendf(nil, stateFormat, s.Bytes, s.Updated.UnixMilli(), s.Revision, s.Imported, s.Workspace)
}

func decodeState(payload []byte) (s State, err error) {
	var millis int64
	if _, err := fmt.Sscanf(string(payload), stateFormat, &s.Bytes, &millis, &s.Revision, &s.Imported, &s.Workspace); err != nil {
		return s, ErrDamaged
	}
	s.Updated = time.UnixMilli(millis)
	return s, nil
}

// A Log is the whole entries of a file.
type Log struct {
	State
	file   *os.File
	synced int64 // the offset of the last state frame that is known to be on disk
	end    int64
}

// Load finds the last whole entry in file.
func Load(file *os.File) (*Log, error) {
	synced, suspect, err := readHead(file)
	if err != nil {
		return nil, err
	}
	if suspect != 0 {
		if _, _, err := newFrameReader(file, suspect).next(); errors.Is(err, errNoFrame) {
			return nil, ErrDamaged
		}
	}
	l := &Log{file: file, synced: synced}
	start := synced
	if synced < checkWhole {
		start = headSize
	}
	var state []byte
	for frames := newFrameReader(file, start); ; {
		kind, payload, err := frames.next()
		if errors.Is(err, errNoFrame) {
			break
		} else if err != nil {
			return nil, err
		}
		if kind == kindState {
			state, l.end = append(state[:0], payload...), frames.offset
		}
	}
	if l.end <= synced {
		return nil, ErrDamaged
	}
	if l.State, err = decodeState(state); err != nil {
		return nil, err
	}
	return l, nil
}

// Create writes a log of one entry to an empty file, which nobody may read until it
// has been synced. It sets the Bytes of state.
func Create(file *os.File, data io.Reader, state State) error {
	empty := Log{file: file, end: headSize}
	l, err := empty.write(data, state)
	if err != nil {
		return err
	}
	return writeHead(file, l.synced)
}

// Size returns the length of the file without any torn tail.
func (l *Log) Size() int64 { return l.end }

// Append adds an entry, and sets the Bytes of state. It calls confirm once the entry is
// on disk. If anything fails the Log is unchanged, and the next entry takes this one's place.
func (l *Log) Append(data io.Reader, state State, confirm func() error) error {
	if info, err := l.file.Stat(); err != nil {
		return err
	} else if info.Size() > l.end {
		if err := l.file.Truncate(l.end); err != nil {
			return err
		}
	}
	next, err := l.write(data, state)
	if err == nil {
		err = l.file.Sync()
	}
	if err == nil {
		err = confirm()
	}
	if err != nil {
		_ = l.file.Truncate(l.end) // after a failed sync the entry would look whole, but not be on disk
		return err
	}
	*l = next
	_ = writePointer(l.file, syncedAt, l.synced) // Load also finds the entries past the pointer, so it need not be synced
	return nil
}

// write writes an entry after l, and returns the log that has it.
func (l *Log) write(data io.Reader, state State) (Log, error) {
	frames := newFrameWriter(l.file, l.end)
	n, err := io.Copy(frames, data)
	if err != nil {
		return Log{}, err
	}
	state.Bytes, state.Updated = l.Bytes+n, time.UnixMilli(state.Updated.UnixMilli())
	stateAt := frames.offset
	if err := frames.frame(kindState, state.encode()); err != nil {
		return Log{}, err
	}
	return Log{State: state, file: l.file, synced: stateAt, end: frames.offset}, frames.out.Flush()
}

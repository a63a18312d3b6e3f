package actors

import (
	"bytes"
	"io"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// readSize is what a Linux pipe holds, so one read empties it.
const readSize = 64 << 10

type (
	// chunk is what one read returned. Its bytes are not reused until the Reader asks for more.
	chunk struct {
		data []byte
		last bool
	}
	// credit tells the Reader that the Runtime has routed a batch of that size.
	credit struct {
		private
		size int
	}

	// To the Runtime:

	// batch holds the frames of one read. Nobody changes them once it is sent.
	batch struct {
		frames  []wire.Frame
		size    int // in bytes
		skipped int // how many lines so far were not frames
	}
	// stdoutEnded follows the last batch. Its err is set if the Reader ended early.
	stdoutEnded struct{ err error }
)

type readerState int

const (
	readerReading readerState = iota
	readerPaused              // until the Runtime sends credit
	readerEnded
)

// A readerActor turns a process's stdout into batches of frames. It stops
// reading while the Runtime is Limits.ReadAheadBytes behind, which bounds the mailboxes.
type readerActor struct {
	actorBase
	runtime address
	stdout  io.ReadCloser
	limits  Limits
	framer  *wire.Framer

	state    readerState
	more     chan struct{} // a value lets readChunks read again; closing it ends readChunks
	unrouted int           // bytes in batches for which no credit has come
	skipped  int
}

func (r *readerActor) Receive(ctx actor.Context) {
	defer r.guard()
	switch m := r.unwrap(ctx).(type) {
	case *actor.Started:
		r.framer, r.more = wire.NewFramer(r.limits.FrameBytes), make(chan struct{}, 1)
		go readChunks(r.stdout, r.more, r.self)
	case chunk:
		if r.state == readerReading {
			r.frame(m)
		}
	case credit:
		r.unrouted -= m.size
	case *actor.Stopping:
		r.end(nil)
	}
	if r.state == readerPaused && r.unrouted < r.limits.ReadAheadBytes {
		r.state = readerReading
		r.more <- struct{}{} // there is room: readChunks took the last value before it read
	}
}

func (r *readerActor) frame(c chunk) {
	frames, err := r.framer.Append(make([]wire.Frame, 0, bytes.Count(c.data, []byte{'\n'})), c.data)
	if c.last && err == nil {
		frames = r.framer.End(frames)
	}
	if len(frames) > 0 || r.skipped != r.framer.Skipped() {
		b := batch{frames: frames, size: len(c.data), skipped: r.framer.Skipped()}
		if len(frames) > 0 {
			b.size = max(b.size, len(frames[0].Params)) // the first frame may have begun in earlier reads
		}
		r.skipped = b.skipped
		r.unrouted += b.size
		r.runtime.post(b)
	}
	switch {
	case err != nil:
		r.end(&messages.LimitError{Limit: "Limits.FrameBytes", Max: r.limits.FrameBytes})
	case c.last:
		r.end(nil)
	default:
		r.state = readerPaused
	}
}

func (r *readerActor) end(err error) {
	if r.state != readerEnded {
		r.state = readerEnded
		r.runtime.post(stdoutEnded{err})
		close(r.more)
	}
}

// readChunks does the Reader's blocking reads.
func readChunks(stdout io.ReadCloser, more <-chan struct{}, reader address) {
	defer func() { _ = stdout.Close() }()
	buf := make([]byte, readSize)
	for ok := true; ok; _, ok = <-more {
		n, err := stdout.Read(buf)
		reader.post(chunk{data: buf[:n], last: err != nil})
	}
}

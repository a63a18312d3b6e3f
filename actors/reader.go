package actors

import (
	"io"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/wire"
)

// readSize is what a Linux pipe holds, so one read empties it.
const readSize = 64 << 10

type (
	// chunk is what one read returned. Its bytes are the Reader's until it asks for more.
	chunk struct {
		data []byte
		last bool
	}
	// batch is the frames of one read. A lone frame never waits for company.
	batch struct {
		frames  []wire.Frame
		size    int
		skipped int // lines so far
	}
	// credit hands back a batch that has been routed.
	credit struct {
		private
		*batch
	}
	// eof follows the last batch.
	eof struct{ err error }
)

// A readerActor turns a process's stdout into batches of frames. It reads only
// so far ahead of the Runtime's credits, which bounds the mailboxes behind it.
type readerActor struct {
	runtime address
	stdout  io.ReadCloser
	limits  Limits
	framer  *wire.Framer

	more    chan struct{} // a token lets the pump read again; closed to end it
	paused  bool
	ended   bool
	unpaid  int          // bytes in batches that are not credited yet
	spare   []wire.Frame // a credited batch's slice, for the next
	skipped int
}

func readerProps(runtime address, stdout io.ReadCloser, limits Limits) *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor {
		return &readerActor{
			runtime: runtime, stdout: stdout, limits: limits,
			framer: wire.NewFramer(limits.FrameBytes), more: make(chan struct{}, 1),
		}
	}, inline)
}

func (r *readerActor) Receive(ctx actor.Context) {
	defer guard()
	switch m := open(ctx).(type) {
	case *actor.Started:
		go pump(r.stdout, r.more, addressOf(ctx))
	case chunk:
		r.frame(m)
	case credit:
		r.unpaid -= m.size
		clear(m.frames)
		r.spare = m.frames[:0]
		r.resume()
	case *actor.Stopping:
		r.end(nil)
	}
}

func (r *readerActor) frame(c chunk) {
	if r.ended {
		return
	}
	frames, err := r.framer.Append(r.spare, c.data)
	if c.last && err == nil {
		frames = r.framer.End(frames)
	}
	if len(frames) > 0 || r.skipped != r.framer.Skipped() {
		b := &batch{frames: frames, size: len(c.data), skipped: r.framer.Skipped()}
		for i := range frames {
			b.size = max(b.size, len(frames[i].Params)) // one that earlier reads began
		}
		r.spare, r.skipped = nil, b.skipped
		r.unpaid += b.size
		r.runtime.post(b)
	}
	switch {
	case err != nil:
		r.end(&messages.LimitError{Limit: "Limits.FrameBytes", Max: r.limits.FrameBytes})
	case c.last:
		r.end(nil)
	default:
		r.paused = true
		r.resume()
	}
}

func (r *readerActor) resume() {
	if r.paused && !r.ended && r.unpaid < r.limits.ReadAheadBytes {
		r.paused = false
		r.more <- struct{}{} // has room: the pump took the last token before it read
	}
}

func (r *readerActor) end(err error) {
	if !r.ended {
		r.ended = true
		r.runtime.post(eof{err})
		close(r.more)
	}
}

// pump does the Reader's blocking reads.
func pump(stdout io.ReadCloser, more <-chan struct{}, reader address) {
	defer func() { _ = stdout.Close() }()
	buf := make([]byte, readSize)
	for ok := true; ok; _, ok = <-more {
		n, err := stdout.Read(buf)
		reader.post(chunk{data: buf[:n], last: err != nil})
	}
}

package actors

import (
	"io"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// An outgoing is a line on its way to the process. The Writer and the Runtime
// race to take it: whoever does knows for certain whether it was sent.
type outgoing struct {
	private
	line atomic.Pointer[[]byte]
	// confirm, if set, is posted to the Runtime once the line is written.
	confirm any
}

func newOutgoing(line []byte) *outgoing {
	o := new(outgoing)
	o.line.Store(&line)
	return o
}

// withdraw reports true, once, if no byte of the line has been or will be written.
func (o *outgoing) withdraw() bool { return o.line.Swap(nil) != nil }

type (
	// flushed ends one round of writes.
	flushed struct{ err error }
	// writeFailed tells the Runtime that stdin takes no more.
	writeFailed struct{}
	// quiesce asks the Writer to stop writing. It answers quiet, after which withdraw is final.
	quiesce struct{ private }
	quiet   struct{}
)

// A writerActor writes lines to a process's stdin, in order.
type writerActor struct {
	runtime   address
	stdin     io.Writer
	queue     []*outgoing
	writing   bool
	broken    bool
	quiescing bool
}

func writerProps(runtime address, stdin io.Writer) *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor { return &writerActor{runtime: runtime, stdin: stdin} }, inline)
}

func (w *writerActor) Receive(ctx actor.Context) {
	defer guard()
	switch m := open(ctx).(type) {
	case *outgoing:
		w.queue = append(w.queue, m)
	case flushed:
		w.writing = false
		if m.err != nil {
			w.broken = true
			w.runtime.post(writeFailed{})
		}
	case quiesce:
		w.quiescing = true
	default:
		return
	}

	switch {
	case w.writing:
	case w.quiescing:
		w.runtime.post(quiet{})
	case !w.broken && len(w.queue) > 0:
		go write(w.stdin, w.queue, addressOf(ctx), w.runtime)
		w.queue, w.writing = nil, true
	}
}

// write does the Writer's blocking writes.
func write(stdin io.Writer, queue []*outgoing, writer, runtime address) {
	for _, o := range queue {
		line := o.line.Swap(nil)
		if line == nil {
			continue
		}
		if n, err := stdin.Write(*line); err != nil {
			if n == 0 {
				o.line.Store(line)
			}
			writer.post(flushed{err})
			return
		}
		if o.confirm != nil {
			runtime.post(o.confirm)
		}
	}
	writer.post(flushed{})
}

package actors

import (
	"io"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// An outgoing is a line on its way to the process. The Writer races to take it,
// and its sender to withdraw it. Whoever wins knows for certain whether it was sent.
type outgoing struct {
	private
	// confirm, if set, is a request's id. The Writer posts it in lineWritten.
	confirm int64

	mu        sync.Mutex
	line      []byte // nil once it is taken or withdrawn
	withdrawn bool
}

// withdraw reports whether no byte of the line has been written. If so, none will be.
func (o *outgoing) withdraw() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.line != nil {
		o.line, o.withdrawn = nil, true
	}
	return o.withdrawn
}

// take returns the line to write, or nil if it was withdrawn.
func (o *outgoing) take() (line []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	line, o.line = o.line, nil
	return line
}

// markUnsent records that none of the line could be written.
func (o *outgoing) markUnsent() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.withdrawn = true
}

type (
	// stopWriting asks the Writer to write no more. It answers writerStopped.
	stopWriting struct{ private }
	// writesDone ends one round of writes.
	writesDone struct{ err error }

	// To the Runtime:

	lineWritten struct{ id int64 }
	stdinClosed struct{}
	// writerStopped means that no write is under way, so withdraw's result is final.
	writerStopped struct{}
)

type writerState int

const (
	writerIdle writerState = iota
	writerWriting
	writerBroken   // stdin takes no more
	writerStopping // it was asked to stop during a write
	writerDone
)

// A writerActor writes lines to a process's stdin, in order.
type writerActor struct {
	actorBase
	runtime address
	stdin   io.Writer
	state   writerState
	queue   []*outgoing
}

func (w *writerActor) Receive(ctx actor.Context) {
	defer w.guard()
	switch m := w.unwrap(ctx).(type) {
	case *outgoing:
		w.queue = append(w.queue, m)
	case writesDone:
		switch {
		case w.state == writerStopping:
			w.stop()
		case m.err != nil:
			w.state = writerBroken
			w.runtime.post(stdinClosed{})
		default:
			w.state = writerIdle
		}
	case stopWriting:
		if w.state == writerWriting {
			w.state = writerStopping
		} else {
			w.stop()
		}
	}
	if w.state == writerIdle && len(w.queue) > 0 {
		go func(queue []*outgoing, self address) { self.post(writesDone{writeLines(w.stdin, queue, w.runtime)}) }(w.queue, w.self)
		w.state, w.queue = writerWriting, nil
	}
}

func (w *writerActor) stop() {
	w.state = writerDone
	w.runtime.post(writerStopped{})
}

// writeLines does the Writer's blocking writes.
func writeLines(stdin io.Writer, queue []*outgoing, runtime address) error {
	for _, o := range queue {
		line := o.take()
		if line == nil {
			continue
		}
		if n, err := stdin.Write(line); err != nil {
			if n == 0 {
				o.markUnsent()
			}
			return err
		}
		if o.confirm != 0 {
			runtime.post(lineWritten{o.confirm})
		}
	}
	return nil
}

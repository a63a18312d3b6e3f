package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

const (
	connectTimeout = 7 * time.Second // for an endpoint that has never been reached
	idleTimeout    = 5 * time.Minute // without a byte
	// outputTimeout bounds the time with nothing but keep-alives. DeepSeek sends them for up to 15 minutes, and then says why.
	outputTimeout = 16 * time.Minute
	tailTimeout   = 5 * time.Second        // for the usage after a finish reason, or an error's body
	drainTimeout  = 100 * time.Millisecond // for the end of the body after [DONE]
)

var (
	errNoConnection = fmt.Errorf("no connection within %v", connectTimeout)
	errSilent       = fmt.Errorf("the server sent nothing for %v", idleTimeout)
	errNoOutput     = fmt.Errorf("the model wrote nothing for %v", outputTimeout)
)

// How far a request has come. Only the transports of net/http tell.
const (
	untraced int32 = iota
	connecting
	connected
)

// A watch cancels an attempt that has stopped making progress.
type watch struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	connect *time.Timer // nil if the endpoint has been reached before
	stage   atomic.Int32

	// The deadline moves at each read. Moving a timer costs more, so that is left to fire early and look again.
	mu       sync.Mutex
	deadline time.Time // zero for none
	idle     *time.Timer
	due      time.Time // when idle fires; zero once the watch has stopped
}

// startWatch returns the context for a request. It sets reached on a connection.
func startWatch(ctx context.Context, reached *atomic.Bool) (context.Context, *watch) {
	deadline := time.Now().Add(idleTimeout)
	w := &watch{deadline: deadline, due: deadline}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.idle = time.AfterFunc(idleTimeout, w.check)
	if !reached.Load() {
		w.connect = time.AfterFunc(connectTimeout, func() {
			if w.stage.Load() == connecting && !reached.Load() {
				w.cancel(errNoConnection)
			}
		})
	}
	return httptrace.WithClientTrace(w.ctx, &httptrace.ClientTrace{
		GetConn: func(string) { w.stage.CompareAndSwap(untraced, connecting) },
		GotConn: func(httptrace.GotConnInfo) {
			w.stage.Store(connected)
			reached.Store(true)
		},
	}), w
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.due = time.Time{}
	w.idle.Stop()
	if w.connect != nil {
		w.connect.Stop()
	}
	w.cancel(nil)
}

func (w *watch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch now := time.Now(); {
	case w.due.IsZero():
	case w.deadline.IsZero():
		w.checkAt(now.Add(idleTimeout))
	case w.deadline.After(now):
		w.checkAt(w.deadline)
	default:
		w.cancel(errSilent)
	}
}

func (w *watch) checkAt(due time.Time) {
	w.due = due
	w.idle.Reset(time.Until(due))
}

// allow gives the attempt d from now.
func (w *watch) allow(d time.Duration) { w.setDeadline(time.Now().Add(d)) }

func (w *watch) setDeadline(deadline time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.deadline = deadline; !deadline.IsZero() && deadline.Before(w.due) {
		w.checkAt(deadline)
	}
}

// mayHaveSent reports whether a request that got no response may have reached the server.
func (w *watch) mayHaveSent() bool {
	stage := w.stage.Load()
	return stage == connected || stage == untraced && w.ctx.Err() != nil
}

// explain replaces the error of a request that the watch cancelled with the reason.
func (w *watch) explain(err error) error {
	if cause := context.Cause(w.ctx); errors.Is(cause, errSilent) || errors.Is(cause, errNoConnection) {
		return cause
	}
	return err
}

// reader times the reads that reader makes of body. The time that hooks take does not count.
func (w *watch) reader(body io.Reader, reader replyReader) io.Reader {
	return &watchedBody{body: body, watch: w, reader: reader}
}

type watchedBody struct {
	body   io.Reader
	watch  *watch
	reader replyReader

	size     int // of the output, when it last grew
	finished bool
	waited   time.Duration // since then
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if size, finished := b.reader.progress(); size != b.size || finished != b.finished {
		b.size, b.finished, b.waited = size, finished, 0
	}
	left := outputTimeout - b.waited
	if b.finished {
		left = tailTimeout - b.waited
	}
	if left <= 0 {
		return 0, errNoOutput
	}
	if !b.finished {
		left = idleTimeout
	}
	began := time.Now()
	b.watch.setDeadline(began.Add(left))
	n, err := b.body.Read(p)
	b.watch.setDeadline(time.Time{})
	b.waited += time.Since(began)
	return n, err
}

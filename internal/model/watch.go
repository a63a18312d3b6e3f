package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	connectTimeout = 7 * time.Second // for an endpoint that has never been reached
	idleTimeout    = 5 * time.Minute // without a byte
	// outputTimeout bounds the time with nothing but keep-alives. DeepSeek sends them for up to 10 minutes.
	outputTimeout = 15 * time.Minute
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
	ctx           context.Context
	cancel        context.CancelCauseFunc
	idle, connect *time.Timer
	stage         atomic.Int32
}

// startWatch returns the context for a request. It sets reached on a connection.
func startWatch(ctx context.Context, reached *atomic.Bool) (context.Context, *watch) {
	w := new(watch)
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.idle = time.AfterFunc(idleTimeout, func() { w.cancel(errSilent) })
	w.connect = time.AfterFunc(connectTimeout, func() {
		if w.stage.Load() == connecting && !reached.Load() {
			w.cancel(errNoConnection)
		}
	})
	return httptrace.WithClientTrace(w.ctx, &httptrace.ClientTrace{
		GetConn: func(string) { w.stage.CompareAndSwap(untraced, connecting) },
		GotConn: func(httptrace.GotConnInfo) {
			w.stage.Store(connected)
			reached.Store(true)
		},
	}), w
}

func (w *watch) stop() {
	w.idle.Stop()
	w.connect.Stop()
	w.cancel(nil)
}

// allow gives the attempt d from now.
func (w *watch) allow(d time.Duration) { w.idle.Reset(d) }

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
	if b.finished {
		b.watch.allow(left)
	} else {
		b.watch.allow(idleTimeout)
	}
	began := time.Now()
	n, err := b.body.Read(p)
	b.watch.idle.Stop()
	b.waited += time.Since(began)
	return n, err
}
